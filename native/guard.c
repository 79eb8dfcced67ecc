/*
 * Usage: launcher --guard [PORT PROGRAM [ARGUMENT]...]
 *
 * Becomes PROGRAM, a server that has no login, and leaves a child that makes its calls of bind() and accept(). So the
 * server needs no namespace, and a connection costs nothing once it is open. The server gets only connections that
 * its own user has made:
 *
 *   to PORT         all of them
 *   to any other    the server's own, and those from 127.0.0.2, which no web page can choose as its address
 *
 * Descriptor 4 is a bound socket, which the server gets if it binds that port. Whoever else holds that socket keeps
 * the port from other users while the server is down.
 *
 * With no arguments, the exit code says whether all this works here.
 */
#include "launcher.h"

#include <linux/filter.h>
#include <sched.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#define HELD_SOCKET 4
#define FRONT_ADDRESS 0x7f000002

static pid_t server;
static uint16_t open_port;
static int calls;

/* None is ever closed, so a port that the server has tried, and means to bind again, stays its own. */
static struct door {
  int fd;
  ino_t inode;
  uint16_t port;
} doors[64];
static size_t door_count;

static struct door *add_door(int fd) {
  struct stat status;
  errno = EMFILE;
  if (door_count == COUNT(doors) || fstat(fd, &status) < 0) return NULL;
  if (listen(fd, SOMAXCONN) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0) return NULL;
  doors[door_count] = (struct door){fd, status.st_ino, local_endpoint(fd).port};
  return &doors[door_count++];
}

static struct door *door_at(const union socket_address *address) {
  for (size_t i = 0; i < door_count; i++) {
    if (doors[i].port == endpoint_of(address).port) return &doors[i];
  }
  int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return NULL;
  setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  struct door *door = bind(fd, &address->any, sizeof address->v4) < 0 ? NULL : add_door(fd);
  if (!door) close(fd);
  return door;
}

static ino_t socket_of_server(int fd) {
  char path[64];
  struct stat status;
  snprintf(path, sizeof path, "/proc/%d/fd/%d", server, fd);
  return stat(path, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static bool is_held_by_server(ino_t inode) {
  DIR *fds = list_ids(server, "fd");
  if (!fds) return false;
  int fd;
  while ((fd = next_id(fds)) >= 0 && socket_of_server(fd) != inode) continue;
  closedir(fds);
  return fd >= 0;
}

static bool may_enter(const struct door *door, int connection, const struct sockaddr_in *peer) {
  uint32_t inode = own_users_peer(connection);
  if (inode == 0) return false;
  return door->port == open_port || peer->sin_addr.s_addr == htonl(FRONT_ADDRESS) || is_held_by_server(inode);
}

static long give(const call_t *call, struct added_descriptor added) {
  added.id = call->id;
  added.new_flags = O_CLOEXEC;
  return outcome_of(ioctl(calls, LISTENER_ADD_DESCRIPTOR, &added));
}

static long handle_bind(const call_t *call, int memory) {
  union socket_address address = {0};
  if (pread(memory, &address, sizeof address.v4, call->data.args[1]) < (ssize_t)sizeof(sa_family_t)) return -EFAULT;
  /* Nothing can be accepted on such a socket. */
  if (address.any.sa_family != AF_INET) return LEAVE_TO_KERNEL;
  const struct door *door = door_at(&address);
  if (!door) return -errno;
  return give(call,
              (struct added_descriptor){.flags = ADD_IN_PLACE, .source_fd = door->fd, .new_fd = call->data.args[0]});
}

static bool tell_peer(const call_t *call, int memory, const struct sockaddr_in *peer) {
  uint64_t address = call->data.args[1], size_address = call->data.args[2];
  socklen_t room, size = sizeof *peer;
  if (address == 0) return true;
  return pread(memory, &room, sizeof room, size_address) > 0 && room >= size &&
         pwrite(memory, peer, size, address) > 0 && pwrite(memory, &size, sizeof size, size_address) > 0;
}

/* Never waits, and gives a socket that does not either: the server has an event loop. */
static long handle_accept(const call_t *call, int memory) {
  ino_t inode = socket_of_server(call->data.args[0]);
  const struct door *door = doors;
  while (door < doors + door_count && door->inode != inode) door++;
  if (door == doors + door_count) return -EACCES;
  for (;;) {
    struct sockaddr_in peer;
    int fd = accept4(door->fd, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) return -errno;
    bool is_let_in = may_enter(door, fd, &peer);
    struct added_descriptor added = {.flags = ADD_AND_ANSWER, .source_fd = fd};
    long result = is_let_in && tell_peer(call, memory, &peer) ? give(call, added) : -EFAULT;
    close(fd);
    if (is_let_in) return result == 0 ? ANSWERED_ELSEWHERE : result;
  }
}

static long handle(const call_t *call) {
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/mem", call->pid);
  int memory = open(path, O_RDWR | O_CLOEXEC);
  if (memory < 0) return -errno;
  long result = call->data.nr == SYS_bind ? handle_bind(call, memory) : handle_accept(call, memory);
  close(memory);
  return result;
}

static _Noreturn void answer_calls(int news) {
  MUST(prctl(PR_SET_PDEATHSIG, SIGKILL), "tie the guard to its server");
  if (getppid() != server || read(news, &calls, sizeof calls) != sizeof calls) leave(1);
  supervise(calls);
  for (;;) {
    call_t call = {0};
    if (ioctl(calls, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0) {
      if (errno != EINTR && errno != ENOENT) fail("receive a system call");
      continue;
    }
    long result = handle(&call);
    if (result != ANSWERED_ELSEWHERE) answer(call.id, result);
  }
}

static int trap_calls(void) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_bind, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_accept, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_accept4, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
  };
  struct sock_fprog program = {COUNT(filter), filter};
  /* The server is trusted, so it need not be slowed down against speculation. */
  unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW | FILTER_WAIT_KILLABLE;
  forbid_new_privileges();
  return MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program), "install the seccomp filter");
}

/* Without its guard the server could accept nobody. The kernel kills it when the pipe's last writer is gone. */
static void die_with_guard(int news) {
  MUST(fcntl(news, F_SETFD, 0), "tie the server to its guard");
  MUST(fcntl(news, F_SETOWN, server), "tie the server to its guard");
  MUST(fcntl(news, F_SETSIG, SIGKILL), "tie the server to its guard");
  MUST(fcntl(news, F_SETFL, O_ASYNC), "tie the server to its guard");
}

static void try_guard(void) {
  union socket_address address = {.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
  int door = MUST(socket(AF_INET, SOCK_STREAM, 0), "create a socket");
  int visitor = MUST(socket(AF_INET, SOCK_STREAM, 0), "create a socket");
  MUST(bind(door, &address.any, sizeof address.v4), "bind a port through the guard");
  address.v4.sin_port = htons(local_endpoint(door).port);
  MUST(connect(visitor, &address.any, sizeof address.v4), "connect to the guard");
  for (int tries = 1; accept4(door, NULL, NULL, 0) < 0; tries++) {
    if (errno != EAGAIN || tries == 200) fail("accept a connection through the guard");
    usleep(10000);
  }
}

void guard_server(char **arguments) {
  server = getpid();
  if (arguments[0]) {
    open_port = atoi(arguments[0]);
    MUST(fcntl(HELD_SOCKET, F_SETFD, FD_CLOEXEC), "take over the server's port");
    if (!add_door(HELD_SOCKET)) fail("listen on the server's port");
  }
  int news[2];
  MUST(pipe2(news, O_CLOEXEC), "create a pipe");
  /* The two share their descriptors until the program starts, which is how the guard gets the filter's. */
  pid_t guard = MUST(fork_into(CLONE_FILES), "start the guard");
  if (guard == 0) answer_calls(news[0]);
  /* Yama otherwise keeps a child from its parent's memory. Without Yama this fails, and is not needed. */
  prctl(PR_SET_PTRACER, guard);
  calls = trap_calls();
  MUST(write(news[1], &calls, sizeof calls), "tell the guard");
  if (!arguments[0]) {
    try_guard();
    leave(0);
  }
  die_with_guard(news[0]);
  execv(arguments[1], arguments + 1);
  fail("run %s", arguments[1]);
}
