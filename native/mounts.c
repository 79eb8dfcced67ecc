/*
 * Builds a sandbox's root folder from a plan: a list of steps, each a word from STEPS below and its arguments.
 * No target is looked up through a symbolic link, because earlier commands wrote some of the folders on the way.
 */
#include "launcher.h"

#include <sys/mount.h>

#define HARMLESS (ATTR_NO_SUID | ATTR_NO_DEVICES)

struct builder {
  struct block *plan;
  const struct views *views;
  int root_fd, overlay_fd;
  /* Mounts that turn read-only at the end, once they have their mount points. */
  int *scaffolds;
  size_t scaffold_count;
};

static void restrict_mount(int mount_fd, uint64_t restrictions, unsigned flags) {
  struct mount_attributes attributes = {.set = restrictions};
  MUST(syscall(NR_MOUNT_SETATTR, mount_fd, "", AT_EMPTY_PATH | flags, &attributes, sizeof attributes),
       "restrict a mount");
}

/* Options are names and values in turn, ended by NULL. */
static int new_mount(const char *type, unsigned restrictions, const char *const *options) {
  int context = MUST(syscall(NR_FSOPEN, type, 0), "create a %s mount", type);
  for (; *options; options += 2) {
    MUST(syscall(NR_FSCONFIG, context, CONFIG_SET_STRING, options[0], options[1], 0), "set up a %s mount", type);
  }
  MUST(syscall(NR_FSCONFIG, context, CONFIG_CREATE, NULL, NULL, 0), "create a %s mount", type);
  int mount_fd = MUST(syscall(NR_FSMOUNT, context, 0, restrictions), "create a %s mount", type);
  close(context);
  return mount_fd;
}

static int seal_later(struct builder *builder, int mount_fd) {
  builder->scaffolds = realloc(builder->scaffolds, (builder->scaffold_count + 1) * sizeof(int));
  if (!builder->scaffolds) fail("remember a mount");
  return builder->scaffolds[builder->scaffold_count++] = mount_fd;
}

static int new_scaffold(struct builder *builder) {
  return seal_later(builder, new_mount("tmpfs", HARMLESS, (const char *[]){"mode", "755", NULL}));
}

static int clone_tree(int folder_fd, const char *path) {
  return syscall(NR_OPEN_TREE, folder_fd, path, TREE_CLONE | TREE_RECURSIVE | AT_EMPTY_PATH | O_CLOEXEC);
}

/* Closes target_fd. */
static void attach(int mount_fd, int target_fd, const char *target) {
  MUST(syscall(NR_MOVE_MOUNT, mount_fd, "", target_fd, "", MOVE_FROM_FD | MOVE_TO_FD), "mount on %s", target);
  close(target_fd);
}

static mode_t type_of(int fd) {
  struct stat status;
  MUST(fstat(fd, &status), "look at a mount");
  return status.st_mode & S_IFMT;
}

static int open_entry(int folder_fd, const char *name) {
  return openat(folder_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

static int create_entry(int folder_fd, const char *name, mode_t type) {
  return type == S_IFDIR ? mkdirat(folder_fd, name, 0755) : mknodat(folder_fd, name, S_IFREG | 0644, 0);
}

/* Covers a read-only folder with a scaffold that shows the same entries, so that one more can be added. */
static int make_extensible(struct builder *builder, int folder_fd) {
  DIR *folder = fdopendir(MUST(openat(folder_fd, ".", O_RDONLY | O_CLOEXEC), "open a system folder"));
  if (!folder) fail("list a system folder");
  int scaffold = new_scaffold(builder);
  attach(scaffold, folder_fd, "a system folder");
  for (struct dirent *entry; (entry = readdir(folder));) {
    const char *name = entry->d_name;
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) continue;
    char link[PATH_MAX] = "";
    if (readlinkat(dirfd(folder), name, link, sizeof link - 1) > 0) {
      MUST(symlinkat(link, scaffold, name), "create the link %s", name);
      continue;
    }
    int tree = MUST(clone_tree(dirfd(folder), name), "bind %s", name);
    MUST(create_entry(scaffold, name, type_of(tree)), "create %s", name);
    attach(tree, MUST(open_entry(scaffold, name), "open %s", name), name);
    close(tree);
  }
  closedir(folder);
  return MUST(dup(scaffold), "copy a descriptor");
}

/* Opens a path of the new root. What is missing is created, the last part with the given type; with type 0, nothing is.
 */
static int open_target(struct builder *builder, const char *target, mode_t type) {
  char *path = strdupa(target), *rest;
  int fd = MUST(dup(builder->root_fd), "copy a descriptor");
  for (char *name = strtok_r(path, "/", &rest), *next; name && fd >= 0; name = next) {
    next = strtok_r(NULL, "/", &rest);
    int child = open_entry(fd, name);
    if (child < 0 && errno == ENOENT && type) {
      if (faccessat(fd, ".", W_OK, AT_EACCESS) < 0) fd = make_extensible(builder, fd);
      MUST(create_entry(fd, name, next ? S_IFDIR : type), "create %s", target);
      child = open_entry(fd, name);
    }
    close(fd);
    fd = child;
  }
  if (fd < 0 && type) fail("reach %s through real folders", target);
  return fd;
}

/* Closes mount_fd. */
static void place(struct builder *builder, int mount_fd, const char *target) {
  attach(mount_fd, open_target(builder, target, type_of(mount_fd)), target);
  close(mount_fd);
}

static void place_writable(struct builder *builder, int mount_fd, const char *target) {
  allow_writing(mount_fd);
  note_writable(target, ".");
  place(builder, mount_fd, target);
}

/* Closes target_fd. */
static void cover_file(struct builder *builder, int target_fd, const char *text, mode_t mode) {
  int file = MUST(openat(builder->root_fd, ".cover", O_WRONLY | O_CREAT | O_EXCL, mode), "create a file");
  MUST(write(file, text, strlen(text)), "write a file");
  close(file);
  int tree = MUST(clone_tree(builder->root_fd, ".cover"), "bind a file");
  restrict_mount(tree, ATTR_READ_ONLY, 0);
  attach(tree, target_fd, "a file");
  close(tree);
  MUST(unlinkat(builder->root_fd, ".cover", 0), "remove a file");
}

static int open_layer(const char *path) { return MUST(open(path, O_PATH | O_DIRECTORY), "open the layer %s", path); }

/* overlay UPPER WORK COUNT LOWER...: descriptors name the layers, so no path needs quoting or can be too long. */
static void step_overlay(struct builder *builder) {
  char options[4096], target[64];
  int upper = open_layer(next_word(builder->plan)), work = open_layer(next_word(builder->plan));
  size_t size = snprintf(options, sizeof options, "userxattr,volatile,upperdir=%d,workdir=%d,lowerdir", upper, work);
  for (int i = 0, count = next_number(builder->plan, INT_MAX); i < count; i++) {
    int lower = open_layer(next_word(builder->plan));
    size += snprintf(options + size, sizeof options - size, "%c%d", i == 0 ? '=' : ':', lower);
    errno = E2BIG;
    if (size >= sizeof options) fail("name %d layers", count);
  }
  int here = MUST(open(".", O_PATH), "open the launcher's folder");
  snprintf(target, sizeof target, "%d/overlay", here);
  MUST(chdir("/proc/self/fd"), "enter /proc/self/fd");
  MUST(mount("overlay", target, "overlay", MS_NOSUID | MS_NODEV, options), "mount the overlay");
  MUST(fchdir(here), "return to the launcher's folder");
  builder->overlay_fd = MUST(open("overlay", O_PATH | O_DIRECTORY), "open the overlay");
}

/* writable NAME TARGET: a folder of the overlay, writable. */
static void step_writable(struct builder *builder) {
  const char *name = next_word(builder->plan);
  int tree = MUST(clone_tree(builder->overlay_fd, name), "find the folder %s in the layers", name);
  place_writable(builder, tree, next_word(builder->plan));
}

/* sealed NAME TARGET: a folder of the overlay, read-only. */
static void step_sealed(struct builder *builder) {
  const char *name = next_word(builder->plan);
  int tree = MUST(clone_tree(builder->overlay_fd, name), "find the folder %s in the layers", name);
  place(builder, MUST(dup(seal_later(builder, tree)), "copy a descriptor"), next_word(builder->plan));
}

/* grant NAME PATH TARGET: a file or folder below a folder of the overlay, writable. */
static void step_grant(struct builder *builder) {
  int folder = MUST(open_entry(builder->overlay_fd, next_word(builder->plan)), "open the workspace");
  int granted = open_granted(folder, next_word(builder->plan));
  place_writable(builder, MUST(clone_tree(granted, ""), "bind a writable path"), next_word(builder->plan));
  close(granted);
  close(folder);
}

/* show SOURCE TARGET: a host file, read-only. */
static void step_show(struct builder *builder) {
  const char *source = next_word(builder->plan);
  int tree = MUST(clone_tree(AT_FDCWD, source), "bind %s", source);
  restrict_mount(tree, ATTR_READ_ONLY | HARMLESS, 0);
  place(builder, tree, next_word(builder->plan));
}

/* write SOURCE TARGET: a host folder, writable. */
static void step_write(struct builder *builder) {
  const char *source = next_word(builder->plan);
  int tree = MUST(clone_tree(AT_FDCWD, source), "bind %s", source);
  restrict_mount(tree, HARMLESS, TREE_RECURSIVE);
  place_writable(builder, tree, next_word(builder->plan));
}

/* read PATH: a host folder or file, read-only, if it still exists. */
static void step_read(struct builder *builder) {
  const char *path = next_word(builder->plan);
  for (size_t i = 0; i < builder->views->count; i++) {
    if (strcmp(builder->views->paths[i], path) != 0) continue;
    place(builder, builder->views->trees[i], path);
    return;
  }
  int tree = clone_tree(AT_FDCWD, path);
  if (tree < 0 && errno == ENOENT) return;
  restrict_mount(MUST(tree, "bind %s", path), ATTR_READ_ONLY | HARMLESS, TREE_RECURSIVE);
  place(builder, tree, path);
}

/* device PATH: a read-only mount lets a device be written, but not its mode or times. */
static void step_device(struct builder *builder) {
  const char *path = next_word(builder->plan);
  int tree = MUST(clone_tree(AT_FDCWD, path), "bind %s", path);
  restrict_mount(tree, ATTR_READ_ONLY | ATTR_NO_SUID, 0);
  place(builder, tree, path);
}

/* folder TARGET: an empty read-only folder, in which later steps may mount. */
static void step_folder(struct builder *builder) {
  const char *target = next_word(builder->plan);
  attach(new_scaffold(builder), open_target(builder, target, S_IFDIR), target);
}

/* devices TARGET: a read-only folder whose devices Landlock lets a command use. */
static void step_devices(struct builder *builder) {
  int fd = open_target(builder, next_word(builder->plan), S_IFDIR);
  allow_writing(fd);
  close(fd);
}

/* memory TARGET: an empty writable folder. */
static void step_memory(struct builder *builder) {
  place_writable(builder, new_mount("tmpfs", HARMLESS, (const char *[]){NULL}), next_word(builder->plan));
}

/* terminals TARGET */
static void step_terminals(struct builder *builder) {
  const char *options[] = {"ptmxmode", "666", "mode", "620", NULL};
  place_writable(builder, new_mount("devpts", ATTR_NO_SUID, options), next_word(builder->plan));
}

/* Returns -1 for a path that no command could reach either. */
static int open_existing(struct builder *builder, const char *target) {
  int fd = open_target(builder, target, 0);
  if (fd < 0 && errno != ENOENT && errno != ENOTDIR && errno != EACCES) fail("open %s", target);
  return fd;
}

/* hide TARGET: covers a folder with an empty one, and a file with one that cannot be read. */
static void step_hide(struct builder *builder) {
  const char *target = next_word(builder->plan);
  int fd = open_existing(builder, target);
  if (fd < 0) return;
  if (type_of(fd) == S_IFDIR) {
    attach(new_scaffold(builder), fd, target);
  } else {
    cover_file(builder, fd, "", 0);
  }
}

/* text TARGET TEXT: replaces a file, if there is one. */
static void step_text(struct builder *builder) {
  int fd = open_existing(builder, next_word(builder->plan));
  const char *text = next_word(builder->plan);
  if (fd >= 0) cover_file(builder, fd, text, 0644);
}

/* link FOLDER NAME DESTINATION */
static void step_link(struct builder *builder) {
  int folder = open_target(builder, next_word(builder->plan), S_IFDIR);
  const char *name = next_word(builder->plan);
  if (symlinkat(next_word(builder->plan), folder, name) < 0 && errno != EEXIST) fail("create the link %s", name);
  close(folder);
}

static const struct {
  const char *name;
  void (*take)(struct builder *);
} STEPS[] = {
    {"overlay", step_overlay}, {"writable", step_writable},   {"write", step_write},   {"read", step_read},
    {"device", step_device},   {"devices", step_devices},     {"folder", step_folder}, {"memory", step_memory},
    {"hide", step_hide},       {"terminals", step_terminals}, {"text", step_text},     {"link", step_link},
    {"sealed", step_sealed},   {"grant", step_grant},         {"show", step_show},
};

static void take_step(struct builder *builder) {
  const char *name = next_word(builder->plan);
  for (size_t i = 0; i < COUNT(STEPS); i++) {
    if (strcmp(STEPS[i].name, name) != 0) continue;
    STEPS[i].take(builder);
    return;
  }
  errno = EPROTO;
  fail("take the step %s", name);
}

int enter_root(struct block *plan, const struct views *views) {
  const char *working_directory = next_word(plan);
  MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make the mounts private");
  struct builder builder = {.plan = plan, .views = views, .overlay_fd = -1};
  sandbox.ruleset_fd = create_ruleset();
  builder.root_fd = new_scaffold(&builder);
  attach(builder.root_fd, MUST(open_entry(AT_FDCWD, "root"), "open the root"), "the root");
  allow_reading(builder.root_fd);
  /* The kernel lets a command's init mount its own /proc only where one is in sight. */
  place(&builder, new_mount("proc", ATTR_READ_ONLY | HARMLESS, (const char *[]){NULL}), "/proc");
  while (plan->next < plan->end) take_step(&builder);
  for (size_t i = 0; i < builder.scaffold_count; i++) restrict_mount(builder.scaffolds[i], ATTR_READ_ONLY, 0);

  MUST(fchdir(builder.root_fd), "enter the root");
  MUST(syscall(SYS_pivot_root, ".", "."), "change the root");
  MUST(umount2(".", MNT_DETACH), "let go of the host's root");
  MUST(chdir(working_directory), "enter %s", working_directory);
  return builder.overlay_fd;
}
