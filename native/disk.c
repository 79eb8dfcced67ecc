/*
 * How much a command has added to the disk. Free space is cheap to read, but falls for everyone's writes. So only when
 * it has fallen by the limit are the sandbox's own files measured: those that changed since the command began.
 */
#include "launcher.h"

#include <dirent.h>
#include <ftw.h>
#include <pthread.h>
#include <sys/statfs.h>
#include <time.h>

#define BLOCK_BYTES 512
#define OPEN_FOLDERS 32

/* One for each writable path. What is freed is not taken off, or another run's cleanup would hide this one's writes. */
static struct volume { uint64_t free_bytes, taken_bytes; } * volumes;
static struct timespec started;
static uint64_t measured_bytes, taken_when_measured;
static bool has_closed_folder, is_past;
static pthread_mutex_t measuring = PTHREAD_MUTEX_INITIALIZER;

static uint64_t sample_taken_bytes(void) {
  uint64_t most = 0;
  for (size_t i = 0; i < sandbox.writable_count; i++) {
    struct statfs status;
    if (statfs(sandbox.writable[i], &status) < 0) continue;
    uint64_t free_bytes = status.f_bfree * status.f_bsize;
    if (free_bytes < volumes[i].free_bytes) volumes[i].taken_bytes += volumes[i].free_bytes - free_bytes;
    volumes[i].free_bytes = free_bytes;
    if (volumes[i].taken_bytes > most) most = volumes[i].taken_bytes;
  }
  return most;
}

void start_measuring_disk(void) {
  volumes = calloc(sandbox.writable_count, sizeof *volumes);
  if (!volumes) fail("measure the disk");
  /* The clock that files are stamped with. */
  clock_gettime(CLOCK_REALTIME_COARSE, &started);
  sample_taken_bytes();
}

static bool has_changed(const struct stat *status) {
  const struct timespec *changed = &status->st_ctim;
  return changed->tv_sec == started.tv_sec ? changed->tv_nsec >= started.tv_nsec : changed->tv_sec > started.tv_sec;
}

static int add_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)path, (void)place;
  if (kind == FTW_NS || !has_changed(status)) return 0;
  if (kind == FTW_DNR) has_closed_folder = true;
  measured_bytes += status->st_blocks * BLOCK_BYTES / (kind == FTW_F && status->st_nlink > 1 ? status->st_nlink : 1);
  return 0;
}

/* Takes the largest sum of any one process, because children inherit their parent's files. */
static void find_deleted_files(pid_t pid, int depth, void *context) {
  (void)depth;
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/fd", pid);
  DIR *descriptors = opendir(path);
  if (!descriptors) return;
  uint64_t bytes = 0, *most = context;
  for (struct dirent *entry; (entry = readdir(descriptors));) {
    struct stat status;
    if (fstatat(dirfd(descriptors), entry->d_name, &status, 0) < 0) continue;
    if (status.st_nlink == 0) bytes += status.st_blocks * BLOCK_BYTES;
  }
  closedir(descriptors);
  if (bytes > *most) *most = bytes;
}

static void measure(void) {
  measured_bytes = 0;
  has_closed_folder = false;
  for_each_descendant(find_deleted_files, &measured_bytes);
  for (size_t i = 0; i < sandbox.writable_count; i++) nftw(sandbox.writable[i], add_entry, OPEN_FOLDERS, FTW_PHYS);
}

bool has_disk_grown_past(uint64_t limit_bytes) {
  pthread_mutex_lock(&measuring);
  uint64_t taken_bytes = sample_taken_bytes();
  if (!is_past && measured_bytes + (taken_bytes - taken_when_measured) > limit_bytes) {
    measure();
    taken_when_measured = taken_bytes;
    /* What lies in a folder that the command has closed cannot be measured, so the free space has the last word. */
    is_past = measured_bytes > limit_bytes || has_closed_folder;
  }
  bool result = is_past;
  pthread_mutex_unlock(&measuring);
  return result;
}
