/*
 * The holder is process 1 of a sandbox, so the kernel ends every command when it ends.
 *
 * It greets the driver with its process id on the host. Its first request names the user, the host name and the socket
 * for commands, followed by the plan of the root folder. Later requests are "pause" and "resume". It exits when the
 * driver hangs up.
 */
#include "launcher.h"

#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

static void map_id(const char *map, const char *inside, unsigned outside) {
  char line[64];
  snprintf(line, sizeof line, "%s %u 1", inside, outside);
  write_text(map, line);
}

static void raise_loopback(void) {
  struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP};
  int fd = MUST(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "create a socket");
  MUST(ioctl(fd, SIOCSIFFLAGS, &request), "bring up the loopback interface");
  close(fd);
}

static void forget_launcher(const struct views *views) {
  int kept[MAX_VIEWS + 1] = {driver_fd};
  memcpy(kept + 1, views->trees, views->count * sizeof(int));
  close_all_except(kept, views->count + 1);
  int null = MUST(open("/dev/null", O_RDWR), "open /dev/null");
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) MUST(dup2(null, fd), "replace a standard stream");
  close(null);
}

static void start_command(int listener, int ruleset_fd) {
  int connection = MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC), "accept a command");
  pid_t pid = fork_into(CLONE_NEWPID | CLONE_NEWNS);
  if (pid == 0) {
    driver_fd = connection;
    run_command(ruleset_fd);
  }
  if (pid < 0) send_failure(connection, "create a process");
  close(connection);
}

static bool obey_driver(void) {
  struct block request;
  if (!receive_block(&request)) return false;
  if (strcmp(request.next, "pause") == 0) {
    pause_commands();
  } else {
    resume_commands();
  }
  free(request.next);
  send_text(FRAME_READY, "done");
  return true;
}

static void serve(int listener, int ruleset_fd) {
  int children = watch_children();
  struct pollfd events[] = {{driver_fd, POLLIN, 0}, {children, POLLIN, 0}, {listener, POLLIN, 0}};
  for (;;) {
    MUST(poll(events, COUNT(events), -1), "wait for commands");
    if (events[0].revents && !obey_driver()) return;
    if (events[1].revents) {
      clear_child_events(children);
      while (waitpid(-1, NULL, WNOHANG) > 0) continue;
    }
    if (events[2].revents) start_command(listener, ruleset_fd);
  }
}

void hold_sandbox(uid_t host_uid, gid_t host_gid, const struct views *views) {
  MUST(prctl(PR_SET_PDEATHSIG, SIGKILL), "tie the sandbox to the launcher");
  forget_launcher(views);
  char host_pid[16] = "";
  MUST(readlink("/proc/self", host_pid, sizeof host_pid - 1), "read /proc/self");
  raise_loopback();
  forbid_new_privileges();
  send_text(FRAME_READY, "%s", host_pid);

  struct block request;
  if (!receive_block(&request)) _exit(0);
  const char *id = next_word(&request), *host_name = next_word(&request);
  write_text("/proc/self/setgroups", "deny");
  map_id("/proc/self/uid_map", id, host_uid);
  map_id("/proc/self/gid_map", id, host_gid);
  MUST(sethostname(host_name, strlen(host_name)), "set the host name");
  int listener = listen_at(next_word(&request));
  struct root root = enter_root(&request, views);

  /* The driver opens the overlay through /proc, and checks by the device that it reached this process. */
  struct stat overlay;
  MUST(fstat(root.overlay_fd, &overlay), "look at the overlay");
  send_text(FRAME_READY, "%d %ju", root.overlay_fd, (uintmax_t)overlay.st_dev);
  serve(listener, root.ruleset_fd);
  _exit(0);
}
