#include "launcher.h"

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

int watch_children(void) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  MUST(sigprocmask(SIG_BLOCK, &signals, NULL), "block SIGCHLD");
  return MUST(signalfd(-1, &signals, SFD_CLOEXEC), "watch child processes");
}

void clear_child_events(int fd) {
  struct signalfd_siginfo event;
  MUST(read(fd, &event, sizeof event), "read a child's event");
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
