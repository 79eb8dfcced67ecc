/*
 * Sees that only a sandbox's listener can complete a command's TCP handshake, where the loopback is the host's.
 *
 * To look first is not enough. A listener with a full queue ignores a SYN, which is then repeated for two minutes. If
 * the listener closes meanwhile and a program of the host takes the port, that program answers. So a sandbox's
 * listeners send with the highest TTL, and until it is connected a socket hears nothing lower (as in RFC 5082). Nor
 * does it hear the kernel's refusal, so a thread ends each handshake whose listener has gone.
 */
#include "launcher.h"

#include <netinet/tcp.h>
#include <pthread.h>

#define HIGHEST_TTL 255
#define WATCH_MICROSECONDS 20000

static struct handshake {
  int fd;
  struct listener listener;
  bool has_call_returned, is_refused;
  struct handshake *next;
} * handshakes;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_begun = PTHREAD_COND_INITIALIZER;

/* A socket of IPv6 may carry either version. One of IPv4 does not know the second option. */
static void set_for_both_versions(int fd, int v4_option, int v6_option, int value) {
  MUST(setsockopt(fd, IPPROTO_IP, v4_option, &value, sizeof value), "set a socket's TTL");
  if (setsockopt(fd, IPPROTO_IPV6, v6_option, &value, sizeof value) < 0 && errno != ENOPROTOOPT) {
    fail("set a socket's hop limit");
  }
}

void mark_listener(int fd) { set_for_both_versions(fd, IP_TTL, IPV6_UNICAST_HOPS, HIGHEST_TTL); }

static void hear_only(int fd, int lowest_ttl) { set_for_both_versions(fd, IP_MINTTL, IPV6_MINHOPCOUNT, lowest_ttl); }

static bool is_under_way(int fd) {
  uint8_t state; /* The first field of struct tcp_info. */
  MUST(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &(socklen_t){sizeof state}), "look at a connection");
  return state == TCP_SYN_SENT || state == TCP_SYN_RECV;
}

/* True if it was over, and is forgotten. A connected socket must hear the kernel's resets again. */
static bool forget_if_over(struct handshake **link) {
  struct handshake *handshake = *link;
  if (!handshake->has_call_returned || is_under_way(handshake->fd)) return false;
  hear_only(handshake->fd, 0);
  close(handshake->fd);
  *link = handshake->next;
  free(handshake);
  return true;
}

static void check_all(void) {
  uint32_t last_seen = 0;
  for (struct handshake **link = &handshakes; *link;) {
    struct handshake *handshake = *link;
    if (handshake->listener.inode == last_seen || still_listens(&handshake->listener)) {
      last_seen = handshake->listener.inode;
    } else if (is_under_way(handshake->fd)) {
      handshake->is_refused = true;
      shutdown(handshake->fd, SHUT_RDWR);
    }
    if (!forget_if_over(link)) link = &handshake->next;
  }
}

static _Noreturn void *watch(void *unused) {
  (void)unused;
  for (;;) {
    usleep(WATCH_MICROSECONDS);
    pthread_mutex_lock(&lock);
    check_all();
    while (!handshakes) pthread_cond_wait(&has_begun, &lock);
    pthread_mutex_unlock(&lock);
  }
}

static struct handshake *begin(int fd, const struct listener *listener) {
  static bool is_watched;
  if (!is_watched && !(is_watched = start_thread(watch, NULL))) return NULL;
  struct handshake *handshake = malloc(sizeof *handshake);
  if (!handshake) return NULL;
  *handshake = (struct handshake){.fd = fd, .listener = *listener, .next = handshakes};
  hear_only(fd, HIGHEST_TTL);
  pthread_cond_signal(&has_begun);
  return handshakes = handshake;
}

long connect_to_listener(int fd, const struct listener *listener, const struct sockaddr *address, socklen_t size) {
  pthread_mutex_lock(&lock);
  struct handshake *handshake = begin(fd, listener);
  pthread_mutex_unlock(&lock);
  if (!handshake) {
    close(fd);
    return -EAGAIN;
  }
  long result = outcome_of(connect(fd, address, size));

  pthread_mutex_lock(&lock);
  if (handshake->is_refused && result != -EINPROGRESS) result = -ECONNREFUSED;
  handshake->has_call_returned = true;
  struct handshake **link = &handshakes;
  while (*link != handshake) link = &(*link)->next;
  forget_if_over(link);
  pthread_mutex_unlock(&lock);
  return result;
}
