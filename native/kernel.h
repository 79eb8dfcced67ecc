/* The parts of the kernel's interface that are newer than the headers of some supported systems. */
#pragma once

/* System calls from 424 on have one number on every architecture. */
enum {
  NR_PIDFD_SEND_SIGNAL = 424,
  NR_IO_URING_SETUP = 425,
  NR_IO_URING_ENTER = 426,
  NR_IO_URING_REGISTER = 427,
  NR_OPEN_TREE = 428,
  NR_MOVE_MOUNT = 429,
  NR_FSOPEN = 430,
  NR_FSCONFIG = 431,
  NR_FSMOUNT = 432,
  NR_FSPICK = 433,
  NR_PIDFD_OPEN = 434,
  NR_CLONE3 = 435,
  NR_CLOSE_RANGE = 436,
  NR_OPENAT2 = 437,
  NR_MOUNT_SETATTR = 442,
  NR_LANDLOCK_CREATE_RULESET = 444,
  NR_LANDLOCK_ADD_RULE = 445,
  NR_LANDLOCK_RESTRICT_SELF = 446,
  NR_FCHMODAT2 = 452,
  NR_SETXATTRAT = 463,
  NR_OPEN_TREE_ATTR = 467,
};

enum {
  TREE_CLONE = 1,
  TREE_RECURSIVE = 0x8000,
  MOVE_FROM_FD = 0x04,
  MOVE_TO_FD = 0x40,
  CONFIG_SET_STRING = 1,
  CONFIG_CREATE = 6,
  ATTR_READ_ONLY = 0x1,
  ATTR_NO_SUID = 0x2,
  ATTR_NO_DEVICES = 0x4,
  ATTR_IDMAP = 0x100000,
};

struct mount_attributes {
  uint64_t set, clear, propagation, user_namespace_fd;
};

enum { OPEN_NO_MAGIC_LINKS = 0x02, OPEN_NO_LINKS = 0x04, OPEN_BENEATH = 0x08 };

struct open_options {
  uint64_t flags, mode, resolve;
};

enum {
  LANDLOCK_QUERY_ABI = 1,
  LANDLOCK_RULE_BENEATH = 1,
  ACCESS_EXECUTE = 1 << 0,
  ACCESS_WRITE_FILE = 1 << 1,
  ACCESS_READ_FILE = 1 << 2,
  ACCESS_READ_FOLDER = 1 << 3,
  ACCESS_MAKE_CHARACTER_DEVICE = 1 << 6,
  ACCESS_MAKE_SOCKET = 1 << 9,
  ACCESS_MAKE_BLOCK_DEVICE = 1 << 11,
  ACCESS_REFER = 1 << 13,
  ACCESS_ALL_OF_ABI_2 = (1 << 14) - 1,
  ACCESS_TRUNCATE = 1 << 14,
  ACCESS_DEVICE_IOCTL = 1 << 15,
  ACCESS_CONNECT_UNIX = 1 << 16,
  NETWORK_BIND_TCP = 1 << 0,
  NETWORK_CONNECT_TCP = 1 << 1,
  SCOPE_ABSTRACT_SOCKETS = 1 << 0,
  SCOPE_SIGNALS = 1 << 1,
  FIRST_ABI_WITH_SCOPES = 6,
};

struct landlock_ruleset {
  uint64_t file_rights, network_rights, scopes;
};

struct __attribute__((packed)) landlock_rule {
  uint64_t access;
  int32_t folder_fd;
};

/* musl has no names for these. */
#ifndef RENAME_NOREPLACE
enum { RENAME_NOREPLACE = 1, RENAME_EXCHANGE = 2 };
#endif

enum { IO_PRIORITY_OF_GROUP = 2, IO_PRIORITY_OF_USER = 3 };

enum { FILTER_WAIT_KILLABLE = 1 << 5, LISTENER_WAKE_ON_SAME_CPU = 1 };
#define LISTENER_SET_FLAGS _IOW('!', 4, uint64_t)

struct added_descriptor {
  uint64_t id;
  uint32_t flags, source_fd, new_fd, new_flags;
};

enum { ADD_IN_PLACE = 1 << 0, ADD_AND_ANSWER = 1 << 1 };
#define LISTENER_ADD_DESCRIPTOR _IOW('!', 3, struct added_descriptor)
