#include "launcher.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#if defined(__x86_64__)
#define NATIVE_ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#define NATIVE_ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "The sandbox supports x86_64 and aarch64 only."
#endif

#define FIRST_X32_CALL 0x40000000
#define NEW_TIME_NAMESPACE 0x80
#define NAMESPACES \
  (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ERROR(number) (SECCOMP_RET_ERRNO | (number))
#define JUMP(test, value, skip_if_true, skip_if_false) \
  BPF_JUMP(BPF_JMP | test | BPF_K, value, skip_if_true, skip_if_false)
#define WHEN(value, action) JUMP(BPF_JEQ, value, 0, 1), RETURN(action)
#define REFUSE(call) WHEN(call, ERROR(EPERM))
/* Programs take ENOSYS for an old kernel, and fall back on calls that the filter can judge. */
#define PRETEND_ABSENT(call) WHEN(call, ERROR(ENOSYS))
#define ALLOWED SECCOMP_RET_ALLOW
#define TRAPPED SECCOMP_RET_USER_NOTIF
#define TRAP(call) WHEN(call, TRAPPED)
#define MASK(bits) BPF_STMT(BPF_ALU | BPF_AND | BPF_K, bits)
#define WHEN_ANY(bits, action) JUMP(BPF_JSET, bits, 0, 1), RETURN(action)
#define UNLESS(value, action) JUMP(BPF_JEQ, value, 1, 0), RETURN(action)
/* Runs the statements if the loaded word has this value. They must end in a RETURN. */
#define CASE(value, ...) JUMP(BPF_JEQ, value, 0, COUNT(((struct sock_filter[]){__VA_ARGS__}))), __VA_ARGS__
#define REFUSE_FLAGS(call, index, flags) CASE(call, LOAD(args[index]), WHEN_ANY(flags, ERROR(EPERM)), RETURN(ALLOWED))
#define TRAP_UNLESS_SELF(call) CASE(call, LOAD(args[0]), WHEN(0, ALLOWED), RETURN(TRAPPED))
#define TRAP_PRIORITY(call, whole_user) \
  CASE(call, LOAD(args[0]), WHEN(whole_user, ERROR(EPERM)), LOAD(args[1]), WHEN(0, ALLOWED), RETURN(TRAPPED))
/* A filter cannot see a path. These are the flags with which C libraries open shared memory and terminals. */
#define TRAP_DEVICE_OPEN(call, index)                                                                           \
  CASE(call, LOAD(args[index]), WHEN(O_RDONLY | O_NOFOLLOW | O_CLOEXEC, TRAPPED), JUMP(BPF_JSET, O_RDWR, 1, 0), \
       RETURN(ALLOWED), WHEN_ANY(O_EXCL | O_NOFOLLOW | O_NOCTTY, TRAPPED), RETURN(ALLOWED))

#define SOCKET_TYPE_BITS 0xf
#define IOCTL_GROUP_BITS 0xff00
#define IOCTL_CLONE_FILE _IOW(0x94, 9, int)
#define IOCTL_GET_FILE_FLAGS _IOR('f', 1, long)
#define IOCTL_SET_OWNER 0x8901

/* clang-format off */
static const struct sock_filter ALWAYS[] = {
    LOAD(arch),
    JUMP(BPF_JEQ, NATIVE_ARCHITECTURE, 1, 0),
    RETURN(SECCOMP_RET_KILL_PROCESS),
    LOAD(nr),
    JUMP(BPF_JGE, FIRST_X32_CALL, 0, 1),
    RETURN(ERROR(ENOSYS)),

    /* Namespaces and mounts. */
    REFUSE_FLAGS(SYS_clone, 0, NAMESPACES),
    REFUSE_FLAGS(SYS_unshare, 0, NAMESPACES | NEW_TIME_NAMESPACE),
    PRETEND_ABSENT(NR_CLONE3),
    REFUSE(SYS_setns), REFUSE(SYS_chroot), REFUSE(SYS_pivot_root), REFUSE(SYS_mount), REFUSE(SYS_umount2),
    REFUSE(NR_OPEN_TREE), REFUSE(NR_OPEN_TREE_ATTR), REFUSE(NR_MOVE_MOUNT), REFUSE(NR_MOUNT_SETATTR),
    REFUSE(NR_FSOPEN), REFUSE(NR_FSCONFIG), REFUSE(NR_FSMOUNT), REFUSE(NR_FSPICK),

    /* Parts of the kernel that no namespace divides, or that would go around this filter. */
    PRETEND_ABSENT(NR_IO_URING_SETUP), PRETEND_ABSENT(NR_IO_URING_ENTER), PRETEND_ABSENT(NR_IO_URING_REGISTER),
    REFUSE(SYS_keyctl), REFUSE(SYS_add_key), REFUSE(SYS_request_key),
    REFUSE(SYS_bpf), REFUSE(SYS_perf_event_open), REFUSE(SYS_userfaultfd),
    REFUSE(SYS_open_by_handle_at), REFUSE(SYS_syslog), REFUSE(SYS_quotactl),

    /* targets.c */
    TRAP_UNLESS_SELF(SYS_prlimit64), TRAP_UNLESS_SELF(SYS_sched_setaffinity), TRAP_UNLESS_SELF(SYS_sched_setattr),
    TRAP_UNLESS_SELF(SYS_sched_setparam), TRAP_UNLESS_SELF(SYS_sched_setscheduler),
    TRAP_PRIORITY(SYS_setpriority, PRIO_USER), TRAP_PRIORITY(SYS_ioprio_set, IO_PRIORITY_OF_USER),
};

static const struct sock_filter WITH_NAMESPACES[] = {
#ifdef SYS_rename
    TRAP(SYS_rename),
#endif
    TRAP(SYS_renameat), TRAP(SYS_renameat2),

    /* Only the families that a network namespace confines: vsock, for one, reaches the hypervisor. */
    CASE(SYS_socket, LOAD(args[0]),
         WHEN(AF_UNIX, ALLOWED), WHEN(AF_INET, ALLOWED), WHEN(AF_INET6, ALLOWED), WHEN(AF_NETLINK, ALLOWED),
         RETURN(ERROR(EAFNOSUPPORT))),
    RETURN(ALLOWED),
};

/* Newer kernels have Landlock keep signals inside. */
static const struct sock_filter WITHOUT_SCOPES[] = {
    TRAP(SYS_kill), TRAP(SYS_tkill), TRAP(SYS_tgkill), TRAP(SYS_rt_sigqueueinfo), TRAP(SYS_rt_tgsigqueueinfo),
    PRETEND_ABSENT(NR_PIDFD_SEND_SIGNAL),
};

static const struct sock_filter WITHOUT_NAMESPACES[] = {
    /* Nothing hides the host from a call that is newer than this list. */
    JUMP(BPF_JGE, NR_SETXATTRAT, 0, 1),
    RETURN(ERROR(ENOSYS)),
    /* A listener of the command's own would answer in place of an init that has died. */
    REFUSE_FLAGS(SYS_seccomp, 1, SECCOMP_FILTER_FLAG_NEW_LISTENER),

    /* sockets.c. A datagram, or data sent with Fast Open, names its own destination. */
    TRAP(SYS_socket), TRAP(SYS_bind), TRAP(SYS_listen), TRAP(SYS_connect),
    CASE(SYS_socketpair, LOAD(args[0]), UNLESS(AF_UNIX, ERROR(EAFNOSUPPORT)), LOAD(args[1]), MASK(SOCKET_TYPE_BITS),
         WHEN(SOCK_STREAM, ALLOWED), WHEN(SOCK_SEQPACKET, ALLOWED), RETURN(ERROR(EPROTONOSUPPORT))),
    REFUSE_FLAGS(SYS_sendto, 3, MSG_FASTOPEN), REFUSE_FLAGS(SYS_sendmsg, 2, MSG_FASTOPEN),
    REFUSE_FLAGS(SYS_sendmmsg, 3, MSG_FASTOPEN),
    CASE(SYS_setsockopt, LOAD(args[1]), WHEN(SOL_SOCKET, ALLOWED),
         CASE(IPPROTO_TCP, LOAD(args[2]), WHEN(TCP_FASTOPEN_CONNECT, ERROR(ENOPROTOOPT)), RETURN(ALLOWED)),
         /* handshakes.c relies on these two. */
         LOAD(args[2]), REFUSE(IP_MINTTL), REFUSE(IPV6_MINHOPCOUNT),
         /* The kernel would announce a group's address on the host's network. */
         WHEN(IP_ADD_MEMBERSHIP, ERROR(ENODEV)), WHEN(IP_ADD_SOURCE_MEMBERSHIP, ERROR(ENODEV)),
         WHEN(IPV6_JOIN_GROUP, ERROR(ENODEV)), WHEN(MCAST_JOIN_GROUP, ERROR(ENODEV)),
         WHEN(MCAST_JOIN_SOURCE_GROUP, ERROR(ENODEV)), RETURN(ALLOWED)),

    /* metadata.c */
#ifdef SYS_chmod
    TRAP(SYS_chmod), TRAP(SYS_chown), TRAP(SYS_lchown), TRAP(SYS_utime), TRAP(SYS_utimes), TRAP(SYS_futimesat),
#endif
    TRAP(SYS_fchmod), TRAP(SYS_fchmodat), PRETEND_ABSENT(NR_FCHMODAT2), TRAP(SYS_fchown), TRAP(SYS_fchownat),
    TRAP(SYS_utimensat), TRAP(SYS_setxattr), TRAP(SYS_lsetxattr), TRAP(SYS_fsetxattr),
    TRAP(SYS_removexattr), TRAP(SYS_lremovexattr), TRAP(SYS_fremovexattr),

    /* targets.c */
    CASE(SYS_fcntl, LOAD(args[1]), TRAP(F_SETOWN), REFUSE(F_SETOWN_EX), REFUSE(F_SETLEASE), RETURN(ALLOWED)),

    /* devices.c */
#ifdef SYS_open
    TRAP_DEVICE_OPEN(SYS_open, 1), TRAP(SYS_link), TRAP(SYS_unlink),
#else
    TRAP(SYS_linkat), CASE(SYS_unlinkat, LOAD(args[0]), WHEN((uint32_t)AT_FDCWD, TRAPPED), RETURN(ALLOWED)),
#endif
    TRAP_DEVICE_OPEN(SYS_openat, 2),

    /* File systems have many requests that change a file which is open for reading, so only known ones pass. */
    CASE(SYS_ioctl, LOAD(args[1]), TRAP(TIOCGPTPEER),
         REFUSE(TIOCSTI), REFUSE(TIOCLINUX), REFUSE(IOCTL_SET_OWNER), REFUSE(SIOCSPGRP),
         WHEN(IOCTL_CLONE_FILE, ALLOWED), WHEN(IOCTL_GET_FILE_FLAGS, ALLOWED), MASK(IOCTL_GROUP_BITS),
         WHEN(TCGETS & IOCTL_GROUP_BITS, ALLOWED), WHEN(SIOCGIFCONF & IOCTL_GROUP_BITS, ALLOWED),
         RETURN(ERROR(ENOTTY))),

    /* Objects that the whole host shares by number or name. */
    PRETEND_ABSENT(SYS_shmget), PRETEND_ABSENT(SYS_shmat), PRETEND_ABSENT(SYS_shmctl),
    PRETEND_ABSENT(SYS_semget), PRETEND_ABSENT(SYS_semop), PRETEND_ABSENT(SYS_semtimedop), PRETEND_ABSENT(SYS_semctl),
    PRETEND_ABSENT(SYS_msgget), PRETEND_ABSENT(SYS_msgsnd), PRETEND_ABSENT(SYS_msgrcv), PRETEND_ABSENT(SYS_msgctl),
    PRETEND_ABSENT(SYS_mq_open), PRETEND_ABSENT(SYS_mq_unlink), REFUSE(SYS_fanotify_init),
    RETURN(ALLOWED),
};
/* clang-format on */

static void append(struct sock_fprog *program, const struct sock_filter *part, size_t count) {
  memcpy(program->filter + program->len, part, count * sizeof *part);
  program->len += count;
}

int filter_system_calls(void) {
  struct sock_filter filter[COUNT(ALWAYS) + COUNT(WITH_NAMESPACES) + COUNT(WITHOUT_SCOPES) + COUNT(WITHOUT_NAMESPACES)];
  struct sock_fprog program = {0, filter};
  append(&program, ALWAYS, COUNT(ALWAYS));
  if (sandbox.has_namespaces) {
    append(&program, WITH_NAMESPACES, COUNT(WITH_NAMESPACES));
  } else {
    if (landlock_abi() < FIRST_ABI_WITH_SCOPES) append(&program, WITHOUT_SCOPES, COUNT(WITHOUT_SCOPES));
    append(&program, WITHOUT_NAMESPACES, COUNT(WITHOUT_NAMESPACES));
  }
  unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | FILTER_WAIT_KILLABLE;
  return MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program), "install the seccomp filter");
}
