/*
 * Stops and continues every command of a sandbox. It runs in the holder, whose /proc shows them all.
 * The inits run on, so that a folder that is being renamed is whole again before its caller stops.
 */
#include "launcher.h"

#include <dirent.h>

#define RETRY_MICROSECONDS 200
#define GIVE_UP_AFTER_RETRIES (60 * 1000000 / RETRY_MICROSECONDS)

struct task {
  char state;
  pid_t parent;
};

/* Those that a command had stopped itself, and that must stay stopped. */
static pid_t *already_stopped;
static size_t already_stopped_count;

static bool read_task_file(pid_t pid, pid_t thread, const char *name, char *text, size_t capacity) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/task/%d/%s", pid, thread, name);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  ssize_t size = read(fd, text, capacity - 1);
  close(fd);
  text[size > 0 ? size : 0] = '\0';
  return size > 0;
}

/* A task that is gone has the state X. */
static struct task read_task(pid_t pid, pid_t thread) {
  struct task task = {.state = 'X'};
  char text[256];
  /* The program's name comes first, in brackets, and may hold any character. */
  char *name_end = read_task_file(pid, thread, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
  if (name_end) sscanf(name_end, ") %c %d", &task.state, &task.parent);
  return task;
}

/* The parent of a vfork waits for its stopped child, and so never gets to stop itself. */
static bool waits_for_vfork(pid_t pid, pid_t thread) {
  char text[32];
  if (!read_task_file(pid, thread, "syscall", text, sizeof text)) return false;
#ifdef SYS_vfork
  if (atoi(text) == SYS_vfork) return true;
#endif
  return atoi(text) == SYS_clone;
}

/* The next numbered entry, or 0. */
static pid_t next_id(DIR *folder) {
  for (struct dirent *entry; (entry = readdir(folder));) {
    if (atoi(entry->d_name) > 0) return atoi(entry->d_name);
  }
  return 0;
}

/* Whether `visit` returned true for every process of every command. */
static bool for_each_process(bool (*visit)(pid_t)) {
  DIR *processes = opendir("/proc");
  if (!processes) fail("list the processes");
  bool all = true;
  for (pid_t pid; (pid = next_id(processes));) {
    /* The holder has the parent 0, and the inits have the parent 1. */
    if (read_task(pid, pid).parent > 1 && !visit(pid)) all = false;
  }
  closedir(processes);
  return all;
}

static bool note_if_stopped(pid_t pid) {
  if (read_task(pid, pid).state != 'T') return true;
  already_stopped = realloc(already_stopped, (already_stopped_count + 1) * sizeof pid);
  if (!already_stopped) fail("remember a process");
  already_stopped[already_stopped_count++] = pid;
  return true;
}

/* True if there was nothing left to stop. */
static bool stop(pid_t pid) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/task", pid);
  DIR *threads = opendir(path);
  if (!threads) return false;
  bool still = true;
  for (pid_t thread; still && (thread = next_id(threads));) {
    char state = read_task(pid, thread).state;
    still = strchr("TtZX", state) || (state == 'D' && waits_for_vfork(pid, thread));
  }
  closedir(threads);
  kill(pid, SIGSTOP);
  return still;
}

static bool resume(pid_t pid) {
  for (size_t i = 0; i < already_stopped_count; i++) {
    if (already_stopped[i] == pid) return true;
  }
  kill(pid, SIGCONT);
  return true;
}

void pause_commands(void) {
  already_stopped_count = 0;
  for_each_process(note_if_stopped);
  /* One quiet pass could miss a process that was born behind it, of a parent that then exited. */
  for (int quiet_passes = 0, retries = 0; quiet_passes < 2;) {
    quiet_passes = for_each_process(stop) ? quiet_passes + 1 : 0;
    if (quiet_passes > 0) continue;
    errno = ETIMEDOUT;
    if (++retries > GIVE_UP_AFTER_RETRIES) fail("pause the sandbox's processes");
    usleep(RETRY_MICROSECONDS);
  }
}

void resume_commands(void) { for_each_process(resume); }
