/*
 * The sandbox launcher. It is mechanism only: activities/sandbox decides what a sandbox shows.
 *
 *   launcher       main.c      one per worker; forks a holder for each connection
 *    holder        holder.c    one per sandbox; owns its namespaces and mounts; forks an init for each connection
 *     init         command.c   one per command; process 1 of the command's own PID namespace
 *      command
 *
 * Any step that fails ends its process with a report, so no command runs half confined.
 * Include this file first: it selects the C library's feature set.
 */
#pragma once
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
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
/* Reports the operation and errno to the driver, and exits. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define MUST(call, ...)                 \
  ({                                    \
    long result_ = (call);              \
    if (result_ < 0) fail(__VA_ARGS__); \
    result_;                            \
  })

/* system.c */

int listen_at(const char *name);
/* fork(), into new namespaces. */
pid_t fork_into(unsigned long namespaces);
/* A descriptor that is readable when a child has changed state. */
int watch_children(void);
void clear_child_events(int fd);
void close_all_except(const int *kept, size_t count);
void write_text(const char *path, const char *text);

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
void open_views(struct views *views);

/* mounts.c */

struct root {
  int overlay_fd;
  /* The Landlock ruleset that matches the mounts. */
  int ruleset_fd;
};

/* Builds the root folder that the plan describes, and moves this process into it. */
struct root enter_root(struct block *plan, const struct views *views);

/* confine.c */

int landlock_abi(void);
int create_ruleset(void);
void allow_reading(int ruleset_fd, int folder_fd);
void allow_writing(int ruleset_fd, int folder_fd);
/* From now on no program gains a privilege by being run. The caller keeps those that it has. */
void forbid_new_privileges(void);
void drop_privileges(int ruleset_fd);

/* seccomp.c */

/* Filters the calling thread and its future children. Returns the descriptor on which their renames arrive. */
int filter_system_calls(void);

/* renames.c */

/* Starts a thread with the caller's present rights. It waits for serve_renames(). */
void start_rename_server(void);
void serve_renames(int listener_fd);
/* Returns once no folder is half moved, and none will be. */
void finish_renames(void);

/* copy-up.c */

/* Replaces a folder by an equal one that lies wholly in the upper layer. On failure, -1, and its content is as before.
 */
int copy_up_folder(int parent_fd, const char *name);
/* Makes a copy-up in another thread give up, unless it is nearly done. */
void abandon_copy_up(void);

/* pause.c */

void pause_commands(void);
void resume_commands(void);

/* holder.c, command.c */

_Noreturn void hold_sandbox(uid_t host_uid, gid_t host_gid, const struct views *views);
_Noreturn void run_command(int ruleset_fd);
