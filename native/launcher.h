/*
 * The sandbox launcher. It is mechanism only: activities/sandbox decides what a sandbox shows.
 *
 *   launcher       main.c      one per worker; forks a holder for each connection
 *    holder        holder.c    one per sandbox; owns its rules, mounts and relays; forks an init for each connection
 *     init         command.c   one per command; adopts its orphans, answers its trapped calls, watches its limits
 *      command
 *
 * A sandbox either has namespaces and mounts (mounts.c), or has none and relies on Landlock (rules.c) and on its init,
 * which makes the calls that Landlock cannot judge (sockets.c, metadata.c, targets.c, devices.c).
 *
 * Any step that fails ends its process with a report, so no command runs half confined.
 * Include this file first: it selects the C library's feature set.
 */
#pragma once
#define _GNU_SOURCE

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/limits.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* What a holder sets up and its inits inherit. */
extern struct sandbox {
  bool has_namespaces;
  /* The Landlock ruleset of its commands. */
  int ruleset_fd;
  /* The files and folders that they may change, free of links. */
  char **writable;
  size_t writable_count;
  /* Without namespaces: the ruleset of its inits, and the folder that stands in for /dev/shm. */
  int init_ruleset_fd;
  const char *shared_memory;
} sandbox;

/* wire.c: talk with the driver, whose side is activities/sandbox/wire.ts. */

enum frame { FRAME_READY = 1, FRAME_FAILURE, FRAME_STDOUT, FRAME_STDERR, FRAME_EXIT };

/* A length-prefixed message. Most hold NUL-terminated words, which next_word() consumes. */
struct block {
  char *next, *end;
};

/* This process's connection to the driver. */
extern int driver_fd;

void send_frame(enum frame type, const void *payload, size_t size);
void send_text(enum frame type, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Reports the operation and errno on another connection, and goes on. */
void send_failure(int fd, const char *operation);
/* False once the driver has hung up. */
bool receive_block(struct block *block);
char *next_word(struct block *block);
/* Fails unless the word is a decimal number, and no larger than `most`. */
uint64_t next_number(struct block *block, uint64_t most);
/* COUNT WORD..., as an array that ends in NULL. */
char **next_list(struct block *block);
/* What this process must undo however it ends, if anything. */
extern void (*before_leaving)(void);
_Noreturn void leave(int code);
/* Reports the operation and errno to the driver, and leaves. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define MUST(call, ...)                 \
  ({                                    \
    long result_ = (call);              \
    if (result_ < 0) fail(__VA_ARGS__); \
    result_;                            \
  })

/* system.c */

int listen_at(const char *name);
/* -1 on a failure, which is that request's alone. */
int accept_request(int listener);
/* fork(), into new namespaces. */
pid_t fork_into(unsigned long namespaces);
/* A descriptor that is readable when a child has changed state, or after adopt_orphans() the parent has died. */
int watch_children(void);
/* Leaves if the parent has died. */
void clear_child_events(int fd);
/* Does for a process without a PID namespace what the kernel does for a process 1: no descendant outlives it. */
void adopt_orphans(void);
/* False if too many run already. */
bool start_thread(void *(*run)(void *), void *argument);
/* N, if the path is FOLDER/N or lies below that. Then `rest` is what follows, without its slash. Otherwise -1. */
int number_in_path(const char *path, const char *folder, const char **rest);
void close_all_except(const int *kept, size_t count);
void write_text(const char *path, const char *text);

/* proc.c */

/* Reads the start of a small file as a string. False if it is empty or gone. */
bool read_text(char *text, size_t capacity, const char *path_format, ...) __attribute__((format(printf, 3, 4)));
/* The number after a label in such a text, or `otherwise`. */
long number_after(const char *text, const char *label, long otherwise);
/* Opens a process's "task" or "fd", or gives NULL. next_id() gives -1 at its end. */
DIR *list_ids(pid_t pid, const char *folder);
int next_id(DIR *ids);
/* A task that is gone has the state X. */
char state_of(pid_t pid, pid_t thread);
/* Once its main thread has exited, a process shows its memory and descriptors only under another thread's id. */
pid_t live_thread_of(pid_t pid);
/* Call it after a failure. To a reader that lacks descriptors or memory, every process seems to be gone. */
void note_shortage(void);
/* Whether this thread has met such a lack since it last asked. If so, sets errno. */
bool take_shortage(void);

/* tree.c: the processes below this one. */

/* Parents come first, and children have depth 1. A process that is born or adopted meanwhile may be missed. */
void for_each_descendant(void (*visit)(pid_t pid, int depth, void *context), void *context);
bool is_descendant(pid_t thread);
/* False if it is gone, even if its id is now another process's. */
bool signal_descendant(pid_t pid, int number);
/* Has the kernel kill a child's process group when this process ends, even by SIGKILL. */
void tie_group(pid_t group);
void kill_descendants(void);
/* waitpid() for any child, without waiting. */
pid_t reap_child(int *status);
/* Kills and reaps until none is left. */
void end_descendants(void);

/* open-files.c */

struct open_files {
  struct open_file {
    dev_t device;
    ino_t inode;
    uint64_t bytes;
  } * files;
  size_t count;
};

/* The caller frees `files`. */
struct open_files list_open_files(bool (*is_wanted)(const struct stat *));
bool is_among(const struct open_files *list, dev_t device, ino_t inode);
/* The space that a file takes. */
uint64_t bytes_of(const struct stat *status);
uint64_t bytes_held_open(bool (*is_wanted)(const struct stat *));

/* views.c: system folders as a stranger sees them, for a worker that is root. */

#define MAX_VIEWS 16

struct views {
  size_t count;
  const char *paths[MAX_VIEWS];
  /* Detached mounts, which one sandbox uses up. */
  int trees[MAX_VIEWS];
};

/* Keeps those of the folders that the kernel can show this way, which may be none. */
void choose_views(struct views *views, char **folders);
/* On failure, none is open. */
bool open_views(struct views *views);

/* mounts.c */

/* Builds the root folder that the plan describes, and moves this process into it. Returns the overlay. */
int enter_root(struct block *plan, const struct views *views);

/* rules.c */

/* Builds the rulesets that the plan describes, and enters its working directory. */
void adopt_rules(struct block *plan);
/* Opens an existing path below a folder, through no link. */
int open_granted(int folder_fd, const char *path);
void note_writable(const char *folder, const char *path);
/* Whether an open file is one of sandbox.writable, or lies in one. */
bool is_writable(int fd);

/* confine.c */

extern int landlock_abi_cap;
int landlock_abi(void);
int create_ruleset(void);
int create_init_ruleset(void);
void allow_listing(int fd);
void allow_reading(int fd);
void allow_writing(int fd);
/* From now on no program gains a privilege by being run. The caller keeps those that it has. */
void forbid_new_privileges(void);
void enforce_ruleset(int ruleset_fd);
void drop_privileges(int ruleset_fd);

/* seccomp.c */

/* Filters the calling thread and its future children. Returns the descriptor on which their trapped calls arrive. */
int filter_system_calls(void);

/* supervisor.c: answers trapped calls. */

typedef struct seccomp_notif call_t;

/* What a handler returns, if not the call's result or a negated error number. */
enum { LEAVE_TO_KERNEL = -5000, ANSWERED_ELSEWHERE, NOT_MINE };

/* Starts a thread with the caller's present rights. It waits for supervise(). */
void start_supervisor(void);
void supervise(int listener_fd);
void answer(uint64_t id, long result);
/* Has the call return a copy of the descriptor. The result is for the handler to return. */
long answer_with_descriptor(const call_t *call, int fd, bool closes_on_exec);
/* 0, or the negated errno after a call that failed. */
long outcome_of(long result);
bool read_memory(const call_t *call, uint64_t address, void *buffer, size_t size);
bool read_string(const call_t *call, uint64_t address, char *text, size_t capacity);
/* Opens with O_PATH what the caller means by a folder's descriptor and a path. An empty path is the descriptor. */
int open_as_caller(const call_t *call, int folder_fd, const char *path, int flags);

/* Handlers, each in the file of its name. */

long handle_renames(const call_t *call);
long handle_sockets(const call_t *call);
long handle_metadata(const call_t *call);
long handle_targets(const call_t *call);
long handle_devices(const call_t *call);

/* renames.c */

/* Returns once no folder is half moved, and none will be. */
void finish_renames(void);

/* ports.c: which listener a port of the sandbox's loopback leads to. */

/* A real address. One of IPv4 is held in its mapped form. */
struct endpoint {
  struct in6_addr address;
  uint16_t port;
};

/* One socket, and where it listens or listened. */
struct listener {
  struct endpoint endpoint;
  uint32_t inode;
};

union socket_address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
};

struct in6_addr mapped_address(uint32_t v4);
bool is_wildcard(const struct in6_addr *address);
struct endpoint endpoint_of(const union socket_address *address);
/* Returns the size of the address, or 0 if that family cannot name the endpoint. */
socklen_t address_of(struct endpoint endpoint, int family, union socket_address *address);
int bind_to(int fd, int family, struct endpoint endpoint);
struct endpoint local_endpoint(int fd);
bool is_listening(uint16_t port);
/* The inode of the socket at the other end, or 0 unless that is of this user. */
uint32_t own_users_peer(int fd);
/* The rest is for a sandbox without namespaces. */
void create_port_table(void);
/* Differs between sandboxes, and is how each can have a port 3000. */
uint32_t own_address(int family);
void publish_port(int family, uint16_t port, int fd);
/* False unless a socket that was published for this port still listens. */
bool find_port(int family, uint16_t port, struct listener *listener);
bool still_listens(const struct listener *listener);

/* copies.c */

struct copy {
  dev_t device;
  ino_t inode;
  int fd, family;
  /* The port that the command asked for, or 0. */
  uint16_t port;
  bool is_mute, is_connecting, is_missed;
};

/* Takes over the descriptor, or gives NULL if there is no room. Keeping or releasing one copy may move the others. */
struct copy *keep_copy(int fd);
struct copy *copy_with(ino_t inode);
void release_copy(struct copy *copy);

/* handshakes.c */

void mark_listener(int fd);
/* connect(), for one call at a time on a socket. Takes over the descriptor. Returns 0 or a negated error number. */
long connect_to_listener(int fd, const struct listener *listener, const struct sockaddr *address, socklen_t size);

/* relay.c */

/* Reads the ports from the plan and listens on them. Returns a descriptor that is readable when a connection waits. */
int open_relay_ports(struct block *plan, const char *sandbox_name);
bool has_room_for_relay(void);
void start_relay(int ports_fd);
void forget_relay(pid_t pid);

/* limits.c */

/* Reads the limits from a command's request. Call it before the command starts, and watch_limits() after. */
void set_limits(struct block *request);
void watch_limits(void);
/* The name of the limit that the finished command went past, or "". */
const char *exceeded_limit(void);

/* memory.c */

struct usage {
  uint64_t processes, threads, private_bytes, shared_bytes;
};

void start_measuring_memory(void);
bool is_memfd(const struct stat *status);
/* Adds a process to a struct usage. Cheap, but counts a page once for each process that shares it. */
void add_resident(pid_t pid, int depth, void *usage);
bool has_memory_grown_past(uint64_t limit_bytes, const struct usage *resident);

/* disk.c */

void start_measuring_disk(void);
bool has_disk_grown_past(uint64_t limit_bytes);

/* copy-up.c */

/* Replaces a folder by an equal one that lies wholly in the upper layer. On failure, -1, and its content is as before.
 */
int copy_up_folder(int parent_fd, const char *name);
/* Makes a copy-up in another thread give up, unless it is nearly done. */
void abandon_copy_up(void);

/* pause.c */

void pause_commands(void);
void resume_commands(void);

/* guard.c: no part of a sandbox. It keeps other users from the local Temporal. */

_Noreturn void guard_server(char **arguments);

/* holder.c, command.c */

_Noreturn void hold_sandbox(uid_t host_uid, gid_t host_gid, const struct views *views);
_Noreturn void run_command(void);
