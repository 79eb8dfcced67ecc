/* A library for LD_PRELOAD. It has the launcher meet the rare event that a variable names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Read at the start, since an init takes on its command's variables. */
static const char *recycled_id, *fails_accept;

__attribute__((constructor)) static void start(void) {
  recycled_id = getenv("RECYCLED_ID");
  fails_accept = getenv("FAILS_ACCEPT");
  if (!getenv("HAS_SUPERVISOR")) return;
  /* As under WSL2's mirrored networking. */
  struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
  prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
  syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &(struct sock_fprog){1, &allow});
}

/* Every second call fails. */
int accept4(int fd, struct sockaddr *address, socklen_t *size, int flags) {
  static unsigned calls;
  errno = ENFILE;
  return fails_accept && calls++ % 2 == 0 ? -1 : syscall(SYS_accept4, fd, address, size, flags);
}

/* To its reader, a child whose id has been recycled since is a stranger in the list. A process sees it 50 times. */
FILE *fopen(const char *path, const char *mode) {
  static unsigned times;
  FILE *file = ((FILE * (*)(const char *, const char *)) dlsym(RTLD_NEXT, "fopen"))(path, mode);
  if (!file || !recycled_id || !strstr(path, "/children") || times == 50) return file;
  char children[4096];
  children[fread(children, 1, sizeof children - 1, file)] = '\0';
  if (!children[0]) return file;
  fclose(file);
  times++;
  file = fmemopen(NULL, 2 * sizeof children, "w+");
  fprintf(file, "%s%s ", children, recycled_id);
  rewind(file);
  return file;
}
