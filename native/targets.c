/*
 * Signals, priorities and resource limits may be aimed only at the command's own processes. A PID namespace is not
 * enough: it holds the init too, whose samplers a command could starve of descriptors or time.
 */
#include "launcher.h"

#include <sys/resource.h>

struct search {
  pid_t group;
  bool is_found;
};

static void look_for_group(pid_t pid, int depth, void *context) {
  (void)depth;
  struct search *search = context;
  if (getpgid(pid) == search->group) search->is_found = true;
}

/* A command starts in a session of its own, so a group that holds one of its processes holds no others. */
static bool is_own_group(pid_t group) {
  struct search search = {group, is_descendant(group)};
  if (!search.is_found) for_each_descendant(look_for_group, &search);
  return search.is_found;
}

/* As for kill(): 0 is the caller's own, -1 is everyone, and a negative number is a group. */
static long judge(pid_t target) {
  if (target == -1 || target == INT_MIN) return -EPERM;
  if (target == 0 || (target > 0 ? is_descendant(target) : is_own_group(-target))) return LEAVE_TO_KERNEL;
  return kill(target, 0) < 0 && errno == ESRCH ? -ESRCH : -EPERM;
}

static long judge_priority(bool is_group, pid_t target) {
  return target < 0 ? -ESRCH : judge(is_group ? -target : target);
}

long handle_targets(const call_t *call) {
  switch (call->data.nr) {
    case SYS_kill:
    case SYS_tkill:
    case SYS_tgkill:
    case SYS_rt_sigqueueinfo:
    case SYS_rt_tgsigqueueinfo:
    case SYS_prlimit64:
    case SYS_sched_setaffinity:
    case SYS_sched_setattr:
    case SYS_sched_setparam:
    case SYS_sched_setscheduler:
      return judge(call->data.args[0]);
    case SYS_setpriority:
      return judge_priority((int)call->data.args[0] == PRIO_PGRP, call->data.args[1]);
    case SYS_ioprio_set:
      return judge_priority((int)call->data.args[0] == IO_PRIORITY_OF_GROUP, call->data.args[1]);
    case SYS_fcntl:
      return judge(call->data.args[2]);
    default:
      return NOT_MINE;
  }
}
