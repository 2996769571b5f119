/* A process's threads, from procfs: their CPU use, and samples of what they are blocked in. */
#pragma once

#include "sensors/syscalls.h"
#include "target/process.h"

/* Zeroed, it has seen nothing. */
struct threads {
    LIST_OF(struct watched_thread) living; /* by id */
    LIST_OF(struct watched_thread) ended;  /* the busiest, for a report of the whole run */
    blocked_list blocked;
    uint64_t reads, read_ns, sampled_ns, cpu_ns;
    uint64_t unread_ns;     /* the time that the samples since the last read stand for */
    uint64_t explained_ns;  /* the process's CPU time, if no sleeper has run */
    uint64_t checked_ns;    /* when the sleepers' run times were last known */
    uint64_t next_sweep_ns; /* when they may all be read again */
    size_t sleepers, light_threads, skipped;
    bool is_list_current, is_32_bit;
    int read_denial, sample_denial; /* an errno, or 0 */
    unsigned open_files;
};

/* Finds the threads that have come and gone, and reads the totals of all. */
void threads_read(struct threads *threads, const struct process *process);

/* Puts the time since the last sample down to where each thread is now. */
void threads_sample(struct threads *threads, const struct process *process);

void threads_report(const struct threads *threads, struct snapshot *snapshot);
void threads_free(struct threads *threads);
