/* Finds the processes below this one through /proc, which works with and without a PID namespace. */
#include "launcher.h"

#include <dirent.h>
#include <sys/wait.h>

#define RETRY_MICROSECONDS 100

struct queue {
  struct member {
    pid_t pid;
    int depth;
  } * members;
  size_t count, capacity;
};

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
  char path[64 + NAME_MAX];
  snprintf(path, sizeof path, "/proc/%d/task", parent.pid);
  DIR *threads = opendir(path);
  if (!threads) return;
  for (struct dirent *thread; (thread = readdir(threads));) {
    if (thread->d_name[0] == '.') continue;
    snprintf(path, sizeof path, "/proc/%d/task/%s/children", parent.pid, thread->d_name);
    FILE *children = fopen(path, "re");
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

/* A signal to a group also reaches the children that are being forked, so a fork loop cannot outrun it. */
static void kill_with_group(pid_t pid, int depth, void *context) {
  (void)depth, (void)context;
  pid_t group = getpgid(pid);
  if (group > 1 && group != getpgrp()) kill(-group, SIGKILL);
  kill(pid, SIGKILL);
}

void kill_descendants(void) {
  if (sandbox.has_namespaces && getpid() == 1) {
    kill(-1, SIGKILL);
  } else {
    for_each_descendant(kill_with_group, NULL);
  }
}

void end_descendants(void) {
  for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG | __WALL)) >= 0;) {
    if (reaped > 0) continue;
    kill_descendants();
    usleep(RETRY_MICROSECONDS);
  }
}
