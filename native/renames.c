/*
 * An unprivileged overlay answers EXDEV when a folder from a lower layer is renamed. Seccomp therefore sends every
 * rename here first. That of a file goes on in the kernel. That of a folder is made here, after a copy-up if need be.
 *
 * Nothing here guards anything: these threads have the command's own rights, so a caller that changes its arguments
 * behind our back gains nothing.
 */
#include "launcher.h"

#include <pthread.h>

struct place {
  int parent_fd;
  char name[NAME_MAX + 1];
};

struct move {
  uint64_t id;
  struct place from, to;
  unsigned flags;
};

static pthread_mutex_t moving = PTHREAD_MUTEX_INITIALIZER;

/* Finds a path argument of the caller: the folder that holds it, and its last part. */
static bool locate(struct place *place, const call_t *call, int folder_fd, uint64_t address) {
  char path[PATH_MAX];
  if (!read_string(call, address, path, sizeof path)) return false;
  for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';) path[--length] = '\0';
  char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  if (strlen(name) > NAME_MAX) return false;
  strcpy(place->name, name);
  strcpy(name, slash ? "" : ".");
  place->parent_fd = open_as_caller(call, folder_fd, path, O_DIRECTORY);
  return place->parent_fd >= 0;
}

static bool is_folder(const struct place *place) {
  struct stat status;
  return fstatat(place->parent_fd, place->name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

/* False unless the call moves a folder. */
static bool read_move(struct move *move, const call_t *call) {
  const __u64 *arguments = call->data.args;
  bool has_folders = call->data.nr == SYS_renameat || call->data.nr == SYS_renameat2;
  move->flags = call->data.nr == SYS_renameat2 ? arguments[4] : 0;
  bool swaps = move->flags & RENAME_EXCHANGE;
  if (!locate(&move->from, call, has_folders ? (int)arguments[0] : AT_FDCWD, arguments[has_folders ? 1 : 0])) {
    return false;
  }
  if (!swaps && !is_folder(&move->from)) return false;
  return locate(&move->to, call, has_folders ? (int)arguments[2] : AT_FDCWD, arguments[has_folders ? 3 : 1]);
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
  answer(move->id, -make_move(move));
  pthread_mutex_unlock(&moving);
  release(move);
  return NULL;
}

long handle_renames(const call_t *call) {
  struct move *move = malloc(sizeof *move);
  if (!move) fail("hold a rename");
  *move = (struct move){.id = call->id, .from.parent_fd = -1, .to.parent_fd = -1};
  if (read_move(move, call) && start_thread(move_folder, move)) return ANSWERED_ELSEWHERE;
  release(move);
  return LEAVE_TO_KERNEL;
}

void finish_renames(void) {
  abandon_copy_up();
  pthread_mutex_lock(&moving);
}
