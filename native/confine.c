/* Landlock and capabilities. Where there are mounts, they decide what exists and Landlock is a second fence. */
#include "launcher.h"

#include <linux/capability.h>
#include <sys/prctl.h>

/* ABI 1 refuses every rename between two folders. */
#define OLDEST_ABI 2
/* The first with rules for TCP. */
#define OLDEST_ABI_WITHOUT_NAMESPACES 4

#define FILE_RIGHTS (ACCESS_EXECUTE | ACCESS_WRITE_FILE | ACCESS_READ_FILE | ACCESS_TRUNCATE | ACCESS_DEVICE_IOCTL)
/* An init creates sockets for its command. Any ruleset forbids moves between folders unless it allows them. */
#define INIT_RIGHTS (ACCESS_MAKE_SOCKET | ACCESS_REFER)

int landlock_abi_cap;

int landlock_abi(void) {
  static int abi;
  if (abi) return abi;
  abi = MUST(syscall(NR_LANDLOCK_CREATE_RULESET, NULL, 0, LANDLOCK_QUERY_ABI), "use Landlock");
  if (abi > landlock_abi_cap) abi = landlock_abi_cap;
  errno = EOPNOTSUPP;
  if (abi < OLDEST_ABI) fail("use Landlock at ABI %d", abi);
  return abi;
}

/* A right that the ruleset does not handle stays allowed everywhere. */
static uint64_t handled_rights(void) {
  int abi = landlock_abi();
  return ACCESS_ALL_OF_ABI_2 | (abi >= 3 ? ACCESS_TRUNCATE : 0) | (abi >= 5 ? ACCESS_DEVICE_IOCTL : 0) |
         (abi >= 9 ? ACCESS_CONNECT_UNIX : 0);
}

static int create(struct landlock_ruleset handled) {
  return MUST(syscall(NR_LANDLOCK_CREATE_RULESET, &handled, sizeof handled, 0), "create a Landlock ruleset");
}

static uint64_t scopes(uint64_t wanted) { return landlock_abi() >= FIRST_ABI_WITH_SCOPES ? wanted : 0; }

int create_ruleset(void) {
  if (sandbox.has_namespaces) return create((struct landlock_ruleset){.file_rights = handled_rights()});
  int abi = landlock_abi();
  errno = EOPNOTSUPP;
  if (abi < OLDEST_ABI_WITHOUT_NAMESPACES) fail("do without namespaces with Landlock at ABI %d", abi);
  return create((struct landlock_ruleset){handled_rights(), NETWORK_BIND_TCP | NETWORK_CONNECT_TCP,
                                          scopes(SCOPE_ABSTRACT_SOCKETS | SCOPE_SIGNALS)});
}

int create_init_ruleset(void) { return create((struct landlock_ruleset){INIT_RIGHTS, 0, scopes(SCOPE_SIGNALS)}); }

static void allow(int ruleset_fd, int fd, uint64_t rights) {
  struct stat status;
  MUST(fstat(fd, &status), "look at a granted path");
  struct landlock_rule rule = {S_ISDIR(status.st_mode) ? rights : rights & FILE_RIGHTS, fd};
  if (rule.access == 0) return;
  MUST(syscall(NR_LANDLOCK_ADD_RULE, ruleset_fd, LANDLOCK_RULE_BENEATH, &rule, 0), "add a Landlock rule");
}

void allow_listing(int fd) { allow(sandbox.ruleset_fd, fd, ACCESS_READ_FOLDER); }

void allow_reading(int fd) { allow(sandbox.ruleset_fd, fd, ACCESS_EXECUTE | ACCESS_READ_FILE | ACCESS_READ_FOLDER); }

void allow_writing(int fd) {
  allow(sandbox.ruleset_fd, fd, handled_rights() & ~(ACCESS_MAKE_CHARACTER_DEVICE | ACCESS_MAKE_BLOCK_DEVICE));
  if (!sandbox.has_namespaces) allow(sandbox.init_ruleset_fd, fd, INIT_RIGHTS);
}

void forbid_new_privileges(void) {
  MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
    if (prctl(PR_CAPBSET_DROP, capability) == 0) continue;
    /* An ordinary user may not, and no_new_privs alone already keeps every capability from coming back. */
    if (errno == EPERM) return;
    fail("empty the capability bounding set");
  }
}

void enforce_ruleset(int ruleset_fd) {
  MUST(syscall(NR_LANDLOCK_RESTRICT_SELF, ruleset_fd, 0), "enforce the Landlock ruleset");
  close(ruleset_fd);
}

void drop_privileges(int ruleset_fd) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
  MUST(syscall(SYS_capset, &header, none), "drop capabilities");
  enforce_ruleset(ruleset_fd);
  /* The command has the same user. This keeps it from tracing its init or taking its descriptors. */
  MUST(prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
}
