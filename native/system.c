#include "launcher.h"

#include <pthread.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>

/* The name is relative to the working directory, whose own path may be too long for a socket address. */
int listen_at(const char *name) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", name);
  int fd = MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "create a socket");
  MUST(bind(fd, (struct sockaddr *)&address, sizeof address), "bind the socket %s", name);
  MUST(listen(fd, 4096), "listen on the socket %s", name);
  return fd;
}

pid_t fork_into(unsigned long namespaces) { return syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0); }

static bool watches_parent;

int watch_children(void) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  if (watches_parent) sigaddset(&signals, SIGTERM);
  MUST(sigprocmask(SIG_BLOCK, &signals, NULL), "block SIGCHLD");
  return MUST(signalfd(-1, &signals, SFD_CLOEXEC), "watch child processes");
}

void clear_child_events(int fd) {
  struct signalfd_siginfo event;
  MUST(read(fd, &event, sizeof event), "read a child's event");
  if (event.ssi_signo == SIGTERM) leave(1);
}

void adopt_orphans(void) {
  MUST(prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
  MUST(prctl(PR_SET_PDEATHSIG, SIGTERM), "tie a process to its parent");
  /* So that one SIGKILL to a process group cannot take away all that would clean up. */
  MUST(setsid(), "start a session");
  watches_parent = true;
  before_leaving = end_descendants;
}

bool start_thread(void *(*run)(void *), void *argument) {
  pthread_t thread;
  if ((errno = pthread_create(&thread, NULL, run, argument))) return false;
  pthread_detach(thread);
  return true;
}

bool read_text(char *text, size_t capacity, const char *path_format, ...) {
  char path[128];
  va_list arguments;
  va_start(arguments, path_format);
  vsnprintf(path, sizeof path, path_format, arguments);
  va_end(arguments);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t size = fd < 0 ? 0 : read(fd, text, capacity - 1);
  if (fd >= 0) close(fd);
  text[size > 0 ? size : 0] = '\0';
  return size > 0;
}

long number_after(const char *text, const char *label, long otherwise) {
  const char *found = strstr(text, label);
  return found ? strtol(found + strlen(label), NULL, 0) : otherwise;
}

/* The standard streams stay, so that no later descriptor gets one of their numbers. */
void close_all_except(const int *kept, size_t count) {
  for (unsigned first = STDERR_FILENO + 1;;) {
    unsigned next_kept = UINT_MAX;
    for (size_t i = 0; i < count; i++) {
      if ((unsigned)kept[i] >= first && (unsigned)kept[i] < next_kept) next_kept = kept[i];
    }
    if (next_kept > first) MUST(syscall(NR_CLOSE_RANGE, first, next_kept - 1, 0), "close descriptors");
    if (next_kept == UINT_MAX) return;
    first = next_kept + 1;
  }
}

void write_text(const char *path, const char *text) {
  int fd = MUST(open(path, O_WRONLY | O_CLOEXEC), "open %s", path);
  MUST(write(fd, text, strlen(text)), "write %s", path);
  close(fd);
}
