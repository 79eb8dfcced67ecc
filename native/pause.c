/*
 * Stops and continues every command of a sandbox. It runs in the holder, which is above them all.
 * The inits run on, so that a folder that is being renamed is whole again before its caller stops.
 */
#include "launcher.h"

#include <dirent.h>

#define RETRY_MICROSECONDS 200
#define GIVE_UP_AFTER_RETRIES (60 * 1000000 / RETRY_MICROSECONDS)

/* Those that a command had stopped itself, and that must stay stopped. */
static struct list {
  pid_t *pids;
  size_t count;
} already_stopped;
static struct list paused;

static void append(struct list *list, pid_t pid) {
  list->pids = realloc(list->pids, (list->count + 1) * sizeof pid);
  if (!list->pids) fail("remember a process");
  list->pids[list->count++] = pid;
}

/* A task that is gone has the state X. */
static char state_of(pid_t pid, pid_t thread) {
  char text[256];
  /* The program's name comes first, in brackets, and may hold any character. */
  char *name_end = read_text(text, sizeof text, "/proc/%d/task/%d/stat", pid, thread) ? strrchr(text, ')') : NULL;
  return name_end ? name_end[2] : 'X';
}

/* The parent of a vfork waits for its stopped child, and so never gets to stop itself. */
static bool waits_for_vfork(pid_t pid, pid_t thread) {
  char text[32];
  if (!read_text(text, sizeof text, "/proc/%d/task/%d/syscall", pid, thread)) return false;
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

struct pass {
  bool (*visit)(pid_t);
  bool all;
};

static void visit_command(pid_t pid, int depth, void *context) {
  struct pass *pass = context;
  if (depth > 1 && !pass->visit(pid)) pass->all = false;
}

/* Whether `visit` returned true for every process of every command. */
static bool for_each_process(bool (*visit)(pid_t)) {
  struct pass pass = {visit, true};
  for_each_descendant(visit_command, &pass);
  return pass.all;
}

static bool note_if_stopped(pid_t pid) {
  if (state_of(pid, pid) == 'T') append(&already_stopped, pid);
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
    char state = state_of(pid, thread);
    still = strchr("TtZX", state) || (state == 'D' && waits_for_vfork(pid, thread));
  }
  closedir(threads);
  kill(pid, SIGSTOP);
  return still;
}

static void resume(pid_t pid) {
  for (size_t i = 0; i < already_stopped.count; i++) {
    if (already_stopped.pids[i] == pid) return;
  }
  kill(pid, SIGCONT);
}

void pause_commands(void) {
  already_stopped.count = 0;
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

static bool note_paused(pid_t pid) {
  append(&paused, pid);
  return true;
}

/* Lists them first: a process that runs again can exit, and move its children to where the walk has been. */
void resume_commands(void) {
  paused.count = 0;
  for_each_process(note_paused);
  for (size_t i = 0; i < paused.count; i++) resume(paused.pids[i]);
}
