/*
 * How much a command has added to the disk. Free space is cheap to read, but falls for everyone's writes. So only when
 * it has fallen by the limit are the sandbox's own files measured: those that changed since the command began.
 */
#include "launcher.h"

#include <pthread.h>
#include <sys/statfs.h>
#include <time.h>

/* Each level holds a descriptor. */
#define DEEPEST_FOLDER 256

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

static void add_entry(int parent_fd, const char *name, int depth);

/* False if some of it cannot be seen. */
static bool add_entries(int parent_fd, const char *name, int depth) {
  if (depth > DEEPEST_FOLDER || faccessat(parent_fd, name, R_OK | X_OK, 0) < 0) {
    return depth <= DEEPEST_FOLDER && errno == ENOENT;
  }
  int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  DIR *folder = fd < 0 ? NULL : fdopendir(fd);
  if (!folder) {
    note_shortage();
    if (fd >= 0) close(fd);
    return errno != EACCES;
  }
  for (struct dirent *entry; (entry = readdir(folder));) {
    if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) add_entry(fd, entry->d_name, depth + 1);
  }
  closedir(folder);
  return true;
}

static void add_entry(int parent_fd, const char *name, int depth) {
  struct stat status;
  if (fstatat(parent_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
    if (errno == EACCES) has_closed_folder = true;
    return;
  }
  bool is_folder = S_ISDIR(status.st_mode);
  if (has_changed(&status)) measured_bytes += bytes_of(&status) / (is_folder || !status.st_nlink ? 1 : status.st_nlink);
  if (!is_folder || add_entries(parent_fd, name, depth)) return;
  /* A command cannot have written below a folder that it has at no time been able to enter. */
  if (has_changed(&status) || faccessat(parent_fd, name, X_OK, 0) == 0) has_closed_folder = true;
}

static bool is_deleted(const struct stat *status) { return status->st_nlink == 0 && !is_memfd(status); }

static void measure(void) {
  measured_bytes = bytes_held_open(is_deleted);
  has_closed_folder = false;
  for (size_t i = 0; i < sandbox.writable_count; i++) add_entry(AT_FDCWD, sandbox.writable[i], 0);
}

bool has_disk_grown_past(uint64_t limit_bytes) {
  pthread_mutex_lock(&measuring);
  uint64_t taken_bytes = sample_taken_bytes();
  if (!is_past && measured_bytes + (taken_bytes - taken_when_measured) > limit_bytes) {
    measure();
    taken_when_measured = taken_bytes;
    /* What lies in a folder that we cannot read cannot be measured, so the free space has the last word. */
    is_past = measured_bytes > limit_bytes || has_closed_folder;
  }
  bool result = is_past;
  pthread_mutex_unlock(&measuring);
  return result;
}
