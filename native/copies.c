/*
 * The init's copies of the sockets that its command has not yet connected or listened on. Nothing tells us when the
 * command closes one, so now and then we look for those that it still holds. The caller has the lock, in sockets.c.
 */
#include "launcher.h"

#define MAX_COPIES 8192
#define SOCKETS_PER_SWEEP 128

static struct copy copies[MAX_COPIES];
static size_t count, made_since_sweep;

struct copy *copy_with(ino_t inode) {
  for (size_t i = count; i-- > 0;) {
    if (copies[i].inode == inode) return &copies[i];
  }
  return NULL;
}

void release_copy(struct copy *copy) {
  close(copy->fd);
  *copy = copies[--count];
}

static bool is_socket(const struct stat *status) { return S_ISSOCK(status->st_mode); }

/* One look can miss a socket that is on its way between two processes, so it takes two. */
static void sweep(void) {
  struct open_files held = list_open_files(is_socket);
  for (size_t i = count; i-- > 0;) {
    bool was_missed = copies[i].is_missed;
    copies[i].is_missed = !is_among(&held, copies[i].device, copies[i].inode);
    if (was_missed && copies[i].is_missed) release_copy(&copies[i]);
  }
  free(held.files);
  made_since_sweep = 0;
}

struct copy *keep_copy(int fd) {
  if (count == MAX_COPIES || (++made_since_sweep >= SOCKETS_PER_SWEEP && count >= SOCKETS_PER_SWEEP)) sweep();
  if (count == MAX_COPIES) return NULL;
  struct stat status;
  MUST(fstat(fd, &status), "look at a socket");
  copies[count] = (struct copy){.device = status.st_dev, .inode = status.st_ino, .fd = fd};
  return &copies[count++];
}
