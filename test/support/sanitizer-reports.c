/*
 * Linked into a launcher that is built with sanitizers. Its processes have no standard error and may open no file, so
 * what a sanitizer prints goes to the file REPORTS, through a mapping that every fork inherits.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
  atomic_size_t size;
  char text[1 << 20];
} * reports;

/* Its processes end with _exit(), and leave their memory to the kernel. */
const char *__asan_default_options(void) { return "detect_leaks=0"; }

void __sanitizer_on_print(const char *text) {
  size_t length = strlen(text), start = reports ? atomic_fetch_add(&reports->size, length) : 0;
  if (reports && start + length <= sizeof reports->text) memcpy(reports->text + start, text, length);
}

/* Given "overflow" or "overrun", it makes that mistake, to show that a report arrives. */
__attribute__((constructor)) static void start(int argc, char **argv) {
  int fd = open(REPORTS, O_RDWR | O_CREAT, 0600);
  if (fd < 0 || ftruncate(fd, sizeof *reports) < 0) abort();
  reports = mmap(NULL, sizeof *reports, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (reports == MAP_FAILED) abort();
  close(fd);

  volatile int largest = INT_MAX;
  char *volatile word = strdup("word");
  if (argc == 2 && strcmp(argv[1], "overflow") == 0) exit(largest + argc);
  if (argc == 2 && strcmp(argv[1], "overrun") == 0) exit(word[5]);
  free(word);
}
