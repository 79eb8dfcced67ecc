/* How much memory a command takes. Pages of files on a disk can be dropped, and do not count. */
#include "launcher.h"

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>

static uint64_t named_bytes_at_start;
static dev_t memfd_device;

/* With namespaces, /dev/shm and System V segments are the sandbox's own. Without, one is on the disk and one absent. */
static uint64_t named_bytes(void) {
  if (!sandbox.has_namespaces) return 0;
  struct statfs files;
  struct shm_info segments = {0};
  shmctl(0, SHM_INFO, (struct shmid_ds *)&segments);
  MUST(statfs("/dev/shm", &files), "measure /dev/shm");
  return (files.f_blocks - files.f_bfree) * files.f_bsize + (segments.shm_rss + segments.shm_swp) * getpagesize();
}

void start_measuring_memory(void) {
  struct stat status;
  int fd = MUST(memfd_create("drover", MFD_CLOEXEC), "create a memfd");
  MUST(fstat(fd, &status), "look at a memfd");
  close(fd);
  memfd_device = status.st_dev;
  named_bytes_at_start = named_bytes();
}

bool is_memfd(const struct stat *status) { return status->st_dev == memfd_device; }

static uint64_t bytes_after(const char *text, const char *label) { return 1024 * number_after(text, label, 0); }

void add_resident(pid_t pid, int depth, void *context) {
  (void)depth;
  struct usage *usage = context;
  char text[4096];
  if (!read_text(text, sizeof text, "/proc/%d/status", pid)) return;
  if (!strstr(text, "\nRssAnon:")) read_text(text, sizeof text, "/proc/%d/status", live_thread_of(pid));
  usage->processes++;
  usage->threads += number_after(text, "\nThreads:", 1);
  usage->private_bytes += bytes_after(text, "\nRssAnon:") + bytes_after(text, "\nVmSwap:");
  usage->shared_bytes += bytes_after(text, "\nRssShmem:");
}

static void add_proportional(pid_t pid, int depth, void *context) {
  struct usage *usage = context;
  char text[4096];
  if (!read_text(text, sizeof text, "/proc/%d/smaps_rollup", live_thread_of(pid))) {
    add_resident(pid, depth, context); /* A process can close this file to others. */
    return;
  }
  usage->private_bytes += bytes_after(text, "\nPss_Anon:") + bytes_after(text, "\nSwapPss:");
  usage->shared_bytes += bytes_after(text, "\nPss_Shmem:");
}

/* What all files in memory on the machine could come to. */
static uint64_t most_file_bytes(void) {
  struct sysinfo machine;
  MUST(sysinfo(&machine), "measure the memory");
  return ((uint64_t)machine.sharedram + machine.totalswap - machine.freeswap) * machine.mem_unit;
}

/* The shared pages that are mapped may be those of the files, so only the larger of the two counts. */
static uint64_t total_of(const struct usage *usage, uint64_t file_bytes) {
  return usage->private_bytes + (usage->shared_bytes > file_bytes ? usage->shared_bytes : file_bytes);
}

/* Each measure is closer than the one before it, and costs more. */
bool has_memory_grown_past(uint64_t limit_bytes, const struct usage *resident) {
  if (total_of(resident, most_file_bytes()) <= limit_bytes) return false;
  uint64_t named = named_bytes();
  uint64_t file_bytes = bytes_held_open(is_memfd) + (named > named_bytes_at_start ? named - named_bytes_at_start : 0);
  if (total_of(resident, file_bytes) <= limit_bytes) return false;
  struct usage proportional = {0};
  for_each_descendant(add_proportional, &proportional);
  return total_of(&proportional, file_bytes) > limit_bytes;
}
