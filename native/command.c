/*
 * A command's init. It confines itself, reads the request, starts the program and relays its pipes.
 *
 * The request is two blocks: COUNT ARGUMENT... COUNT VARIABLE... LIMIT..., then the standard input. The driver hangs
 * up its half of the connection to have the command killed.
 */
#include "launcher.h"

#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>

#define CHUNK_BYTES 65536
#define STACK_BYTES (8 << 20)

enum { INPUT = STDIN_FILENO, OUTPUT = STDOUT_FILENO, ERRORS = STDERR_FILENO, CHILDREN, DRIVER, EVENT_COUNT };

/* Puts a pipe on each standard stream, for the program to inherit, and gives back the other ends. */
static void open_pipes(struct pollfd *events) {
  for (int stream = INPUT; stream <= ERRORS; stream++) {
    int ends[2];
    MUST(pipe2(ends, O_CLOEXEC), "create a pipe");
    int theirs = ends[stream != INPUT], ours = ends[stream == INPUT];
    MUST(dup2(theirs, stream), "set a standard stream");
    close(theirs);
    MUST(fcntl(ours, F_SETFL, O_NONBLOCK), "set up a pipe");
    events[stream] = (struct pollfd){ours, stream == INPUT ? POLLOUT : POLLIN, 0};
  }
}

/* Returns 0 or an error number. */
static int spawn(pid_t *pid, char **argv) {
  sigset_t none, all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  return posix_spawnp(pid, argv[0], NULL, &attributes, argv, environ);
}

struct start {
  char **argv;
  int listener_fd, error;
};

/* Until it runs the program, it shares the init's memory and descriptors, and the init waits. */
static int confine_and_execute(void *argument) {
  struct start *start = argument;
  sigset_t none;
  sigemptyset(&none);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  sigprocmask(SIG_SETMASK, &none, NULL);
  MUST(setsid(), "start a session");
  enforce_ruleset(sandbox.ruleset_fd);
  start->listener_fd = filter_system_calls();
  execvp(start->argv[0], start->argv);
  start->error = errno;
  return 1;
}

/* Without namespaces, the init makes calls that its program may not, so only the program takes the last rules. */
static int spawn_confined(pid_t *pid, char **argv) {
  struct start start = {argv, -1, 0};
  char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) fail("make a stack");
  *pid = clone(confine_and_execute, stack + STACK_BYTES, CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, &start);
  if (*pid < 0) return errno;
  if (start.listener_fd < 0) leave(1);
  tie_group(*pid);
  supervise(start.listener_fd);
  return start.error;
}

static void close_stream(struct pollfd *event) {
  close(event->fd);
  event->fd = -1;
}

static void feed(struct pollfd *event, struct block *input) {
  ssize_t written = write(event->fd, input->next, input->end - input->next);
  if (written > 0) input->next += written;
  if (input->next == input->end || (written < 0 && errno != EAGAIN)) close_stream(event);
}

/* Blocks while the driver is not reading, which in turn blocks the program. */
static ssize_t forward(struct pollfd *events, int stream) {
  char chunk[CHUNK_BYTES];
  ssize_t size = read(events[stream].fd, chunk, sizeof chunk);
  if (size > 0) send_frame(stream == OUTPUT ? FRAME_STDOUT : FRAME_STDERR, chunk, size);
  if (size == 0) close_stream(&events[stream]);
  return size;
}

/* Takes only what is there now: the pipe may have been passed to another command, which can keep it open. */
static void drain(struct pollfd *events, int stream) {
  int left;
  if (events[stream].fd < 0) return;
  MUST(ioctl(events[stream].fd, FIONREAD, &left), "measure a pipe");
  for (ssize_t size; left > 0 && (size = forward(events, stream)) > 0;) left -= size;
}

/* Returns the program's wait status. */
static int relay(struct pollfd *events, struct block *input, pid_t program) {
  for (;;) {
    MUST(poll(events, EVENT_COUNT, -1), "wait for the command");
    if (events[DRIVER].revents) {
      kill(program, SIGKILL);
      events[DRIVER].fd = -1;
    }
    if (events[INPUT].revents) feed(&events[INPUT], input);
    if (events[OUTPUT].revents) forward(events, OUTPUT);
    if (events[ERRORS].revents) forward(events, ERRORS);
    if (!events[CHILDREN].revents) continue;
    clear_child_events(events[CHILDREN].fd);
    int status;
    for (pid_t pid; (pid = reap_child(&status)) > 0;) {
      if (pid == program && !WIFSTOPPED(status)) return status;
    }
  }
}

static _Noreturn void report_exit(int code, const char *limit) {
  send_text(FRAME_EXIT, "%d %s", code, limit);
  leave(0);
}

static void confine_in_namespaces(void) {
  close_all_except((int[]){driver_fd, sandbox.ruleset_fd}, 2);
  /* Read-only, because much of /proc/sys is open to the host's root even with no capability. */
  MUST(mount("proc", "/proc", "proc", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL), "mount /proc");
  drop_privileges(sandbox.ruleset_fd);
  /* Between the two: the supervisor has the command's file rights, but its own renames must not come back to it. */
  start_supervisor();
  supervise(filter_system_calls());
}

static void confine_without_namespaces(void) {
  close_all_except((int[]){driver_fd, sandbox.ruleset_fd, sandbox.init_ruleset_fd}, 3);
  adopt_orphans();
  drop_privileges(sandbox.init_ruleset_fd);
  start_supervisor();
}

void run_command(void) {
  struct pollfd events[EVENT_COUNT];
  if (sandbox.has_namespaces) {
    confine_in_namespaces();
  } else {
    confine_without_namespaces();
  }
  events[CHILDREN] = (struct pollfd){watch_children(), POLLIN, 0};
  events[DRIVER] = (struct pollfd){driver_fd, POLLIN, 0};
  open_pipes(events);

  /* With no child yet, the only signal that can come is the holder's death. */
  MUST(poll(events + CHILDREN, 2, -1), "wait for a command");
  struct block request, input;
  if (events[CHILDREN].revents || !receive_block(&request) || !receive_block(&input)) leave(0);
  char **argv = next_list(&request);
  errno = EPROTO;
  if (!argv[0]) fail("run a command that names no program");
  environ = next_list(&request);
  set_limits(&request);
  pid_t program;
  int error = sandbox.has_namespaces ? spawn(&program, argv) : spawn_confined(&program, argv);
  send_text(FRAME_READY, "started");
  if (error) {
    send_text(FRAME_STDERR, "%s: %s\n", argv[0], error == ENOENT ? "command not found" : strerror(error));
    report_exit(error == ENOENT ? 127 : 126, "");
  }
  for (int stream = INPUT; stream <= ERRORS; stream++) close(stream);
  watch_limits();

  int status = relay(events, &input, program);
  end_descendants();
  finish_renames();
  drain(events, OUTPUT);
  drain(events, ERRORS);
  report_exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), exceeded_limit());
}
