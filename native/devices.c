/*
 * The host's /dev/shm and /dev/pts hold other programs' memory and the user's terminals, so Landlock grants neither.
 * The init opens for a command its own terminals, and leads names in /dev/shm to a private folder. Any other call goes
 * on in the kernel, under Landlock.
 */
#include "launcher.h"

#define SHARED_MEMORY "/dev/shm/"
#define OPEN_FLAGS (O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_NONBLOCK)

static long hand_over(const call_t *call, int fd, int flags) {
  if (fd < 0) return -errno;
  long result = answer_with_descriptor(call, fd, flags & O_CLOEXEC);
  close(fd);
  return result;
}

/* The number of the terminal whose leading end this descriptor is, or -1. */
static long terminal_of(const call_t *call, int fd) {
  char text[512];
  return read_text(text, sizeof text, "/proc/%d/fdinfo/%d", call->pid, fd) ? number_after(text, "\ntty-index:", -1)
                                                                           : -1;
}

static bool leads_terminal(const call_t *call, long number) {
  DIR *descriptors = number < 0 ? NULL : list_ids(call->pid, "fd");
  if (!descriptors) return false;
  bool leads = false;
  for (int fd; !leads && (fd = next_id(descriptors)) >= 0;) leads = terminal_of(call, fd) == number;
  closedir(descriptors);
  return leads;
}

static long open_terminal(const call_t *call, long number, int flags) {
  if (!leads_terminal(call, number)) return -EACCES;
  char path[64];
  snprintf(path, sizeof path, "/dev/pts/%ld", number);
  int fd = open(path, (flags & (O_ACCMODE | O_NONBLOCK)) | O_NOCTTY | O_CLOEXEC);
  /* The number may have passed to someone else just before. It cannot while the terminal is open. */
  if (fd < 0 || leads_terminal(call, number)) return hand_over(call, fd, flags);
  close(fd);
  return -EACCES;
}

/* Rewrites a path in /dev/shm. False for any other. */
static bool redirect(char path[PATH_MAX]) {
  if (strncmp(path, SHARED_MEMORY, strlen(SHARED_MEMORY)) != 0) return false;
  const char *name = strdupa(path + strlen(SHARED_MEMORY));
  if (strchr(name, '/') || name[strspn(name, ".")] == '\0') return false;
  return snprintf(path, PATH_MAX, "%s/%s", sandbox.shared_memory, name) < PATH_MAX;
}

static long open_device(const call_t *call, const __u64 *arguments) {
  char path[PATH_MAX];
  int flags = arguments[1];
  if (!read_string(call, arguments[0], path, sizeof path)) return LEAVE_TO_KERNEL;
  const char *rest;
  int number = number_in_path(path, "/dev/pts", &rest);
  if (number >= 0 && !rest[0]) return open_terminal(call, number, flags);
  if (!redirect(path)) return LEAVE_TO_KERNEL;
  return hand_over(call, open(path, (flags & OPEN_FLAGS) | O_NOFOLLOW | O_CLOEXEC, 0600), flags);
}

static bool read_redirected(const call_t *call, uint64_t address, char path[PATH_MAX]) {
  return read_string(call, address, path, PATH_MAX) && redirect(path);
}

static long link_memory(const call_t *call, uint64_t from_address, uint64_t to_address) {
  char from[PATH_MAX], to[PATH_MAX];
  if (!read_redirected(call, from_address, from) || !read_redirected(call, to_address, to)) return LEAVE_TO_KERNEL;
  return outcome_of(link(from, to));
}

static long unlink_memory(const call_t *call, uint64_t address) {
  char path[PATH_MAX];
  return read_redirected(call, address, path) ? outcome_of(unlink(path)) : LEAVE_TO_KERNEL;
}

long handle_devices(const call_t *call) {
  const __u64 *arguments = call->data.args;
  switch (call->data.nr) {
#ifdef SYS_open
    case SYS_open:
      return open_device(call, arguments);
    case SYS_link:
      return link_memory(call, arguments[0], arguments[1]);
    case SYS_unlink:
      return unlink_memory(call, arguments[0]);
#else
    case SYS_linkat:
      return link_memory(call, arguments[1], arguments[3]);
    case SYS_unlinkat:
      return unlink_memory(call, arguments[1]);
#endif
    case SYS_openat:
      return open_device(call, arguments + 1);
    case SYS_ioctl:
      return open_terminal(call, terminal_of(call, arguments[0]), arguments[2]);
    default:
      return NOT_MINE;
  }
}
