#include "launcher.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stddef.h>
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
#define REFUSE_FLAGS(call, flags) \
  JUMP(BPF_JEQ, call, 0, 4), LOAD(args[0]), JUMP(BPF_JSET, flags, 0, 1), RETURN(ERROR(EPERM)), RETURN(SECCOMP_RET_ALLOW)

/* clang-format off */
static struct sock_filter FILTER[] = {
    LOAD(arch),
    JUMP(BPF_JEQ, NATIVE_ARCHITECTURE, 1, 0),
    RETURN(SECCOMP_RET_KILL_PROCESS),
    LOAD(nr),
    JUMP(BPF_JGE, FIRST_X32_CALL, 0, 1),
    RETURN(ERROR(ENOSYS)),

#ifdef SYS_rename
    WHEN(SYS_rename, SECCOMP_RET_USER_NOTIF),
#endif
    WHEN(SYS_renameat, SECCOMP_RET_USER_NOTIF),
    WHEN(SYS_renameat2, SECCOMP_RET_USER_NOTIF),

    /* Namespaces and mounts. */
    REFUSE_FLAGS(SYS_clone, NAMESPACES),
    REFUSE_FLAGS(SYS_unshare, NAMESPACES | NEW_TIME_NAMESPACE),
    PRETEND_ABSENT(NR_CLONE3),
    REFUSE(SYS_setns), REFUSE(SYS_chroot), REFUSE(SYS_pivot_root), REFUSE(SYS_mount), REFUSE(SYS_umount2),
    REFUSE(NR_OPEN_TREE), REFUSE(NR_OPEN_TREE_ATTR), REFUSE(NR_MOVE_MOUNT), REFUSE(NR_MOUNT_SETATTR),
    REFUSE(NR_FSOPEN), REFUSE(NR_FSCONFIG), REFUSE(NR_FSMOUNT), REFUSE(NR_FSPICK),

    /* Parts of the kernel that no namespace divides, or that would go around this filter. */
    PRETEND_ABSENT(NR_IO_URING_SETUP), PRETEND_ABSENT(NR_IO_URING_ENTER), PRETEND_ABSENT(NR_IO_URING_REGISTER),
    REFUSE(SYS_keyctl), REFUSE(SYS_add_key), REFUSE(SYS_request_key),
    REFUSE(SYS_bpf), REFUSE(SYS_perf_event_open), REFUSE(SYS_userfaultfd),
    REFUSE(SYS_open_by_handle_at), REFUSE(SYS_syslog), REFUSE(SYS_quotactl),

    /* Only the families that a network namespace confines: vsock, for one, reaches the hypervisor. */
    JUMP(BPF_JEQ, SYS_socket, 1, 0),
    RETURN(SECCOMP_RET_ALLOW),
    LOAD(args[0]),
    WHEN(AF_UNIX, SECCOMP_RET_ALLOW), WHEN(AF_INET, SECCOMP_RET_ALLOW),
    WHEN(AF_INET6, SECCOMP_RET_ALLOW), WHEN(AF_NETLINK, SECCOMP_RET_ALLOW),
    RETURN(ERROR(EAFNOSUPPORT)),
};
/* clang-format on */

int filter_system_calls(void) {
  struct sock_fprog program = {COUNT(FILTER), FILTER};
  unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | FILTER_WAIT_KILLABLE;
  return MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program), "install the seccomp filter");
}
