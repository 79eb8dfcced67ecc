/*
 * Samples a command's processes, memory and disk, and kills it when it has gone past a limit. Cgroups would need root,
 * and rlimits count the user's other processes, or address space that is only reserved.
 */
#include "launcher.h"

#include <stdatomic.h>
#include <time.h>

#define SAMPLE_MICROSECONDS 20000
#define LONGEST_SAMPLE_MICROSECONDS 250000
/* A large tree is sampled less often, so that watching takes no more than this share of a core. */
#define REST_PER_WORK 20
#define THREADS_PER_PROCESS 16
#define NO_LIMIT UINT64_MAX

static uint64_t max_processes, max_memory_bytes, max_disk_bytes;
static const char *_Atomic exceeded;
/* Why a sample was incomplete. A command that cannot be watched is killed. */
static atomic_int sampling_error;

/* An empty word is no limit. */
static uint64_t next_limit(struct block *request) {
  if (request->next >= request->end || request->next[0]) return next_number(request, NO_LIMIT);
  next_word(request);
  return NO_LIMIT;
}

void set_limits(struct block *request) {
  max_processes = next_limit(request);
  max_memory_bytes = next_limit(request);
  max_disk_bytes = next_limit(request);
  if (max_memory_bytes != NO_LIMIT || max_disk_bytes != NO_LIMIT) start_measuring_memory();
  if (max_disk_bytes != NO_LIMIT) start_measuring_disk();
}

static const char *check_processes(void) {
  struct usage resident = {0};
  for_each_descendant(add_resident, &resident);
  if (resident.processes > max_processes || resident.threads / THREADS_PER_PROCESS > max_processes) return "processes";
  return max_memory_bytes != NO_LIMIT && has_memory_grown_past(max_memory_bytes, &resident) ? "memory" : NULL;
}

static const char *check_disk(void) {
  return max_disk_bytes != NO_LIMIT && has_disk_grown_past(max_disk_bytes) ? "disk" : NULL;
}

/* False if the command must end. */
static bool sample(const char *(*check)(void)) {
  const char *limit = check();
  if (limit) exceeded = limit;
  if (take_shortage()) sampling_error = errno;
  return !exceeded && !sampling_error;
}

static _Noreturn void kill_command(void) {
  for (;;) {
    kill_descendants();
    usleep(SAMPLE_MICROSECONDS);
  }
}

static int64_t thread_microseconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static void *watch_disk(void *unused) {
  (void)unused;
  while (sample(check_disk)) usleep(SAMPLE_MICROSECONDS);
  kill_command();
}

static void *watch_processes(void *unused) {
  (void)unused;
  usleep(SAMPLE_MICROSECONDS);
  /* Apart, because measuring a large workspace takes a while. */
  if (max_disk_bytes != NO_LIMIT && !start_thread(watch_disk, NULL)) fail("watch the disk");
  for (;;) {
    int64_t start = thread_microseconds();
    if (!sample(check_processes)) kill_command();
    int64_t rest = SAMPLE_MICROSECONDS + REST_PER_WORK * (thread_microseconds() - start);
    usleep(rest < LONGEST_SAMPLE_MICROSECONDS ? rest : LONGEST_SAMPLE_MICROSECONDS);
  }
}

void watch_limits(void) {
  if (max_processes == NO_LIMIT && max_memory_bytes == NO_LIMIT && max_disk_bytes == NO_LIMIT) return;
  if (!start_thread(watch_processes, NULL)) fail("watch the limits");
}

const char *exceeded_limit(void) {
  /* Unlike memory, the space stays taken after a command that was quicker than a sample. */
  if (!exceeded && sample(check_disk)) return "";
  errno = sampling_error;
  if (!exceeded) fail("watch the command's limits");
  return exceeded;
}
