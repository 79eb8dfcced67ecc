/*
 * Samples a command's processes, memory and disk, and kills it when it has gone past a limit. Cgroups would need root,
 * and rlimits count the user's other processes, or address space that is only reserved.
 */
#include "launcher.h"

#include <stdatomic.h>
#include <sys/statfs.h>
#include <time.h>

#define SAMPLE_MICROSECONDS 20000
#define LONGEST_SAMPLE_MICROSECONDS 250000
/* A large tree is sampled less often, so that watching takes no more than this share of a core. */
#define REST_PER_WORK 20
#define THREADS_PER_PROCESS 16
#define NO_LIMIT UINT64_MAX

struct usage {
  uint64_t processes, threads, memory_bytes;
};

static uint64_t max_processes, max_memory_bytes, max_disk_bytes;
static const char *_Atomic exceeded;
static uint64_t shared_bytes_at_start;

/* With namespaces, files in /dev/shm take memory even if no process maps them. Without, they are on the disk. */
static uint64_t shared_bytes(void) {
  struct statfs status;
  if (!sandbox.has_namespaces || statfs("/dev/shm", &status) < 0) return 0;
  return (status.f_blocks - status.f_bfree) * status.f_bsize;
}

static uint64_t next_limit(struct block *request) {
  const char *word = next_word(request);
  return word[0] ? strtoull(word, NULL, 10) : NO_LIMIT;
}

void set_limits(struct block *request) {
  max_processes = next_limit(request);
  max_memory_bytes = next_limit(request);
  max_disk_bytes = next_limit(request);
  if (max_memory_bytes != NO_LIMIT) shared_bytes_at_start = shared_bytes();
  if (max_disk_bytes != NO_LIMIT) start_measuring_disk();
}

static uint64_t bytes_after(const char *text, const char *label) { return 1024 * number_after(text, label, 0); }

/* Cheap, but counts a page once for each process that shares it. Pages of files can be dropped, and do not count. */
static void add_resident(pid_t pid, int depth, void *context) {
  (void)depth;
  struct usage *usage = context;
  char text[4096];
  if (!read_text(text, sizeof text, "/proc/%d/status", pid)) return;
  usage->processes++;
  usage->threads += number_after(text, "\nThreads:", 1);
  usage->memory_bytes +=
      bytes_after(text, "\nRssAnon:") + bytes_after(text, "\nRssShmem:") + bytes_after(text, "\nVmSwap:");
}

static void add_proportional(pid_t pid, int depth, void *context) {
  struct usage *usage = context;
  char text[4096];
  if (!read_text(text, sizeof text, "/proc/%d/smaps_rollup", pid)) {
    add_resident(pid, depth, context); /* A process can close this file to others. */
    return;
  }
  usage->memory_bytes +=
      bytes_after(text, "\nPss_Anon:") + bytes_after(text, "\nPss_Shmem:") + bytes_after(text, "\nSwapPss:");
}

static const char *check_processes(void) {
  struct usage resident = {0}, proportional = {0};
  for_each_descendant(add_resident, &resident);
  if (resident.processes > max_processes || resident.threads / THREADS_PER_PROCESS > max_processes) return "processes";
  uint64_t shared = shared_bytes();
  if (shared > shared_bytes_at_start && shared - shared_bytes_at_start > max_memory_bytes) return "memory";
  if (resident.memory_bytes <= max_memory_bytes) return NULL;
  for_each_descendant(add_proportional, &proportional);
  return proportional.memory_bytes > max_memory_bytes ? "memory" : NULL;
}

static _Noreturn void kill_for(const char *limit) {
  exceeded = limit;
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
  while (!has_disk_grown_past(max_disk_bytes)) usleep(SAMPLE_MICROSECONDS);
  kill_for("disk");
}

static void *watch_processes(void *unused) {
  (void)unused;
  usleep(SAMPLE_MICROSECONDS);
  /* Apart, because measuring a large workspace takes a while. */
  if (max_disk_bytes != NO_LIMIT && !start_thread(watch_disk, NULL)) fail("watch the disk");
  for (;;) {
    int64_t start = thread_microseconds();
    const char *limit = check_processes();
    if (limit) kill_for(limit);
    int64_t rest = SAMPLE_MICROSECONDS + REST_PER_WORK * (thread_microseconds() - start);
    usleep(rest < LONGEST_SAMPLE_MICROSECONDS ? rest : LONGEST_SAMPLE_MICROSECONDS);
  }
}

void watch_limits(void) {
  if (max_processes == NO_LIMIT && max_memory_bytes == NO_LIMIT && max_disk_bytes == NO_LIMIT) return;
  if (!start_thread(watch_processes, NULL)) fail("watch the limits");
}

const char *exceeded_limit(void) {
  if (exceeded) return exceeded;
  /* Unlike memory, the space stays taken after a command that was quicker than a sample. */
  return max_disk_bytes != NO_LIMIT && has_disk_grown_past(max_disk_bytes) ? "disk" : "";
}
