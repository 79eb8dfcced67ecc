/*
 * When the worker is root, a command has no capabilities, but on the host it is still the owner of root's files.
 * An ID-mapped mount gives those files to nobody, so that only their bits for "others" count.
 */
#include "launcher.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static int stranger_namespace_fd = -1;

static bool map_root_to_nobody(pid_t pid, const char *map) {
  static const char line[] = "0 65534 1";
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/%s", pid, map);
  int fd = open(path, O_WRONLY | O_CLOEXEC);
  if (fd < 0) return false;
  bool written = write(fd, line, strlen(line)) > 0;
  close(fd);
  return written;
}

static int create_stranger_namespace(void) {
  pid_t pid = fork_into(CLONE_NEWUSER);
  if (pid < 0) return -1;
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) pause();
  }
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/ns/user", pid);
  bool mapped = map_root_to_nobody(pid, "uid_map") && map_root_to_nobody(pid, "gid_map");
  int fd = mapped ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  kill(pid, SIGKILL);
  waitpid(pid, NULL, 0);
  return fd;
}

static int open_view(const char *folder) {
  int tree = syscall(NR_OPEN_TREE, AT_FDCWD, folder, TREE_CLONE | TREE_RECURSIVE | O_CLOEXEC);
  if (tree < 0) return -1;
  /* Private, or what a sandbox mounts on this tree would show up on the host. */
  struct mount_attributes attributes = {.set = ATTR_IDMAP | ATTR_READ_ONLY | ATTR_NO_SUID | ATTR_NO_DEVICES,
                                        .propagation = MS_PRIVATE,
                                        .user_namespace_fd = stranger_namespace_fd};
  if (syscall(NR_MOUNT_SETATTR, tree, "", AT_EMPTY_PATH | TREE_RECURSIVE, &attributes, sizeof attributes) == 0) {
    return tree;
  }
  close(tree);
  return -1;
}

void choose_views(struct views *views, char **folders) {
  views->count = 0;
  if (geteuid() != 0 || (stranger_namespace_fd = create_stranger_namespace()) < 0) return;
  for (; *folders && views->count < MAX_VIEWS; folders++) {
    int tree = open_view(*folders);
    if (tree < 0) continue;
    close(tree);
    views->paths[views->count++] = *folders;
  }
}

bool open_views(struct views *views) {
  for (size_t i = 0; i < views->count; i++) {
    views->trees[i] = open_view(views->paths[i]);
    if (views->trees[i] >= 0) continue;
    while (i-- > 0) close(views->trees[i]);
    return false;
  }
  return true;
}
