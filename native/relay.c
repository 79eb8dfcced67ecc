/*
 * The only way out. The holder listens on some ports of the sandbox's loopback. For each connection it forks a relay,
 * which connects to the driver's socket "outlet.socket", says "SANDBOX PORT\n", waits for one byte and then copies.
 */
#include "launcher.h"

#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/un.h>

/* More connections wait their turn, so that a command cannot make the holder fork without end. */
#define MAX_RELAYS 256
#define CHUNK_BYTES 65536

static const char *name;
static int driver_socket_fd;
static pid_t relays[MAX_RELAYS];
static size_t relay_count;

static void listen_on(int ports_fd, int family, uint16_t port) {
  struct endpoint endpoint = {family == AF_INET ? mapped_address(INADDR_LOOPBACK) : in6addr_loopback,
                              sandbox.has_namespaces ? port : 0};
  int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (fd < 0 || bind_to(fd, family, endpoint) < 0) {
    if (family == AF_INET || (errno != EAFNOSUPPORT && errno != EADDRNOTAVAIL)) fail("open the port %d", port);
    if (fd >= 0) close(fd); /* A machine without IPv6. */
    return;
  }
  MUST(listen(fd, 4096), "listen on the port %d", port);
  struct epoll_event event = {EPOLLIN, {.u64 = (uint64_t)port << 32 | fd}};
  MUST(epoll_ctl(ports_fd, EPOLL_CTL_ADD, fd, &event), "watch the port %d", port);
  if (sandbox.has_namespaces) return;
  publish_port(AF_INET, port, fd);
  publish_port(AF_INET6, port, fd);
}

int open_relay_ports(struct block *plan, const char *sandbox_name) {
  int count = next_number(plan, UINT16_MAX);
  if (count == 0) return -1;
  name = sandbox_name;
  driver_socket_fd = MUST(open("outlet.socket", O_PATH | O_CLOEXEC), "open the socket for relays");
  int ports_fd = MUST(epoll_create1(EPOLL_CLOEXEC), "watch the relayed ports");
  for (int i = 0; i < count; i++) {
    uint16_t port = next_number(plan, UINT16_MAX);
    listen_on(ports_fd, AF_INET, port);
    /* The first is the proxy's, which commands know by its IPv4 address. */
    if (sandbox.has_namespaces && i > 0) listen_on(ports_fd, AF_INET6, port);
  }
  return ports_fd;
}

/* Copies from the first socket to the second, and then passes on the end. */
static void *copy_stream(void *argument) {
  const int *ends = argument;
  char chunk[CHUNK_BYTES];
  ssize_t size;
  while ((size = read(ends[0], chunk, sizeof chunk)) > 0 && send(ends[1], chunk, size, 0) == size) continue;
  shutdown(ends[1], size == 0 ? SHUT_WR : SHUT_RDWR);
  return NULL;
}

static _Noreturn void relay(int inside, uint16_t port) {
  before_leaving = NULL;
  close_all_except((int[]){inside, driver_socket_fd}, 2);
  /* Every user of the host can reach its loopback. */
  if (!sandbox.has_namespaces && !own_users_peer(inside)) _exit(0);
  setsockopt(inside, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d", driver_socket_fd);
  int outside = socket(AF_UNIX, SOCK_STREAM, 0);
  char go_ahead;
  if (connect(outside, (struct sockaddr *)&address, sizeof address) < 0) _exit(1);
  if (dprintf(outside, "%s %d\n", name, port) < 0 || read(outside, &go_ahead, 1) != 1) _exit(1);
  pthread_t outward;
  int outward_ends[] = {inside, outside};
  if (pthread_create(&outward, NULL, copy_stream, outward_ends) != 0) _exit(1);
  copy_stream((int[]){outside, inside});
  pthread_join(outward, NULL);
  _exit(0);
}

bool has_room_for_relay(void) { return relay_count < MAX_RELAYS; }

void start_relay(int ports_fd) {
  struct epoll_event event;
  if (epoll_wait(ports_fd, &event, 1, 0) != 1) return;
  int inside = accept4((uint32_t)event.data.u64, NULL, NULL, SOCK_CLOEXEC);
  if (inside < 0) return;
  pid_t pid = fork();
  if (pid == 0) relay(inside, event.data.u64 >> 32);
  if (pid > 0) relays[relay_count++] = pid;
  close(inside);
}

void forget_relay(pid_t pid) {
  for (size_t i = 0; i < relay_count; i++) {
    if (relays[i] == pid) relays[i] = relays[--relay_count];
  }
}
