#include "launcher.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#define ACCEPT_RETRY_MICROSECONDS 10000
/* A command could otherwise leave any number behind, by killing the callers of calls that wait. */
#define MAX_THREADS 1024
/* What glibc gives. The default of musl is too small for the recursions of copy-up.c and disk.c. */
#define THREAD_STACK_BYTES (8 << 20)

/* The name is relative to the working directory, whose own path may be too long for a socket address. */
int listen_at(const char *name) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", name);
  int fd = MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket");
  MUST(bind(fd, (struct sockaddr *)&address, sizeof address), "bind the socket %s", name);
  MUST(listen(fd, 4096), "listen on the socket %s", name);
  return fd;
}

int accept_request(int listener) {
  int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
  /* If descriptors or memory are short, the request still waits, and the caller's poll() would spin. */
  if (fd < 0) usleep(ACCEPT_RETRY_MICROSECONDS);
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

struct job {
  void *(*run)(void *);
  void *argument;
};

static atomic_int thread_count;

static void *run_job(void *argument) {
  struct job *job = argument;
  job->run(job->argument);
  free(job);
  thread_count--;
  return NULL;
}

bool start_thread(void *(*run)(void *), void *argument) {
  struct job *job = malloc(sizeof *job);
  if (!job) return false;
  *job = (struct job){run, argument};
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
  int error = ++thread_count > MAX_THREADS ? EAGAIN : pthread_create(&thread, &attributes, run_job, job);
  pthread_attr_destroy(&attributes);
  if (!error) return true;
  thread_count--;
  free(job);
  errno = error;
  return false;
}

int number_in_path(const char *path, const char *folder, const char **rest) {
  size_t length = strlen(folder);
  if (strncmp(path, folder, length) != 0 || path[length] != '/') return -1;
  const char *name = path + length + 1, *end = name + strspn(name, "0123456789");
  bool fits_int = end - name <= 9, has_leading_zero = name[0] == '0' && end - name > 1;
  if (end == name || !fits_int || has_leading_zero || (*end != '\0' && *end != '/')) return -1;
  *rest = end + strspn(end, "/");
  return atoi(name);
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
