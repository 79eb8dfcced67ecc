/*
 * The holder stands above all processes of a sandbox, and they end when it does.
 *
 * It greets the driver with its process id on the host. Its first request names the socket for commands, followed by
 * the ports to relay and the plan of the files. Later requests are "pause", "resume" and "listening PORT". It
 * exits when the driver hangs up.
 */
#include "launcher.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

struct sandbox sandbox;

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

static void start_command(int listener) {
  int connection = accept_request(listener);
  if (connection < 0) return;
  pid_t pid = fork_into(sandbox.has_namespaces ? CLONE_NEWPID | CLONE_NEWNS : 0);
  if (pid == 0) {
    driver_fd = connection;
    before_leaving = NULL;
    run_command();
  }
  if (pid < 0) send_failure(connection, "create a process");
  close(connection);
}

static void obey_driver(void) {
  struct block request;
  if (!receive_block(&request)) leave(0);
  char *order = next_word(&request);
  bool is_so = true;
  if (strcmp(order, "pause") == 0) {
    pause_commands();
  } else if (strcmp(order, "resume") == 0) {
    resume_commands();
  } else {
    is_so = is_listening(next_number(&request, UINT16_MAX));
  }
  free(order);
  send_text(FRAME_READY, is_so ? "yes" : "no");
}

static void reap_children(void) {
  int status;
  for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    /* An init that was killed has left its command to this process. */
    if (!sandbox.has_namespaces && WIFSIGNALED(status)) leave(1);
    forget_relay(pid);
  }
}

static _Noreturn void serve(int listener, int ports) {
  int children = watch_children();
  struct pollfd events[] = {{driver_fd, POLLIN, 0}, {children, POLLIN, 0}, {listener, POLLIN, 0}, {ports, POLLIN, 0}};
  for (;;) {
    events[3].fd = has_room_for_relay() ? ports : -1;
    MUST(poll(events, COUNT(events), -1), "wait for commands");
    if (events[0].revents) obey_driver();
    if (events[1].revents) {
      clear_child_events(children);
      reap_children();
    }
    if (events[2].revents) start_command(listener);
    if (events[3].revents) start_relay(ports);
  }
}

static void set_up_overlay(struct block *plan, const struct views *views) {
  /* The driver opens the overlay through /proc, and checks by the device that it reached this process. */
  struct stat overlay;
  int overlay_fd = enter_root(plan, views);
  MUST(fstat(overlay_fd, &overlay), "look at the overlay");
  send_text(FRAME_READY, "%d %ju", overlay_fd, (uintmax_t)overlay.st_dev);
}

static void set_up_directory(struct block *plan) {
  char v4[INET_ADDRSTRLEN], v6[INET_ADDRSTRLEN];
  adopt_rules(plan);
  /* For its scope: no signal of the holder's can then reach a process outside the sandbox. */
  enforce_ruleset(MUST(dup(sandbox.init_ruleset_fd), "copy a descriptor"));
  inet_ntop(AF_INET, &(uint32_t){htonl(own_address(AF_INET))}, v4, sizeof v4);
  inet_ntop(AF_INET, &(uint32_t){htonl(own_address(AF_INET6))}, v6, sizeof v6);
  send_text(FRAME_READY, "%s %s", v4, v6);
}

static void take_identity(struct block *plan, uid_t host_uid, gid_t host_gid) {
  const char *id = next_word(plan), *host_name = next_word(plan);
  write_text("/proc/self/setgroups", "deny");
  map_id("/proc/self/uid_map", id, host_uid);
  map_id("/proc/self/gid_map", id, host_gid);
  MUST(sethostname(host_name, strlen(host_name)), "set the host name");
}

void hold_sandbox(uid_t host_uid, gid_t host_gid, const struct views *views) {
  forget_launcher(views);
  if (sandbox.has_namespaces) {
    MUST(prctl(PR_SET_PDEATHSIG, SIGKILL), "tie the sandbox to the launcher");
    raise_loopback();
  } else {
    adopt_orphans();
    create_port_table();
  }
  char host_pid[16] = "";
  MUST(readlink("/proc/self", host_pid, sizeof host_pid - 1), "read /proc/self");
  MUST(access("/proc/thread-self/children", R_OK), "list child processes (CONFIG_PROC_CHILDREN)");
  /* If memory runs out before a limit is reached, the kernel takes a command and not the worker. */
  write_text("/proc/self/oom_score_adj", "1000");
  forbid_new_privileges();
  send_text(FRAME_READY, "%s", host_pid);

  struct block plan;
  if (!receive_block(&plan)) leave(0);
  if (sandbox.has_namespaces) take_identity(&plan, host_uid, host_gid);
  const char *name = next_word(&plan);
  int listener = listen_at(name), ports = open_relay_ports(&plan, name);
  if (sandbox.has_namespaces) {
    set_up_overlay(&plan, views);
  } else {
    set_up_directory(&plan);
  }
  serve(listener, ports);
}
