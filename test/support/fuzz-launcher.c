/*
 * Usage: fuzz-launcher SEED ROUNDS
 *
 * Gives the launcher's parsers input that is nearly right, and checks what they make of it. Each round has its own
 * seed, counted up from SEED. Build it with sanitizers, and with the rest of native/ but main.c.
 */
#include "../../native/devices.c"
#include "../../native/limits.c"
#include "../../native/renames.c"
#include "../../native/sockets.c"

#include <arpa/inet.h>
#include <sanitizer/common_interface_defs.h>
#include <setjmp.h>
#include <sys/mman.h>

#define LONGEST_INPUT (2 * PATH_MAX)
#define CHECK(condition) ((condition) ? (void)0 : give_up(#condition))
#define PICK(array) array[below(COUNT(array))]

static uint64_t seed, state;
static struct {
  uint64_t requests, refusals, addresses, names;
} counts;

static void name_round(void) { fprintf(stderr, "To repeat it: seed %" PRIu64 ", 1 round\n", seed); }

static void give_up(const char *condition) {
  fprintf(stderr, "Not true: %s\n", condition);
  name_round();
  _exit(1);
}

static uint32_t below(uint32_t bound) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(state >> 33 ^ state >> 17) % bound;
}

/* clang-format off */
static const char *const NUMBERS[] = {
    "", "0", "1", "2", "3", "007", "-1", "+1", " 1", "1x", "0x10", "65535", "65536", "999999999", "2147483648",
    "4294967196", "4294967296", "2305843009213693952", "18446744073709551615", "18446744073709551616"};
static const char *const PARTS[] = {
    "/", "/", ".", "..", "a", "/dev/shm/", "/dev/pts/", "/proc/self/fd/", "%s%n", "\n", "\xff", "drover-7f800000-"};
/* clang-format on */

struct input {
  char bytes[LONGEST_INPUT + 1];
  size_t size;
};

static void add(struct input *input, const void *bytes, size_t size) {
  if (size > LONGEST_INPUT - input->size) size = LONGEST_INPUT - input->size;
  memcpy(input->bytes + input->size, bytes, size);
  input->bytes[input->size += size] = '\0';
}

/* Long runs end near the sizes of the launcher's buffers. */
static void add_piece(struct input *input) {
  static const size_t EDGES[] = {sizeof(struct sockaddr_un), NAME_MAX, PATH_MAX};
  const char *piece = below(3) ? PICK(PARTS) : PICK(NUMBERS);
  add(input, piece, strlen(piece));
  if (below(16) > 0) return;
  for (size_t end = PICK(EDGES) + 4 - below(24); input->size < end;) add(input, "x", 1);
}

static void mutate(struct input *input) {
  while (input->size > 0 && below(4) == 0) input->bytes[below(input->size)] = below(256);
  if (input->size > 0 && below(8) == 0) input->bytes[input->size = below(input->size)] = '\0';
}

/* Requests and frames */

static jmp_buf refused;

static void jump_back(void) { longjmp(refused, 1); }

static void read_number(struct block *block) {
  static const uint64_t BOUNDS[] = {0, UINT16_MAX, INT_MAX, UINT64_MAX};
  const char *word = block->next;
  uint64_t most = PICK(BOUNDS), number = next_number(block, most);
  while (word[0] == '0' && word[1]) word++;
  char text[32];
  snprintf(text, sizeof text, "%" PRIu64, number);
  CHECK(number <= most && strcmp(text, word) == 0);
}

static void read_list(struct block *block) {
  const char *count = block->next;
  char **words = next_list(block);
  size_t length = 0;
  for (const char *last = count; words[length]; last = words[length++]) {
    CHECK(words[length] == last + strlen(last) + 1 && words[length] < block->end);
  }
  CHECK(length == strtoull(count, NULL, 10));
  free(words);
}

static void read_words(struct block block) {
  for (;;) {
    const char *before = block.next;
    uint32_t kind = below(4);
    if (kind == 0) CHECK(next_word(&block) == before);
    if (kind == 1) read_number(&block);
    if (kind == 2) read_list(&block);
    if (kind == 3) CHECK(next_limit(&block) == (before[0] ? strtoull(before, NULL, 10) : NO_LIMIT));
    CHECK(block.next > before && block.next <= block.end + 1);
    counts.requests++;
  }
}

static void fuzz_request(void) {
  struct input input = {.size = 0};
  for (uint32_t words = below(12); words-- > 0; add(&input, "", 1)) {
    const char *number = NUMBERS[below(below(2) ? 5 : COUNT(NUMBERS))];
    below(4) ? add(&input, number, strlen(number)) : add_piece(&input);
  }
  mutate(&input);
  uint32_t size = below(8) ? input.size : below(2 * input.size + 2);
  CHECK(ftruncate(driver_fd, 0) == 0 && lseek(driver_fd, 0, SEEK_SET) == 0);
  CHECK(pwrite(driver_fd, &size, 4, 0) == 4 && pwrite(driver_fd, input.bytes, input.size, 4) == (ssize_t)input.size);

  struct block block;
  CHECK(receive_block(&block) == (size <= input.size));
  if (size > input.size) return;
  if (setjmp(refused) == 0) read_words(block);
  char frame[64] = "";
  CHECK(pread(driver_fd, frame, sizeof frame - 1, 4 + size) > 5);
  CHECK(frame[0] == FRAME_FAILURE && strncmp(frame + 5, "cannot read the request", 23) == 0);
  free(block.next);
  counts.refusals++;
}

enum { WRITERS = 4, FRAMES_EACH = 50, FRAME_BYTES = 300000 };

static void *write_frames(void *type) {
  static _Thread_local char payload[FRAME_BYTES];
  memset(payload, (intptr_t)type, sizeof payload);
  for (int i = 0; i < FRAMES_EACH; i++) send_frame((intptr_t)type, payload, sizeof payload);
  return NULL;
}

static void check_frames_of_several_threads(void) {
  static char frame[5 + FRAME_BYTES];
  int ends[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  driver_fd = ends[0];
  for (intptr_t type = 1; type <= WRITERS; type++) CHECK(start_thread(write_frames, (void *)type));
  for (int i = 0; i < WRITERS * FRAMES_EACH; i++) {
    CHECK(recv(ends[1], frame, sizeof frame, MSG_WAITALL) == sizeof frame);
    CHECK(memcmp(frame + 1, &(uint32_t){FRAME_BYTES}, 4) == 0);
    CHECK(frame[5] == frame[0] && memcmp(frame + 5, frame + 6, FRAME_BYTES - 1) == 0);
  }
}

/* Addresses */

static void check_ip(const struct address *address) {
  int family = address->ip.any.sa_family;
  struct endpoint endpoint = endpoint_of(&address->ip);
  union socket_address again;
  CHECK(address_of(endpoint, family, &again) > 0);
  struct endpoint same = endpoint_of(&again);
  CHECK(same.port == endpoint.port && IN6_ARE_ADDR_EQUAL(&same.address, &endpoint.address));

  char text[INET6_ADDRSTRLEN];
  inet_ntop(AF_INET6, &endpoint.address, text, sizeof text);
  bool is_any = strcmp(text, "::") == 0 || strcmp(text, "::ffff:0.0.0.0") == 0;
  CHECK(is_wildcard(&endpoint.address) == is_any);
  CHECK(is_local(&endpoint.address) == (is_any || strcmp(text, "::1") == 0 || strncmp(text, "::ffff:127.", 11) == 0));
}

static void check_abstract_name(struct address *address) {
  make_name_private(address);
  CHECK(address->size <= sizeof address->local && address->size >= 3 + 16 && address->local.sun_path[0] == '\0');
  CHECK(memcmp(address->local.sun_path + 1, "drover-7f800000-", 16) == 0);
  /* A program may connect to the name that getsockname() gave it. */
  struct address again = *address;
  make_name_private(&again);
  CHECK(again.size == address->size && memcmp(again.bytes, address->bytes, again.size) == 0);
}

static void fuzz_address(void) {
  static const sa_family_t FAMILIES[] = {AF_INET, AF_INET6, AF_UNIX};
  static const char *const HOSTS[] = {"::", "::1", "::127.0.0.1", "::ffff:127.0.0.1", "::ffff:0.0.0.0", "fe80::"};
  struct input input = {.size = 0};
  sa_family_t family = PICK(FAMILIES);
  if (family == AF_UNIX) {
    add(&input, &(struct sockaddr){AF_UNIX, ""}, sizeof family + below(2));
    for (uint32_t pieces = below(4); pieces-- > 0;) add_piece(&input);
  } else {
    struct endpoint endpoint = {.port = below(65536)};
    union socket_address ip = {0};
    inet_pton(AF_INET6, PICK(HOSTS), &endpoint.address);
    address_of(endpoint, family, &ip);
    add(&input, &ip, sizeof ip);
  }
  mutate(&input);
  call_t call = {.pid = getpid(), .data.args = {0, (uintptr_t)input.bytes, below(8) ? input.size : -below(3)}};
  struct address address;
  CHECK(read_address(&call, &address));
  CHECK(address.size <= sizeof address.local && address.bytes[sizeof address.local] == '\0');
  if (is_ip(address.ip.any.sa_family)) check_ip(&address);
  if (address.ip.any.sa_family == AF_UNIX && !address.local.sun_path[0]) check_abstract_name(&address);
  counts.addresses++;
}

/* Names */

static void check_number_in(const char *path, const char *folder) {
  const char *rest;
  int number = number_in_path(path, folder, &rest);
  if (number == -1) return;
  char start[64];
  size_t length = snprintf(start, sizeof start, "%s/%d", folder, number);
  CHECK(number >= 0 && strncmp(path, start, length) == 0 && (path[length] == '\0' || path[length] == '/'));
  CHECK(rest == path + length + strspn(path + length, "/"));
}

static void check_shared_memory(const call_t *call, const char *given) {
  char path[PATH_MAX];
  if (!read_redirected(call, (uintptr_t)given, path)) return;
  const char *name = strrchr(path, '/') + 1;
  CHECK(name == path + strlen(sandbox.shared_memory) + 1 && strcmp(name, given + strlen("/dev/shm/")) == 0);
  CHECK(name[0] && strcmp(name, ".") != 0 && strcmp(name, "..") != 0);
}

/* The kernel must find by the two parts what it finds by the whole. Nothing is opened but with O_PATH. */
static void check_place(const call_t *call, const char *path) {
  struct place place;
  if (!locate(&place, call, AT_FDCWD, (uintptr_t)path)) return;
  CHECK(!strchr(place.name, '/'));
  struct stat whole, parts;
  if (place.name[0] && path[strlen(path) - 1] != '/' && lstat(path, &whole) == 0) {
    CHECK(fstatat(place.parent_fd, place.name, &parts, AT_SYMLINK_NOFOLLOW) == 0 && parts.st_ino == whole.st_ino);
  }
  close(place.parent_fd);
}

static void fuzz_name(void) {
  struct input input = {.size = 0};
  for (uint32_t pieces = below(6); pieces-- > 0;) add_piece(&input);
  mutate(&input);
  /* A copy of its own size, so that the sanitizer sees a read past its end. */
  char *path = strdup(input.bytes);
  call_t call = {.pid = getpid()};
  check_number_in(path, "/proc/self/fd");
  check_number_in(path, "/dev/pts");
  check_shared_memory(&call, path);
  check_place(&call, path);
  free(path);
  counts.names++;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  __sanitizer_set_death_callback(name_round);
  check_frames_of_several_threads();
  driver_fd = memfd_create("driver", 0);
  before_leaving = jump_back;
  sandbox.shared_memory = "/the/private/folder";
  seed = strtoull(argv[1], NULL, 10);
  for (uint64_t rounds = strtoull(argv[2], NULL, 10); rounds-- > 0; seed++) {
    state = seed * 0x9e3779b97f4a7c15;
    fuzz_request();
    fuzz_address();
    fuzz_name();
  }
  printf("%" PRIu64 " fields read, %" PRIu64 " requests refused, %" PRIu64 " addresses, %" PRIu64 " names\n",
         counts.requests, counts.refusals, counts.addresses, counts.names);
  return 0;
}
