/* Builds the rules of a sandbox without namespaces from a plan: a list of steps, each a word and its arguments. */
#include "launcher.h"

static const char *alias;

int open_granted(int folder_fd, const char *path) {
  struct open_options options = {.flags = O_PATH | O_CLOEXEC, .resolve = OPEN_NO_LINKS | OPEN_BENEATH};
  int fd = syscall(NR_OPENAT2, folder_fd, path, &options, sizeof options);
  if (fd < 0 && errno == ELOOP) fail("allow writing to %s, which leads through a link (name its target instead)", path);
  return MUST(fd, "allow writing to %s", path);
}

void note_writable(const char *folder, const char *path) {
  char *whole;
  MUST(asprintf(&whole, strcmp(path, ".") == 0 ? "%s" : "%s/%s", folder, path), "remember a writable path");
  sandbox.writable = realloc(sandbox.writable, (sandbox.writable_count + 1) * sizeof whole);
  if (!sandbox.writable) fail("remember a writable path");
  sandbox.writable[sandbox.writable_count++] = whole;
}

/* The answer cannot go stale: Landlock lets no command move or link a file into the writable paths, or out of them. */
bool is_writable(int fd) {
  char link[32], path[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
  if (readlink(link, path, sizeof path - 1) < 0) return false;
  for (size_t i = 0; i < sandbox.writable_count; i++) {
    size_t length = strlen(sandbox.writable[i]);
    if (strncmp(path, sandbox.writable[i], length) == 0 && (path[length] == '/' || path[length] == '\0')) return true;
  }
  return false;
}

/* Passes over a path that has gone, or that no command could reach either. A rule on a link grants nothing. */
static void allow_path(void (*allow)(int), const char *path) {
  int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
  if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES)) return;
  allow(MUST(fd, "open %s", path));
  close(fd);
}

/* The folder's path is free of links. */
static void grant(const char *folder, const char *path) {
  int folder_fd = MUST(open(folder, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), "open the folder %s", folder);
  int fd = open_granted(folder_fd, path);
  allow_writing(fd);
  note_writable(folder, path);
  close(fd);
  close(folder_fd);
}

static void end_and_remove_alias(void) {
  end_descendants();
  unlink(alias);
}

static void take_step(struct block *plan) {
  const char *name = next_word(plan), *path = next_word(plan);
  if (strcmp(name, "read") == 0) {
    allow_path(allow_reading, path);
  } else if (strcmp(name, "list") == 0) {
    allow_path(allow_listing, path);
  } else if (strcmp(name, "device") == 0) {
    allow_path(allow_writing, path);
  } else if (strcmp(name, "grant") == 0) {
    grant(path, next_word(plan));
  } else if (strcmp(name, "memory") == 0) {
    MUST(mkdir(path, 0700), "create %s", path);
    grant(sandbox.shared_memory = path, ".");
  } else if (strcmp(name, "alias") == 0) {
    /* A link that lasts as long as the sandbox. */
    MUST(symlink(next_word(plan), path), "create the link %s", path);
    alias = path;
    before_leaving = end_and_remove_alias;
  } else {
    errno = EPROTO;
    fail("take the step %s", name);
  }
}

void adopt_rules(struct block *plan) {
  const char *working_directory = next_word(plan);
  sandbox.ruleset_fd = create_ruleset();
  sandbox.init_ruleset_fd = create_init_ruleset();
  while (plan->next < plan->end) take_step(plan);
  MUST(chdir(working_directory), "enter %s", working_directory);
}
