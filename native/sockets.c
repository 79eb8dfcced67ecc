/*
 * The sockets of a command without namespaces. The init creates each one and keeps a copy until it listens or is
 * connected, so it can bind and connect the very socket that the command holds. (pidfd_getfd() would need no copy, but
 * Docker forbids it.) A TCP socket is tied to the loopback device for life, whatever else is done to it.
 */
#include "launcher.h"

#include <inttypes.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/un.h>

struct address {
  union {
    union socket_address ip;
    struct sockaddr_un local;
    /* Longer than any address that is accepted, so a path always ends in a NUL. */
    char bytes[sizeof(struct sockaddr_un) + 1];
  };
  socklen_t size;
};

struct connection {
  uint64_t id;
  ino_t inode;
  int fd, path_fd;
  struct address to;
  /* For TCP. Otherwise its inode is 0. */
  struct listener listener;
};

static pthread_mutex_t copies_lock = PTHREAD_MUTEX_INITIALIZER;

static void set_option(int fd, int level, int name, int value) { setsockopt(fd, level, name, &value, sizeof value); }

static bool is_ip(int family) { return family == AF_INET || family == AF_INET6; }

static long refusal_of(int family, int type, int protocol) {
  if (is_ip(family) && type == SOCK_DGRAM) return protocol == 0 || protocol == IPPROTO_UDP ? 0 : -EPROTONOSUPPORT;
  if (is_ip(family)) return type == SOCK_STREAM && (protocol == 0 || protocol == IPPROTO_TCP) ? 0 : -EPROTONOSUPPORT;
  if (family == AF_UNIX) return type == SOCK_STREAM || type == SOCK_SEQPACKET ? 0 : -EPROTONOSUPPORT;
  /* For listing the network interfaces, without which many servers do not start. */
  return family == AF_NETLINK && protocol == NETLINK_ROUTE ? 0 : -EAFNOSUPPORT;
}

/*
 * Java lists network interfaces through a UDP socket, and Gradle does not start without binding one. A datagram names
 * its own destination, so such a socket can neither send nor receive. Nothing undoes a shutdown or a locked filter.
 */
static bool mute(int fd) {
  struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  shutdown(fd, SHUT_WR);
  return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){1, &drop}, sizeof(struct sock_fprog)) == 0 &&
         setsockopt(fd, SOL_SOCKET, SO_LOCK_FILTER, &(int){1}, sizeof(int)) == 0;
}

static long bind_anywhere(int fd, int family) {
  if (family == AF_INET6) set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return outcome_of(bind_to(fd, family, (struct endpoint){mapped_address(own_address(family)), 0}));
}

/* Linux reports ENOTCONN for that shutdown, and carries it out all the same. A datagram to oneself proves it. */
static bool can_mute(int family) {
  int fd = socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  if (fd < 0) return false;
  union socket_address self;
  bool is_mute = mute(fd) && bind_anywhere(fd, family) == 0 &&
                 sendto(fd, "", 0, MSG_NOSIGNAL, &self.any, address_of(local_endpoint(fd), family, &self)) < 0 &&
                 errno == EPIPE;
  close(fd);
  return is_mute;
}

static long create_socket(const call_t *call) {
  int family = call->data.args[0], type = call->data.args[1], protocol = call->data.args[2];
  int kind = type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK);
  long result = refusal_of(family, kind, protocol);
  if (result < 0) return result;
  int fd = socket(family, type | SOCK_CLOEXEC, protocol);
  if (fd < 0) return -errno;
  if (is_ip(family)) MUST(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, "lo", 2), "tie a socket to the loopback");
  bool is_mute = is_ip(family) && kind == SOCK_DGRAM;
  if (is_mute && !(can_mute(family) && mute(fd))) {
    close(fd);
    return -EPROTONOSUPPORT;
  }
  struct copy *copy = keep_copy(fd);
  if (!copy) {
    close(fd);
    return -ENFILE;
  }
  copy->family = family;
  copy->is_mute = is_mute;
  return answer_with_descriptor(call, fd, type & SOCK_CLOEXEC);
}

static bool read_address(const call_t *call, struct address *address) {
  memset(address, 0, sizeof *address);
  /* Some programs pass the size of a sockaddr_storage. */
  socklen_t size = call->data.args[2];
  address->size = size < sizeof address->local ? size : sizeof address->local;
  return read_memory(call, call->data.args[1], address->bytes, address->size);
}

static bool is_local(const struct in6_addr *address) {
  return is_wildcard(address) || IN6_IS_ADDR_LOOPBACK(address) ||
         (IN6_IS_ADDR_V4MAPPED(address) && address->s6_addr[12] == IN_LOOPBACKNET);
}

/* Abstract names are the whole host's, so each sandbox gets a prefix. A hash keeps the name short enough. */
static void make_name_private(struct address *address) {
  char *name = address->local.sun_path + 1, prefix[32];
  size_t offset = offsetof(struct sockaddr_un, sun_path) + 1;
  size_t prefix_length = snprintf(prefix, sizeof prefix, "drover-%x-", own_address(AF_INET));
  if (address->size >= offset + prefix_length && memcmp(name, prefix, prefix_length) == 0) return;
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t i = offset; i < address->size; i++) hash = (hash ^ (uint8_t)address->bytes[i]) * 0x100000001b3;
  address->size = offset + sprintf(name, "%s%" PRIx64, prefix, hash);
}

static long bind_ip(struct copy *copy, struct endpoint wanted) {
  struct endpoint real;
  if (!is_local(&wanted.address)) return -EADDRNOTAVAIL;
  if (find_port(copy->family, wanted.port, &(struct listener){0})) return -EADDRINUSE;
  copy->port = wanted.port;
  if (copy->family == AF_INET6) set_option(copy->fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (wanted.port == 0) {
    /* Programs look at the address that they got. Even the wildcard is only the loopback device's. */
    bool is_kept = IN6_IS_ADDR_LOOPBACK(&wanted.address) || is_wildcard(&wanted.address);
    real = (struct endpoint){is_kept ? wanted.address : mapped_address(INADDR_LOOPBACK), 0};
    return outcome_of(bind_to(copy->fd, copy->family, real));
  }
  /* Our copy of an earlier socket may still be bound there. */
  set_option(copy->fd, SOL_SOCKET, SO_REUSEADDR, 1);
  real = (struct endpoint){mapped_address(own_address(copy->family)), wanted.port};
  if (bind_to(copy->fd, copy->family, real) == 0) return 0;
  /* The port is privileged, or a program of the host has it on every address. The table hides the difference. */
  real.port = 0;
  return outcome_of(bind_to(copy->fd, copy->family, real));
}

/* Uses the path as it is, which getsockname() gives back. The init's own ruleset keeps it in the writable folders. */
static long bind_path(const call_t *call, int fd, const struct address *address) {
  char status[512];
  read_text(status, sizeof status, "/proc/%d/status", call->pid);
  umask(number_after(status, "\nUmask:", 077));
  int folder = open_as_caller(call, AT_FDCWD, "", 0);
  if (folder < 0) return -errno;
  long result = outcome_of(fchdir(folder) < 0 ? -1 : bind(fd, &address->ip.any, address->size));
  close(folder);
  return result;
}

static long bind_socket(const call_t *call, struct copy *copy, struct address *address) {
  if (is_ip(copy->family)) return bind_ip(copy, endpoint_of(&address->ip));
  if (copy->family == AF_UNIX && address->local.sun_path[0]) return bind_path(call, copy->fd, address);
  if (copy->family == AF_UNIX && address->size > sizeof(sa_family_t)) make_name_private(address);
  long result = outcome_of(bind(copy->fd, &address->ip.any, address->size));
  if (copy->family == AF_NETLINK) release_copy(copy);
  return result;
}

static long prepare_to_listen(struct copy *copy) {
  if (is_ip(copy->family)) {
    long bound = local_endpoint(copy->fd).port ? 0 : bind_ip(copy, local_endpoint(copy->fd));
    if (bound < 0) return bound;
    publish_port(copy->family, local_endpoint(copy->fd).port, copy->fd);
    if (copy->port) publish_port(copy->family, copy->port, copy->fd);
  }
  release_copy(copy);
  return LEAVE_TO_KERNEL;
}

static long route_ip(const struct copy *copy, struct address *to, struct listener *listener) {
  struct endpoint wanted = endpoint_of(&to->ip);
  if (!is_local(&wanted.address)) return -ENETUNREACH;
  int other_family = copy->family == AF_INET ? AF_INET6 : AF_INET;
  if (!find_port(copy->family, wanted.port, listener) && !find_port(other_family, wanted.port, listener))
    return -ECONNREFUSED;
  if (copy->family == AF_INET6) set_option(copy->fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  to->size = address_of(listener->endpoint, copy->family, &to->ip);
  return to->size ? 0 : -ECONNREFUSED;
}

/* Replaces the address that the command gave by one that cannot come to mean anything else. */
static long route(const call_t *call, const struct copy *copy, struct connection *connection) {
  struct address *to = &connection->to;
  if (is_ip(copy->family)) return route_ip(copy, to, &connection->listener);
  if (copy->family != AF_UNIX) return -EPERM;
  if (to->local.sun_path[0] == '\0') {
    make_name_private(to);
    return 0;
  }
  connection->path_fd = open_as_caller(call, AT_FDCWD, to->local.sun_path, 0);
  if (connection->path_fd < 0) return -errno;
  sprintf(to->local.sun_path, "/proc/self/fd/%d", connection->path_fd);
  to->size = sizeof to->local;
  return is_writable(connection->path_fd) ? 0 : -EACCES;
}

static void discard(struct connection *connection) {
  if (connection->fd >= 0) close(connection->fd);
  if (connection->path_fd >= 0) close(connection->path_fd);
  free(connection);
}

/* In a thread of its own, because it waits while the listener's queue is full. */
static void *make_connection(void *argument) {
  struct connection *connection = argument;
  uint64_t id = connection->id;
  const struct address *to = &connection->to;
  long result;
  if (connection->listener.inode) {
    result = connect_to_listener(connection->fd, &connection->listener, &to->ip.any, to->size);
    connection->fd = -1;
  } else {
    result = outcome_of(connect(connection->fd, &to->ip.any, to->size));
  }
  pthread_mutex_lock(&copies_lock);
  struct copy *copy = copy_with(connection->inode);
  if (copy) copy->is_connecting = false;
  if (copy && (result == 0 || result == -EINPROGRESS)) release_copy(copy);
  pthread_mutex_unlock(&copies_lock);
  discard(connection);
  answer(id, result);
  return NULL;
}

static long connect_socket(const call_t *call, struct copy *copy, const struct address *address) {
  if (copy->is_connecting) return -EALREADY;
  struct connection *connection = malloc(sizeof *connection);
  if (!connection) return -ENOMEM;
  *connection = (struct connection){.id = call->id, .inode = copy->inode, .path_fd = -1, .to = *address};
  connection->fd = fcntl(copy->fd, F_DUPFD_CLOEXEC, 0);
  long result = connection->fd < 0 ? -errno : route(call, copy, connection);
  copy->is_connecting = result == 0 && start_thread(make_connection, connection);
  if (copy->is_connecting) return ANSWERED_ELSEWHERE;
  discard(connection);
  return result ? result : -EAGAIN;
}

static long use_socket(const call_t *call) {
  char path[64];
  struct stat status;
  snprintf(path, sizeof path, "/proc/%d/fd/%d", call->pid, (int)call->data.args[0]);
  if (stat(path, &status) < 0) return errno == ENOENT ? -EBADF : -errno;
  if (!S_ISSOCK(status.st_mode)) return -ENOTSOCK;
  struct copy *copy = copy_with(status.st_ino);
  if (copy && copy->is_mute) return call->data.nr == SYS_bind ? bind_anywhere(copy->fd, copy->family) : -ENETUNREACH;
  if (call->data.nr == SYS_listen) return copy ? prepare_to_listen(copy) : LEAVE_TO_KERNEL;
  if (!copy) return call->data.nr == SYS_bind ? -EINVAL : -EISCONN;
  struct address address;
  if (!read_address(call, &address)) return -errno;
  if (address.ip.any.sa_family != copy->family) return -EAFNOSUPPORT;
  return call->data.nr == SYS_bind ? bind_socket(call, copy, &address) : connect_socket(call, copy, &address);
}

long handle_sockets(const call_t *call) {
  int number = call->data.nr;
  if (number != SYS_socket && number != SYS_bind && number != SYS_listen && number != SYS_connect) return NOT_MINE;
  pthread_mutex_lock(&copies_lock);
  long result = number == SYS_socket ? create_socket(call) : use_socket(call);
  pthread_mutex_unlock(&copies_lock);
  return result;
}
