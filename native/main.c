/*
 * Usage: launcher NEWEST_LANDLOCK_ABI [SYSTEM_FOLDER]...
 *
 * Runs in an owner-only folder that holds the empty folders "root" and "overlay", and listens there on the sockets
 * "overlay.socket", for sandboxes with namespaces, and "directory.socket", for those without. It lives until its
 * standard input ends, and every sandbox dies with it.
 */
#include "launcher.h"

#include <poll.h>
#include <sched.h>
#include <sys/wait.h>

#define SANDBOX_NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)

/* A holder's connection is kept open until it is reaped. Its end thus tells the driver that the mounts are gone too. */
static struct holder {
  pid_t pid;
  int connection;
  bool has_namespaces;
  struct holder *next;
} * holders;

static void start_holder(int listener, bool has_namespaces, struct views *views) {
  int connection = accept_request(listener);
  if (connection < 0) return;
  uid_t uid = geteuid();
  gid_t gid = getegid();
  struct holder *holder = malloc(sizeof *holder);
  if (!holder || !open_views(views)) {
    send_failure(connection, holder ? "map the owners of the system folders" : "remember a sandbox");
    close(connection);
    free(holder);
    return;
  }

  pid_t pid = fork_into(has_namespaces ? SANDBOX_NAMESPACES : 0);
  if (pid == 0) {
    driver_fd = connection;
    sandbox.has_namespaces = has_namespaces;
    hold_sandbox(uid, gid, views);
  }
  if (pid > 0) {
    *holder = (struct holder){pid, connection, has_namespaces, holders};
    holders = holder;
  } else {
    send_failure(connection, has_namespaces ? "create namespaces" : "create a process");
    close(connection);
    free(holder);
  }
  for (size_t i = 0; i < views->count; i++) close(views->trees[i]);
}

static void reap_holders(void) {
  for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
    struct holder **link = &holders;
    while (*link && (*link)->pid != pid) link = &(*link)->next;
    struct holder *holder = *link;
    if (!holder) continue;
    *link = holder->next;
    close(holder->connection);
    free(holder);
  }
}

/* Tells the driver the Landlock ABI and the folders that have a view, one to a line. */
static void announce(const struct views *views) {
  char *text;
  size_t size;
  FILE *stream = open_memstream(&text, &size);
  if (!stream) fail("write the greeting");
  fprintf(stream, "%d", landlock_abi());
  for (size_t i = 0; i < views->count; i++) fprintf(stream, "\n%s", views->paths[i]);
  fclose(stream);
  send_frame(FRAME_READY, text, size);
  free(text);
}

/* A ping is an empty block. False at the end of the input. */
static bool answer_ping(void) {
  uint32_t size;
  if (read(STDIN_FILENO, &size, sizeof size) <= 0) return false;
  send_text(FRAME_READY, "alive");
  return true;
}

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  if (strcmp(argv[1], "--guard") == 0) guard_server(argv + 2);
  landlock_abi_cap = atoi(argv[1]);
  umask(022);
  signal(SIGPIPE, SIG_IGN);
  struct views views, no_views = {0};
  choose_views(&views, argv + 2);
  int overlays = listen_at("overlay.socket"), directories = listen_at("directory.socket");
  int children = watch_children();
  announce(&views);

  struct pollfd events[] = {
      {STDIN_FILENO, POLLIN, 0}, {children, POLLIN, 0}, {overlays, POLLIN, 0}, {directories, POLLIN, 0}};
  for (;;) {
    MUST(poll(events, COUNT(events), -1), "wait for requests");
    if (events[0].revents && !answer_ping()) break;
    if (events[1].revents) {
      clear_child_events(children);
      reap_holders();
    }
    if (events[2].revents) start_holder(overlays, true, &views);
    if (events[3].revents) start_holder(directories, false, &no_views);
  }
  for (struct holder *holder = holders; holder; holder = holder->next) {
    kill(holder->pid, holder->has_namespaces ? SIGKILL : SIGTERM);
  }
  while (wait(NULL) > 0) continue;
  return 0;
}
