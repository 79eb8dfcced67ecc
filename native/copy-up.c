/*
 * Turns a folder of the overlay into one that lies wholly in the upper layer, in two passes.
 *
 * The first has the kernel copy up every file where it is. That takes the time and the space, and changes nothing
 * that can be seen. The second moves the entries into a new folder, which then takes the old one's name. Files are
 * only ever renamed, so they keep their attributes and open descriptors, and a failure cannot lose one.
 */
#include "launcher.h"

#include <stdatomic.h>
#include <sys/random.h>
#include <sys/xattr.h>

struct folder {
  int fd;
  struct stat status;
  struct dirent **entries;
  int count;
};

static atomic_bool abandoned;

void abandon_copy_up(void) { abandoned = true; }

static bool is_locked_folder(const struct stat *status) {
  return S_ISDIR(status->st_mode) && (status->st_mode & S_IRWXU) != S_IRWXU;
}

/* Listing a folder, emptying it and giving it another parent all need its owner's rights. */
static int unlock(int parent_fd, const char *name, struct stat *status) {
  if (fstatat(parent_fd, name, status, AT_SYMLINK_NOFOLLOW) < 0) return -1;
  return is_locked_folder(status) ? fchmodat(parent_fd, name, status->st_mode | S_IRWXU, 0) : 0;
}

static int set_times(int parent_fd, const char *name, const struct stat *status) {
  return utimensat(parent_fd, name, (struct timespec[]){status->st_atim, status->st_mtim}, AT_SYMLINK_NOFOLLOW);
}

static int is_child(const struct dirent *entry) {
  return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int open_subfolder(int parent_fd, const char *name) {
  return openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Calls `act` on the unlocked and listed folder. Whatever then has its name gets its mode and times. */
static int with_folder(int parent_fd, const char *name, int (*act)(int, const char *, const struct folder *)) {
  struct folder folder = {.count = -1};
  char path[64];
  if (unlock(parent_fd, name, &folder.status) < 0) return -1;
  folder.fd = open_subfolder(parent_fd, name);
  snprintf(path, sizeof path, "/proc/self/fd/%d", folder.fd);
  if (folder.fd >= 0) folder.count = scandir(path, &folder.entries, is_child, NULL);
  int result = folder.count < 0 ? -1 : act(parent_fd, name, &folder);

  int cause = errno;
  for (int i = 0; i < folder.count; i++) free(folder.entries[i]);
  free(folder.entries);
  if (folder.fd >= 0) close(folder.fd);
  if (fchmodat(parent_fd, name, folder.status.st_mode, 0) < 0) return -1;
  if (set_times(parent_fd, name, &folder.status) < 0) return -1;
  errno = cause;
  return result;
}

static int copy_files_up(int parent_fd, const char *name, const struct folder *folder) {
  (void)parent_fd, (void)name;
  for (int i = 0; i < folder->count; i++) {
    const char *child = folder->entries[i]->d_name;
    struct stat status;
    errno = ECANCELED;
    if (abandoned || fstatat(folder->fd, child, &status, AT_SYMLINK_NOFOLLOW) < 0) return -1;
    /* Setting any attribute copies a file up, even to the value that it has. */
    bool is_folder = S_ISDIR(status.st_mode);
    if ((is_folder ? with_folder(folder->fd, child, copy_files_up) : set_times(folder->fd, child, &status)) < 0) {
      return -1;
    }
  }
  return 0;
}

static int copy_attributes(int from_fd, int to_fd) {
  /* Static, to keep them off the stack of a recursion. One copy-up runs at a time. */
  static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
  ssize_t size = flistxattr(from_fd, names, sizeof names);
  if (size < 0) return -1;
  for (char *name = names; name < names + size; name += strlen(name) + 1) {
    if (strncmp(name, "security.", strlen("security.")) == 0) continue;
    ssize_t length = fgetxattr(from_fd, name, value, sizeof value);
    if (length < 0 || fsetxattr(to_fd, name, value, length, 0) < 0) return -1;
  }
  return 0;
}

static int rebuild(int parent_fd, const char *name, const struct folder *folder);

static int move_entry(int from_fd, int to_fd, const char *name) {
  struct stat status;
  if (unlock(from_fd, name, &status) < 0) return -1;
  int result = syscall(SYS_renameat2, from_fd, name, to_fd, name, RENAME_NOREPLACE);
  if (result < 0 && errno == EXDEV && S_ISDIR(status.st_mode) && with_folder(from_fd, name, rebuild) == 0) {
    result = syscall(SYS_renameat2, from_fd, name, to_fd, name, RENAME_NOREPLACE);
  }
  /* The result must tell where the entry is, so a mode that cannot be put back does not change it. */
  int cause = errno;
  if (is_locked_folder(&status) && fchmodat(result == 0 ? to_fd : from_fd, name, status.st_mode, 0) < 0) errno = cause;
  return result;
}

static int rebuild(int parent_fd, const char *name, const struct folder *folder) {
  uint64_t random;
  char new_name[64];
  if (getrandom(&random, sizeof random, 0) < 0) return -1;
  snprintf(new_name, sizeof new_name, ".drover-rename-%016jx", (uintmax_t)random);
  if (mkdirat(parent_fd, new_name, 0700) < 0) return -1;

  int new_fd = open_subfolder(parent_fd, new_name), moved = 0, result = -1;
  if (new_fd >= 0 && copy_attributes(folder->fd, new_fd) == 0) {
    while (moved < folder->count && move_entry(folder->fd, new_fd, folder->entries[moved]->d_name) == 0) moved++;
    if (moved == folder->count) result = renameat(parent_fd, new_name, parent_fd, name);
  }
  int cause = errno;
  if (result < 0) {
    while (moved-- > 0) move_entry(new_fd, folder->fd, folder->entries[moved]->d_name);
    /* Fails, as it should, if an entry could not be moved back. */
    unlinkat(parent_fd, new_name, AT_REMOVEDIR);
  }
  if (new_fd >= 0) close(new_fd);
  errno = cause;
  return result;
}

int copy_up_folder(int parent_fd, const char *name) {
  return with_folder(parent_fd, name, copy_files_up) < 0 ? -1 : with_folder(parent_fd, name, rebuild);
}
