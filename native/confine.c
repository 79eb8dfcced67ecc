/* Landlock and capabilities. The mounts decide what exists; Landlock says once more what may be written. */
#include "launcher.h"

#include <linux/capability.h>
#include <sys/prctl.h>

/* ABI 1 refuses every rename between two folders. */
#define OLDEST_ABI 2

int landlock_abi(void) {
  int abi = MUST(syscall(NR_LANDLOCK_CREATE_RULESET, NULL, 0, LANDLOCK_QUERY_ABI), "use Landlock");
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

int create_ruleset(void) {
  uint64_t rights = handled_rights();
  return MUST(syscall(NR_LANDLOCK_CREATE_RULESET, &rights, sizeof rights, 0), "create a Landlock ruleset");
}

static void allow(int ruleset_fd, int folder_fd, uint64_t rights) {
  struct landlock_rule rule = {rights, folder_fd};
  MUST(syscall(NR_LANDLOCK_ADD_RULE, ruleset_fd, LANDLOCK_RULE_BENEATH, &rule, 0), "add a Landlock rule");
}

void allow_reading(int ruleset_fd, int folder_fd) {
  allow(ruleset_fd, folder_fd, ACCESS_EXECUTE | ACCESS_READ_FILE | ACCESS_READ_FOLDER);
}

void allow_writing(int ruleset_fd, int folder_fd) {
  allow(ruleset_fd, folder_fd, handled_rights() & ~(ACCESS_MAKE_CHARACTER_DEVICE | ACCESS_MAKE_BLOCK_DEVICE));
}

void forbid_new_privileges(void) {
  MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "set no_new_privs");
  for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++) {
    MUST(prctl(PR_CAPBSET_DROP, capability), "empty the capability bounding set");
  }
}

void drop_privileges(int ruleset_fd) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
  MUST(syscall(SYS_capset, &header, none), "drop capabilities");
  MUST(syscall(NR_LANDLOCK_RESTRICT_SELF, ruleset_fd, 0), "enforce the Landlock ruleset");
  close(ruleset_fd);
  /* The command has the same user. This keeps it from tracing its init or taking its descriptors. */
  MUST(prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
}
