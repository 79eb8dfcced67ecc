/*
 * A sandbox without namespaces shares the host's loopback, but has its own view of the ports: a table, shared by its
 * holder and inits, that leads from a port to one of its own sockets. The kernel is asked each time whether that very
 * socket still listens, so an entry never leads to a later owner of the address.
 */
#include "launcher.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <sys/mman.h>

#define LOOPBACK_INTERFACE 1

static struct listener (*table)[2];
static pid_t holder_pid;

struct in6_addr mapped_address(uint32_t v4) {
  return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), htonl(v4)}};
}

bool is_wildcard(const struct in6_addr *address) {
  return IN6_IS_ADDR_V4MAPPED(address) ? address->s6_addr32[3] == 0 : IN6_IS_ADDR_UNSPECIFIED(address);
}

struct endpoint endpoint_of(const union socket_address *address) {
  if (address->any.sa_family == AF_INET6) return (struct endpoint){address->v6.sin6_addr, ntohs(address->v6.sin6_port)};
  return (struct endpoint){mapped_address(ntohl(address->v4.sin_addr.s_addr)), ntohs(address->v4.sin_port)};
}

socklen_t address_of(struct endpoint endpoint, int family, union socket_address *address) {
  in_port_t port = htons(endpoint.port);
  if (family == AF_INET6) {
    address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = endpoint.address};
    return sizeof address->v6;
  }
  address->v4 =
      (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port, .sin_addr = {endpoint.address.s6_addr32[3]}};
  return IN6_IS_ADDR_V4MAPPED(&endpoint.address) ? sizeof address->v4 : 0;
}

int bind_to(int fd, int family, struct endpoint endpoint) {
  union socket_address address;
  socklen_t size = address_of(endpoint, family, &address);
  return bind(fd, &address.any, size);
}

struct endpoint local_endpoint(int fd) {
  union socket_address address = {0};
  MUST(getsockname(fd, &address.any, &(socklen_t){sizeof address}), "look at a socket");
  return endpoint_of(&address);
}

/* The TCP socket that would get a packet from `remote` to `local`. Its inode is 0 if there is none. */
static struct inet_diag_msg look_up(struct endpoint local, struct endpoint remote) {
  bool is_v4 = IN6_IS_ADDR_V4MAPPED(&local.address);
  struct {
    struct nlmsghdr header;
    struct inet_diag_req_v2 body;
  } request = {{.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
               {.sdiag_family = is_v4 ? AF_INET : AF_INET6,
                .sdiag_protocol = IPPROTO_TCP,
                .id = {.idiag_sport = htons(local.port),
                       .idiag_dport = htons(remote.port),
                       .idiag_if = LOOPBACK_INTERFACE,
                       .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  size_t skipped = is_v4 ? 12 : 0;
  memcpy(request.body.id.idiag_src, local.address.s6_addr + skipped, 16 - skipped);
  memcpy(request.body.id.idiag_dst, remote.address.s6_addr + skipped, 16 - skipped);
  struct {
    struct nlmsghdr header;
    struct inet_diag_msg body;
  } reply;
  int fd = MUST(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG), "look up sockets (CONFIG_INET_DIAG)");
  MUST(send(fd, &request, sizeof request, 0), "look up a socket");
  MUST(recv(fd, &reply, sizeof reply, 0), "look up a socket");
  close(fd);
  return reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY ? reply.body : (struct inet_diag_msg){0};
}

static uint32_t listener_at(struct endpoint endpoint) { return look_up(endpoint, (struct endpoint){0}).idiag_inode; }

uint32_t own_users_peer(int fd) {
  union socket_address peer;
  if (getpeername(fd, &peer.any, &(socklen_t){sizeof peer}) < 0) return 0;
  struct inet_diag_msg found = look_up(endpoint_of(&peer), local_endpoint(fd));
  /* What is left of a closed socket has no inode, and claims to be root's. */
  return found.idiag_uid == geteuid() ? found.idiag_inode : 0;
}

void create_port_table(void) {
  holder_pid = getpid();
  table = mmap(NULL, (UINT16_MAX + 1) * sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (table == MAP_FAILED) fail("make the table of ports");
}

/* In 127.128.0.0/9; a process id has 22 bits. A program may listen on one port in both families, so each has its own.
 */
uint32_t own_address(int family) { return 0x7f800000 | (family == AF_INET6) << 22 | holder_pid; }

void publish_port(int family, uint16_t port, int fd) {
  struct stat status;
  MUST(fstat(fd, &status), "look at a socket");
  struct endpoint endpoint = local_endpoint(fd);
  if (is_wildcard(&endpoint.address)) endpoint.address = mapped_address(INADDR_LOOPBACK);
  mark_listener(fd);
  table[port][family == AF_INET6] = (struct listener){endpoint, status.st_ino};
}

bool still_listens(const struct listener *listener) {
  return listener->inode != 0 && listener_at(listener->endpoint) == listener->inode;
}

bool find_port(int family, uint16_t port, struct listener *listener) {
  *listener = table[port][family == AF_INET6];
  return still_listens(listener);
}

bool is_listening(uint16_t port) {
  struct endpoint v4 = {mapped_address(INADDR_LOOPBACK), port}, v6 = {in6addr_loopback, port};
  if (sandbox.has_namespaces) return listener_at(v4) || listener_at(v6);
  struct listener found;
  return find_port(AF_INET, port, &found) || find_port(AF_INET6, port, &found);
}
