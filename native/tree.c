/*
 * Finds the processes below this one through /proc, which works with and without a PID namespace.
 *
 * Without one, an id that was listed a moment ago may be a host process's by now. So no signal goes to a bare id,
 * unless it is that of a child, or a child's group, and the child has not been reaped.
 */
#include "launcher.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#define RETRY_MICROSECONDS 100

struct queue {
  struct member {
    pid_t pid;
    int depth;
  } * members;
  size_t count, capacity;
};

static pthread_mutex_t reaping = PTHREAD_MUTEX_INITIALIZER;
static atomic_int tie_fd = -1;

static void push(struct queue *queue, struct member member) {
  if (queue->count == queue->capacity) {
    queue->capacity = 2 * queue->capacity + 64;
    queue->members = realloc(queue->members, queue->capacity * sizeof member);
    if (!queue->members) abort(); /* fail() would come back here. */
  }
  queue->members[queue->count++] = member;
}

/* The kernel lists a child under the thread that created it. */
static void push_children(struct queue *queue, struct member parent) {
  DIR *threads = list_ids(parent.pid, "task");
  if (!threads) return;
  for (pid_t thread; (thread = next_id(threads)) > 0;) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/task/%d/children", parent.pid, thread);
    FILE *children = fopen(path, "re");
    if (!children) note_shortage();
    if (!children) continue;
    for (pid_t pid; fscanf(children, "%d", &pid) == 1;) push(queue, (struct member){pid, parent.depth + 1});
    fclose(children);
  }
  closedir(threads);
}

void for_each_descendant(void (*visit)(pid_t pid, int depth, void *context), void *context) {
  struct queue queue = {0};
  push_children(&queue, (struct member){getpid(), 0});
  for (size_t i = 0; i < queue.count; i++) {
    visit(queue.members[i].pid, queue.members[i].depth, context);
    push_children(&queue, queue.members[i]);
  }
  free(queue.members);
}

/* The parent of a process, or 0 if it is gone. */
static pid_t parent_of(pid_t pid) {
  char text[512];
  return read_text(text, sizeof text, "/proc/%d/status", pid) ? number_after(text, "\nPPid:", 0) : 0;
}

bool is_descendant(pid_t thread) {
  for (pid_t pid = parent_of(thread); pid > 0;) {
    if (pid == getpid()) return true;
    pid_t next = parent_of(pid);
    /* An ancestor that has just exited has left the thread with another chain of parents. */
    if (next == 0 && kill(pid, 0) < 0 && errno == ESRCH) next = parent_of(thread);
    pid = next;
  }
  return false;
}

/* If the descriptor's process is still there to get the signal, the id was its own all through the check. */
bool signal_descendant(pid_t pid, int number) {
  int fd = syscall(NR_PIDFD_OPEN, pid, 0);
  if (fd < 0) {
    note_shortage();
    return false;
  }
  bool is_sent = is_descendant(pid) && syscall(NR_PIDFD_SEND_SIGNAL, fd, number, NULL, 0) == 0;
  close(fd);
  return is_sent;
}

/* When one end of a pipe closes, the owner of the other gets its signal. The kernel holds that group, not its id. */
void tie_group(pid_t group) {
  int ends[2];
  MUST(pipe2(ends, O_CLOEXEC), "create a pipe");
  for (size_t i = 0; i < COUNT(ends); i++) {
    MUST(fcntl(ends[i], F_SETOWN, -group), "tie a command to its init");
    MUST(fcntl(ends[i], F_SETSIG, SIGKILL), "tie a command to its init");
    MUST(fcntl(ends[i], F_SETFL, O_ASYNC), "tie a command to its init");
  }
  tie_fd = ends[0];
}

static void kill_one(pid_t pid, int depth, void *context) {
  (void)depth, (void)context;
  signal_descendant(pid, SIGKILL);
}

void kill_descendants(void) {
  if (sandbox.has_namespaces && getpid() == 1) {
    kill(-1, SIGKILL);
    return;
  }
  int tie = atomic_exchange(&tie_fd, -1);
  if (tie >= 0) close(tie);
  take_shortage();
  for_each_descendant(kill_one, NULL);
  /* A holder and its inits each end the commands when the other dies. */
  if (take_shortage()) kill(getpid(), SIGKILL);
}

pid_t reap_child(int *status) {
  pthread_mutex_lock(&reaping);
  pid_t pid = waitpid(-1, status, WNOHANG | __WALL);
  pthread_mutex_unlock(&reaping);
  return pid;
}

/*
 * Returns as reap_child() does. A signal to a group also reaches the children that are being forked, so a fork loop
 * cannot outrun it. A command starts in a session of its own, so its groups hold no other process.
 */
static pid_t reap_with_group(void) {
  siginfo_t child = {0};
  pthread_mutex_lock(&reaping);
  pid_t pid = waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT | __WALL) < 0 ? -1 : child.si_pid;
  if (pid > 0) {
    pid_t group = getpgid(pid);
    if (group > 1 && group != getpgrp()) kill(-group, SIGKILL);
    waitpid(pid, NULL, WNOHANG | __WALL);
  }
  pthread_mutex_unlock(&reaping);
  return pid;
}

void end_descendants(void) {
  for (pid_t reaped; (reaped = reap_with_group()) >= 0;) {
    if (reaped > 0) continue;
    kill_descendants();
    usleep(RETRY_MICROSECONDS);
  }
}
