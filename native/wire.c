#include "launcher.h"

#include <pthread.h>
#include <stdarg.h>
#include <sys/uio.h>

int driver_fd = STDOUT_FILENO;
void (*before_leaving)(void);

void leave(int code) {
  void (*undo)(void) = before_leaving;
  if (undo) undo();
  _exit(code);
}

/* A frame is a type byte, a 32-bit size and the payload. Both supported architectures are little-endian. */
static bool write_whole(int fd, enum frame type, const void *payload, size_t size) {
  struct __attribute__((packed)) {
    uint8_t type;
    uint32_t size;
  } header = {type, size};
  struct iovec parts[] = {{&header, sizeof header}, {(void *)payload, size}};
  while (parts[0].iov_len + parts[1].iov_len > 0) {
    ssize_t written = writev(fd, parts, COUNT(parts));
    if (written < 0) return false;
    for (size_t i = 0; i < COUNT(parts); i++) {
      size_t taken = (size_t)written < parts[i].iov_len ? (size_t)written : parts[i].iov_len;
      parts[i] = (struct iovec){(char *)parts[i].iov_base + taken, parts[i].iov_len - taken};
      written -= taken;
    }
  }
  return true;
}

/* Any thread may report a failure, and a long frame takes several writes. */
static bool write_frame(int fd, enum frame type, const void *payload, size_t size) {
  static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&writing);
  bool is_written = write_whole(fd, type, payload, size);
  pthread_mutex_unlock(&writing);
  return is_written;
}

void send_frame(enum frame type, const void *payload, size_t size) {
  if (!write_frame(driver_fd, type, payload, size)) leave(1);
}

void send_failure(int fd, const char *operation) {
  char text[2 * PATH_MAX];
  snprintf(text, sizeof text, "cannot %s: %s", operation, strerror(errno));
  write_frame(fd, FRAME_FAILURE, text, strlen(text));
}

void send_text(enum frame type, const char *format, ...) {
  char text[2 * PATH_MAX];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  send_frame(type, text, strlen(text));
}

void fail(const char *format, ...) {
  int cause = errno;
  char operation[PATH_MAX];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(operation, sizeof operation, format, arguments);
  va_end(arguments);
  errno = cause;
  send_failure(driver_fd, operation);
  leave(1);
}

static bool receive_exactly(void *buffer, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = read(driver_fd, (char *)buffer + done, size - done);
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

bool receive_block(struct block *block) {
  uint32_t size;
  if (!receive_exactly(&size, sizeof size)) return false;
  char *bytes = malloc((size_t)size + 1);
  if (!bytes) fail("hold a request of %u bytes", size);
  bytes[size] = '\0';
  *block = (struct block){bytes, bytes + size};
  if (receive_exactly(bytes, size)) return true;
  free(bytes);
  return false;
}

static _Noreturn void refuse_request(void) {
  errno = EPROTO;
  fail("read the request");
}

char *next_word(struct block *block) {
  if (block->next >= block->end) refuse_request();
  char *word = block->next;
  block->next += strlen(word) + 1;
  return word;
}

uint64_t next_number(struct block *block, uint64_t most) {
  const char *word = next_word(block);
  errno = 0;
  uint64_t number = strtoull(word, NULL, 10);
  if (!word[0] || word[strspn(word, "0123456789")] || errno || number > most) refuse_request();
  return number;
}

char **next_list(struct block *block) {
  /* Each word takes a byte at least. */
  size_t count = next_number(block, block->end - block->next);
  struct block words_ahead = *block;
  for (size_t i = 0; i < count; i++) next_word(&words_ahead);
  char **words = calloc(count + 1, sizeof *words);
  if (!words) fail("hold %zu words", count);
  for (size_t i = 0; i < count; i++) words[i] = next_word(block);
  return words;
}
