/*
 * An unprivileged overlay answers EXDEV when a folder from a lower layer is renamed. Seccomp therefore sends every
 * rename here first. That of a file goes on in the kernel. That of a folder is made here, after a copy-up if need be.
 *
 * Nothing here guards anything: these threads have the command's own rights, so a caller that changes its arguments
 * behind our back gains nothing.
 */
#include "launcher.h"

#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

struct place {
  int parent_fd;
  char name[NAME_MAX + 1];
};

struct move {
  uint64_t id;
  struct place from, to;
  unsigned flags;
};

static int listener;
static sem_t listener_known;
static pthread_mutex_t moving = PTHREAD_MUTEX_INITIALIZER;

/* The caller may be dead by now, so a failure is of no interest. */
static void answer(uint64_t id, int error, unsigned flags) {
  struct seccomp_notif_resp response = {.id = id, .error = -error, .flags = flags};
  ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

static void leave_to_kernel(uint64_t id) { answer(id, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE); }

/* Finds a path argument of the caller: the folder that holds it, and its last part. */
static bool locate(struct place *place, pid_t pid, int folder_fd, uint64_t address) {
  char path[PATH_MAX], base_path[64];
  struct iovec local = {path, sizeof path}, remote = {(void *)(uintptr_t)address, sizeof path};
  ssize_t size = process_vm_readv(pid, &local, 1, &remote, 1, 0);
  if (size <= 0 || !memchr(path, '\0', size)) return false;
  for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';) path[--length] = '\0';
  char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  if (strlen(name) > NAME_MAX) return false;
  strcpy(place->name, name);
  strcpy(name, slash ? "" : ".");

  int base = AT_FDCWD;
  if (path[0] != '/') {
    snprintf(base_path, sizeof base_path, folder_fd == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", pid, folder_fd);
    if ((base = open(base_path, O_PATH | O_CLOEXEC)) < 0) return false;
  }
  /* A path through /proc/self would name this process, not the caller. */
  struct open_options options = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = OPEN_NO_MAGIC_LINKS};
  place->parent_fd = syscall(NR_OPENAT2, base, path, &options, sizeof options);
  if (base != AT_FDCWD) close(base);
  return place->parent_fd >= 0;
}

static bool is_folder(const struct place *place) {
  struct stat status;
  return fstatat(place->parent_fd, place->name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

/* False unless the call moves a folder. */
static bool read_move(struct move *move, const struct seccomp_notif *call) {
  const __u64 *arguments = call->data.args;
  bool has_folders = call->data.nr == SYS_renameat || call->data.nr == SYS_renameat2;
  move->flags = call->data.nr == SYS_renameat2 ? arguments[4] : 0;
  bool swaps = move->flags & RENAME_EXCHANGE;
  if (!locate(&move->from, call->pid, has_folders ? (int)arguments[0] : AT_FDCWD, arguments[has_folders ? 1 : 0])) {
    return false;
  }
  if (!swaps && !is_folder(&move->from)) return false;
  return locate(&move->to, call->pid, has_folders ? (int)arguments[2] : AT_FDCWD, arguments[has_folders ? 3 : 1]);
}

/* Between two mounts the kernel says EXDEV before it looks at the names. Within one, it refuses "." with EBUSY. */
static bool crosses_mounts(const struct move *move) {
  return syscall(SYS_renameat2, move->from.parent_fd, ".", move->to.parent_fd, ".", 0) < 0 && errno == EXDEV;
}

/* Returns 0 or an error number. */
static int try_move(const struct move *move) {
  const struct place *from = &move->from, *to = &move->to;
  return syscall(SYS_renameat2, from->parent_fd, from->name, to->parent_fd, to->name, move->flags) < 0 ? errno : 0;
}

static int make_move(const struct move *move) {
  int error = try_move(move);
  if (error != EXDEV || crosses_mounts(move)) return error;
  const struct place *places[] = {&move->from, &move->to};
  for (size_t i = 0; i < (move->flags & RENAME_EXCHANGE ? 2 : 1); i++) {
    if (is_folder(places[i]) && copy_up_folder(places[i]->parent_fd, places[i]->name) < 0) return errno;
  }
  return try_move(move);
}

static void release(struct move *move) {
  if (move->from.parent_fd >= 0) close(move->from.parent_fd);
  if (move->to.parent_fd >= 0) close(move->to.parent_fd);
  free(move);
}

static void *move_folder(void *argument) {
  struct move *move = argument;
  pthread_mutex_lock(&moving);
  answer(move->id, make_move(move), 0);
  pthread_mutex_unlock(&moving);
  release(move);
  return NULL;
}

static bool start_thread(void *(*run)(void *), void *argument) {
  pthread_t thread;
  if ((errno = pthread_create(&thread, NULL, run, argument))) return false;
  pthread_detach(thread);
  return true;
}

/* A signal can interrupt a caller only until its call is received, so this thread does nothing that takes long. */
static void *receive_calls(void *unused) {
  while (sem_wait(&listener_known) < 0) continue;
  for (;;) {
    struct seccomp_notif call = {0};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
      if (errno == EINTR || errno == ENOENT) continue;
      fail("receive a rename");
    }
    struct move *move = malloc(sizeof *move);
    if (!move) fail("hold a rename");
    *move = (struct move){.id = call.id, .from.parent_fd = -1, .to.parent_fd = -1};
    if (read_move(move, &call) && start_thread(move_folder, move)) continue;
    leave_to_kernel(call.id);
    release(move);
  }
  return unused;
}

void start_rename_server(void) {
  MUST(sem_init(&listener_known, 0, 0), "create a semaphore");
  if (!start_thread(receive_calls, NULL)) fail("start the rename server");
}

void serve_renames(int listener_fd) {
  listener = listener_fd;
  /* A matter of speed only, which kernels before 6.6 refuse. */
  ioctl(listener, LISTENER_SET_FLAGS, (unsigned long)LISTENER_WAKE_ON_SAME_CPU);
  sem_post(&listener_known);
}

void finish_renames(void) {
  abandon_copy_up();
  pthread_mutex_lock(&moving);
}
