/* Reads /proc, where anything may be gone by the time that it is opened. */
#include "launcher.h"

#include <stdarg.h>

static _Thread_local int shortage;

void note_shortage(void) {
  if (errno == EMFILE || errno == ENFILE || errno == ENOMEM) shortage = errno;
}

bool take_shortage(void) {
  int cause = shortage;
  shortage = 0;
  if (cause) errno = cause;
  return cause != 0;
}

bool read_text(char *text, size_t capacity, const char *path_format, ...) {
  char path[128];
  va_list arguments;
  va_start(arguments, path_format);
  vsnprintf(path, sizeof path, path_format, arguments);
  va_end(arguments);
  int fd = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t size = fd < 0 ? -1 : read(fd, text, capacity - 1);
  if (size < 0) note_shortage();
  if (fd >= 0) close(fd);
  text[size > 0 ? size : 0] = '\0';
  return size > 0;
}

long number_after(const char *text, const char *label, long otherwise) {
  const char *found = strstr(text, label);
  return found ? strtol(found + strlen(label), NULL, 0) : otherwise;
}

DIR *list_ids(pid_t pid, const char *folder) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/%s", pid, folder);
  DIR *ids = opendir(path);
  if (!ids) note_shortage();
  return ids;
}

int next_id(DIR *ids) {
  for (struct dirent *entry; (entry = readdir(ids));) {
    if (entry->d_name[0] != '.') return atoi(entry->d_name);
  }
  return -1;
}

char state_of(pid_t pid, pid_t thread) {
  char text[256];
  /* The program's name comes first, in brackets, and may hold any character. */
  char *name_end = read_text(text, sizeof text, "/proc/%d/task/%d/stat", pid, thread) ? strrchr(text, ')') : NULL;
  return name_end ? name_end[2] : 'X';
}

pid_t live_thread_of(pid_t pid) {
  DIR *threads = state_of(pid, pid) == 'Z' ? list_ids(pid, "task") : NULL;
  if (!threads) return pid;
  pid_t thread;
  while ((thread = next_id(threads)) > 0 && strchr("ZX", state_of(pid, thread))) continue;
  closedir(threads);
  return thread > 0 ? thread : pid;
}
