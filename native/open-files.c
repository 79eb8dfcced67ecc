/* The files that the processes below this one hold open. Several processes may hold the same one. */
#include "launcher.h"

struct search {
  bool (*is_wanted)(const struct stat *);
  struct open_files found;
  size_t capacity;
};

static void add_files(pid_t pid, int depth, void *context) {
  (void)depth;
  struct search *search = context;
  struct open_files *found = &search->found;
  DIR *descriptors = list_ids(live_thread_of(pid), "fd");
  if (!descriptors) return;
  for (struct dirent *entry; (entry = readdir(descriptors));) {
    struct stat status;
    if (entry->d_name[0] == '.' || fstatat(dirfd(descriptors), entry->d_name, &status, 0) < 0) continue;
    if (!search->is_wanted(&status)) continue;
    if (found->count == search->capacity) {
      search->capacity = 2 * search->capacity + 64;
      found->files = realloc(found->files, search->capacity * sizeof *found->files);
      if (!found->files) fail("list open files");
    }
    found->files[found->count++] = (struct open_file){status.st_dev, status.st_ino, bytes_of(&status)};
  }
  closedir(descriptors);
}

static int compare(const void *left, const void *right) {
  const struct open_file *a = left, *b = right;
  if (a->inode != b->inode) return a->inode < b->inode ? -1 : 1;
  return a->device == b->device ? 0 : a->device < b->device ? -1 : 1;
}

struct open_files list_open_files(bool (*is_wanted)(const struct stat *)) {
  struct search search = {.is_wanted = is_wanted};
  for_each_descendant(add_files, &search);
  if (search.found.count > 0) qsort(search.found.files, search.found.count, sizeof(struct open_file), compare);
  return search.found;
}

bool is_among(const struct open_files *list, dev_t device, ino_t inode) {
  struct open_file file = {device, inode, 0};
  return list->count > 0 && bsearch(&file, list->files, list->count, sizeof file, compare);
}

uint64_t bytes_of(const struct stat *status) { return 512 * (uint64_t)status->st_blocks; }

uint64_t bytes_held_open(bool (*is_wanted)(const struct stat *)) {
  struct open_files list = list_open_files(is_wanted);
  uint64_t bytes = 0;
  for (size_t i = 0; i < list.count; i++) {
    if (i == 0 || compare(&list.files[i - 1], &list.files[i]) != 0) bytes += list.files[i].bytes;
  }
  free(list.files);
  return bytes;
}
