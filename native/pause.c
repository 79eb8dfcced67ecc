/*
 * Stops and continues every command of a sandbox. It runs in the holder, which is above them all.
 * The inits run on, so that a folder that is being renamed is whole again before its caller stops.
 */
#include "launcher.h"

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

/*
 * These calls can wait for a process that is stopped: a vfork for its child, and a connect that the init makes for the
 * server. The caller cannot stop until the call returns, and then it does.
 */
static bool waits_for_another(pid_t pid, pid_t thread) {
  char text[32];
  if (!read_text(text, sizeof text, "/proc/%d/task/%d/syscall", pid, thread)) return false;
#ifdef SYS_vfork
  if (atoi(text) == SYS_vfork) return true;
#endif
  return atoi(text) == SYS_clone || atoi(text) == SYS_connect;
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
  if (take_shortage()) fail("list the sandbox's processes");
  return pass.all;
}

static bool note_if_stopped(pid_t pid) {
  if (state_of(pid, live_thread_of(pid)) == 'T') append(&already_stopped, pid);
  return true;
}

/* True if there was nothing left to stop. */
static bool stop(pid_t pid) {
  DIR *threads = list_ids(pid, "task");
  if (!threads) return false;
  pid_t running = 0;
  bool has_waiter = false;
  for (pid_t thread; (thread = next_id(threads)) > 0;) {
    char state = state_of(pid, thread);
    bool waits = state == 'D' && waits_for_another(pid, thread);
    has_waiter |= waits;
    if (!waits && !strchr("TtZX", state)) running = thread;
  }
  closedir(threads);
  if (!signal_descendant(pid, SIGSTOP)) return false;
  /* The kernel may have left the signal to the thread that waits. It checks that these two ids belong together. */
  if (has_waiter && running && running != pid) syscall(SYS_tgkill, pid, running, SIGSTOP);
  return !running;
}

static void resume(pid_t pid) {
  for (size_t i = 0; i < already_stopped.count; i++) {
    if (already_stopped.pids[i] == pid) return;
  }
  signal_descendant(pid, SIGCONT);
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
  for (size_t i = paused.count; i-- > 0;) resume(paused.pids[i]);
  if (take_shortage()) fail("resume the sandbox's processes");
}
