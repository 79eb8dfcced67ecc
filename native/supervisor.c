/*
 * A thread of the init answers the calls that the seccomp filter traps.
 *
 * Another thread of the caller can change its memory and descriptors at any moment. A handler that guards something
 * therefore copies the arguments once and makes the call itself. It leaves a call to the kernel only if it judged
 * nothing but registers, or if the kernel's own rules make any arguments harmless.
 */
#include "launcher.h"

#include <poll.h>
#include <semaphore.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

static int listener;
static sem_t listener_known;

/* The caller may be dead by now, so a failure is of no interest. */
void answer(uint64_t id, long result) {
  struct seccomp_notif_resp response = {.id = id};
  if (result == LEAVE_TO_KERNEL) {
    response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
  } else if (result < 0) {
    response.error = result;
  } else {
    response.val = result;
  }
  ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

long answer_with_descriptor(const call_t *call, int fd, bool closes_on_exec) {
  struct added_descriptor added = {
      .id = call->id, .flags = ADD_AND_ANSWER, .source_fd = fd, .new_flags = closes_on_exec ? O_CLOEXEC : 0};
  return ioctl(listener, LISTENER_ADD_DESCRIPTOR, &added) < 0 ? -errno : ANSWERED_ELSEWHERE;
}

long outcome_of(long result) { return result < 0 ? -errno : 0; }

static ssize_t copy_from(const call_t *call, uint64_t address, void *buffer, size_t size) {
  struct iovec local = {buffer, size}, remote = {(void *)(uintptr_t)address, size};
  ssize_t copied = process_vm_readv(call->pid, &local, 1, &remote, 1, 0);
  if (copied >= 0 || errno != EPERM) return copied;
  /* The default profile of Docker 20 refuses that call. This way is slower, and needs the same permission. */
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/mem", call->pid);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  copied = pread(fd, buffer, size, address);
  close(fd);
  errno = EFAULT;
  return copied > 0 || size == 0 ? copied : -1;
}

bool read_memory(const call_t *call, uint64_t address, void *buffer, size_t size) {
  errno = EFAULT;
  return copy_from(call, address, buffer, size) == (ssize_t)size;
}

bool read_string(const call_t *call, uint64_t address, char *text, size_t capacity) {
  ssize_t size = copy_from(call, address, text, capacity);
  if (size < 0) return false;
  errno = ENAMETOOLONG;
  return memchr(text, '\0', size) != NULL;
}

static int open_descriptor(const call_t *call, int fd) {
  char path[64];
  snprintf(path, sizeof path, fd == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", call->pid, fd);
  int opened = open(path, O_PATH | O_CLOEXEC);
  if (opened < 0 && errno == ENOENT) errno = EBADF;
  return opened;
}

int open_as_caller(const call_t *call, int folder_fd, const char *path, int flags) {
  /* C libraries reach a descriptor's file in this way. Here such a path would name this process, not the caller. */
  int named_fd = number_in_path(path, "/proc/self/fd", &path);
  if (named_fd >= 0) folder_fd = named_fd;
  int base = path[0] == '/' ? AT_FDCWD : open_descriptor(call, folder_fd);
  if (base == -1 || path[0] == '\0') return base;
  struct open_options options = {.flags = O_PATH | O_CLOEXEC | flags, .resolve = OPEN_NO_MAGIC_LINKS};
  int fd = syscall(NR_OPENAT2, base, path, &options, sizeof options);
  if (base != AT_FDCWD) close(base);
  return fd;
}

static long handle(const call_t *call) {
  if (sandbox.has_namespaces) {
    long result = handle_targets(call);
    return result == NOT_MINE ? handle_renames(call) : result;
  }
  long (*const handlers[])(const call_t *) = {handle_devices, handle_metadata, handle_sockets, handle_targets};
  for (size_t i = 0; i < COUNT(handlers); i++) {
    long result = handlers[i](call);
    if (result != NOT_MINE) return result;
  }
  return -ENOSYS;
}

/* A signal can interrupt a caller only until its call is received, so this thread does nothing that takes long. */
static void *receive_calls(void *unused) {
  while (sem_wait(&listener_known) < 0) continue;
  for (;;) {
    call_t call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
      if (errno != EINTR && errno != ENOENT) fail("receive a system call");
      /* Once the last process is gone, every request fails at once. */
      struct pollfd event = {listener, POLLIN, 0};
      if (poll(&event, 1, 0) > 0 && event.revents & POLLHUP) return unused;
      continue;
    }
    long result = handle(&call);
    if (result != ANSWERED_ELSEWHERE) answer(call.id, result);
  }
}

void start_supervisor(void) {
  MUST(sem_init(&listener_known, 0, 0), "create a semaphore");
  if (!start_thread(receive_calls, NULL)) fail("start the supervisor");
}

void supervise(int listener_fd) {
  listener = listener_fd;
  /* A matter of speed only, which kernels before 6.6 refuse. */
  ioctl(listener, LISTENER_SET_FLAGS, (unsigned long)LISTENER_WAKE_ON_SAME_CPU);
  sem_post(&listener_known);
}
