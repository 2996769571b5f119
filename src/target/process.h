/* A handle on one process. Reads through it fail once it is gone, even if its pid is reused. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "util/error.h"
#include "util/list.h"

struct process {
    pid_t pid;
    int dir; /* /proc/PID */
};

/* A stat file, of a process or of a thread. */
struct proc_stat {
    char name[32]; /* clean */
    char state;
    pid_t parent;
    bool is_fork;    /* it has run no program of its own */
    bool is_ending;  /* its first thread has been killed, or has begun to exit */
    int wait_status; /* of a zombie. It reads 0 without the right to see it */
    uint64_t minor_faults, major_faults, user_ticks, system_ticks, threads, start_ticks;
    uint64_t virtual_bytes, resident_pages, code_start, stack_start, core;
};

typedef LIST_OF(pid_t) pid_list;
typedef LIST_OF(uint64_t) inode_list;

bool process_open(struct process *process, pid_t pid, struct error *error);
void process_close(struct process *process);
bool process_stat(const struct process *process, struct proc_stat *stat);

/* How it has ended, as waitpid tells its parent, or -1. Once the parent has asked, only the `pidfd`
 * knows, and only since Linux 6.15. */
int process_wait_status(const struct process *process, int pidfd);

/* Stops it, and waits briefly until no thread of it runs; or lets it go on. */
void process_hold(const struct process *process, bool is_held);

/* Whether an entry of its environment begins so. */
bool process_has_variable(const struct process *process, const char *prefix);

/* Appends them. A kernel without CONFIG_PROC_CHILDREN shows none. */
void process_children(const struct process *process, pid_list *children);

/* Replaces the list with its sockets, in the order of their descriptors. */
void process_sockets(const struct process *process, inode_list *inodes);

/* Replaces `ids` with the numbers in a folder, in order: "task" of a process, or "/proc". */
bool proc_list_ids(int dir, const char *folder, pid_list *ids);
int proc_compare_ids(const void *left, const void *right);

bool proc_stat_parse(const char *line, struct proc_stat *stat);

/* The run time of all its threads, ended ones too, or 0. This goes by the pid alone. */
uint64_t process_cpu_ns(const struct process *process);

/* Its id in its own pid namespace. */
pid_t process_inner_pid(const struct process *process);

/* The process that a thread belongs to, or `tid` itself if that cannot be read. */
pid_t proc_group_of(pid_t tid);

/* A zombie is still running if only its first thread has ended. */
bool proc_has_exited(const struct proc_stat *stat);

uint64_t proc_ticks_ns(uint64_t ticks);

/* The number after `label` at the start of a line, as in status and io; UINT64_MAX if none. */
uint64_t proc_labelled(const char *text, const char *label);
