/*
 * Landlock does not govern a file's mode, owner, times or attributes. The init opens the file that such a call names,
 * checks that it is writable, and changes it through that descriptor.
 */
#include "launcher.h"

#include <sys/time.h>
#include <sys/xattr.h>
#include <utime.h>

/* Gets a path to the file, and the arguments that follow its name. */
typedef long change_t(const call_t *call, const char *file, const __u64 *values);

static long change_mode(const call_t *call, const char *file, const __u64 *values) {
  (void)call;
  return chmod(file, values[0]);
}

static long change_owner(const call_t *call, const char *file, const __u64 *values) {
  (void)call;
  return chown(file, values[0], values[1]);
}

static long change_times(const call_t *call, const char *file, const __u64 *values) {
  struct timespec times[2];
  if (values[0] && !read_memory(call, values[0], times, sizeof times)) return -1;
  return utimensat(AT_FDCWD, file, values[0] ? times : NULL, 0);
}

#ifdef SYS_chmod
static long change_microseconds(const call_t *call, const char *file, const __u64 *values) {
  struct timeval times[2];
  if (values[0] && !read_memory(call, values[0], times, sizeof times)) return -1;
  return utimes(file, values[0] ? times : NULL);
}

static long change_seconds(const call_t *call, const char *file, const __u64 *values) {
  struct utimbuf times;
  if (values[0] && !read_memory(call, values[0], &times, sizeof times)) return -1;
  return utime(file, values[0] ? &times : NULL);
}
#endif

static long set_attribute(const call_t *call, const char *file, const __u64 *values) {
  static char name[XATTR_NAME_MAX + 1], value[XATTR_SIZE_MAX];
  errno = E2BIG;
  if (values[2] > sizeof value || !read_string(call, values[0], name, sizeof name)) return -1;
  return read_memory(call, values[1], value, values[2]) ? setxattr(file, name, value, values[2], values[3]) : -1;
}

static long remove_attribute(const call_t *call, const char *file, const __u64 *values) {
  char name[XATTR_NAME_MAX + 1];
  return read_string(call, values[0], name, sizeof name) ? removexattr(file, name) : -1;
}

static const struct form {
  int number;
  enum { BY_PATH, BY_LINK, BY_DESCRIPTOR, BY_FOLDER_AND_PATH } naming;
  change_t *change;
  /* Which argument holds AT_ flags, if any. */
  int flags_index;
} FORMS[] = {
#ifdef SYS_chmod
    {SYS_chmod, BY_PATH, change_mode, 0},
    {SYS_chown, BY_PATH, change_owner, 0},
    {SYS_lchown, BY_LINK, change_owner, 0},
    {SYS_utime, BY_PATH, change_seconds, 0},
    {SYS_utimes, BY_PATH, change_microseconds, 0},
    {SYS_futimesat, BY_FOLDER_AND_PATH, change_microseconds, 0},
#endif
    {SYS_fchmod, BY_DESCRIPTOR, change_mode, 0},
    {SYS_fchmodat, BY_FOLDER_AND_PATH, change_mode, 0},
    {SYS_fchown, BY_DESCRIPTOR, change_owner, 0},
    {SYS_fchownat, BY_FOLDER_AND_PATH, change_owner, 4},
    {SYS_utimensat, BY_FOLDER_AND_PATH, change_times, 3},
    {SYS_setxattr, BY_PATH, set_attribute, 0},
    {SYS_lsetxattr, BY_LINK, set_attribute, 0},
    {SYS_fsetxattr, BY_DESCRIPTOR, set_attribute, 0},
    {SYS_removexattr, BY_PATH, remove_attribute, 0},
    {SYS_lremovexattr, BY_LINK, remove_attribute, 0},
    {SYS_fremovexattr, BY_DESCRIPTOR, remove_attribute, 0},
};

static int open_file(const call_t *call, const struct form *form) {
  const __u64 *arguments = call->data.args;
  bool has_folder = form->naming == BY_FOLDER_AND_PATH;
  /* futimens() passes no path. */
  if (form->naming == BY_DESCRIPTOR || (has_folder && arguments[1] == 0 && (int)arguments[0] != AT_FDCWD)) {
    return open_as_caller(call, arguments[0], "", 0);
  }
  char path[PATH_MAX];
  if (!read_string(call, arguments[has_folder], path, sizeof path)) return -1;
  int flags = form->flags_index ? arguments[form->flags_index] : 0;
  errno = ENOENT;
  if (path[0] == '\0' && !(flags & AT_EMPTY_PATH)) return -1;
  bool follows = form->naming != BY_LINK && !(flags & AT_SYMLINK_NOFOLLOW);
  return open_as_caller(call, has_folder ? (int)arguments[0] : AT_FDCWD, path, follows ? 0 : O_NOFOLLOW);
}

/* A pipe, a socket or a file in memory has no name by which anyone else could find it. */
static bool is_nameless(int fd, const char *file) {
  char first;
  struct stat status;
  if (fstat(fd, &status) < 0 || readlink(file, &first, 1) < 0) return false;
  if (S_ISREG(status.st_mode)) return status.st_nlink == 0;
  return first != '/' && (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

long handle_metadata(const call_t *call) {
  const struct form *form = FORMS;
  while (form->number != call->data.nr) {
    if (++form == FORMS + COUNT(FORMS)) return NOT_MINE;
  }
  int fd = open_file(call, form);
  if (fd < 0) return -errno;
  char file[32];
  snprintf(file, sizeof file, "/proc/self/fd/%d", fd);
  const __u64 *values = call->data.args + (form->naming == BY_FOLDER_AND_PATH ? 2 : 1);
  long result = is_writable(fd) || is_nameless(fd, file) ? outcome_of(form->change(call, file, values)) : -EACCES;
  close(fd);
  return result;
}
