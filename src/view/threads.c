/* What the threads do, and where they block. */
#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "view/tables.h"

struct thread_row {
    double tid;
    const char *name;
    double cpu_pct, user_pct, system_pct, core, wait_ms;
    double running_pct, runnable_pct, blocked_pct, voluntary, forced;
    double spin_pct, ipc, cache_misses;
};

/* clang-format off */
static const struct column thread_columns[] = {
    COLUMN(thread_row, tid,          "TID",     UNIT_ID,      5,  0, 0, "the thread's id"),
    COLUMN(thread_row, name,         "THREAD",  UNIT_TEXT,    12, 0, 0, "its name"),
    COLUMN(thread_row, cpu_pct,      "CPU",     UNIT_PERCENT, 5,  0, COLUMN_BAR,
           "the share of time that it ran"),
    COLUMN(thread_row, user_pct,     "USER",    UNIT_PERCENT, 5,  4, 0, "the part in the program"),
    COLUMN(thread_row, system_pct,   "SYS",     UNIT_PERCENT, 5,  4, 0, "the part in the kernel"),
    COLUMN(thread_row, core,         "CORE",    UNIT_ID,      4,  2, 0, "where it last ran"),
    DATA_COLUMN(thread_row, wait_ms,     UNIT_MILLIS,  "time on a run queue"),
    DATA_COLUMN(thread_row, running_pct, UNIT_PERCENT, "the share of time on a core"),
    COLUMN(thread_row, runnable_pct, "WAIT",    UNIT_PERCENT, 5,  1, 0,
           "the share of time that it was ready to run, but had no core"),
    COLUMN(thread_row, blocked_pct,  "BLOCKED", UNIT_PERCENT, 7,  5, 0,
           "the share of time that it slept"),
    COLUMN(thread_row, voluntary,    "VOL",     UNIT_COUNT,   5,  6, 0, "times it gave its core up"),
    COLUMN(thread_row, forced,       "FORCED",  UNIT_COUNT,   6,  6, 0, "times its core was taken"),
    COLUMN(thread_row, spin_pct,     "SPIN",    UNIT_PERCENT, 6,  3, COLUMN_OPTIONAL,
           "of its CPU time, what it spent at a barrier; sampled with the hot functions"),
    COLUMN(thread_row, ipc,          "IPC",     UNIT_NUMBER,  4,  3, COLUMN_OPTIONAL,
           "instructions a cycle, where the CPU has counters"),
    COLUMN(thread_row, cache_misses, "MISSES",  UNIT_COUNT,   6,  3, COLUMN_OPTIONAL,
           "cache misses, where the CPU has counters"),
    { 0 },
};
/* clang-format on */

/* The kernel adds up run time and waits only now and then, so one interval can get too much. */
static double at_most(double value, double limit)
{
    return value > limit ? limit : value;
}

static int compare_tid(const void *tid, const void *profile)
{
    uint64_t left = *(const uint64_t *)tid, right = ((const struct thread_profile *)profile)->tid;
    return (left > right) - (left < right);
}

static void add_profile(struct thread_row *row, const struct snapshot *delta, uint64_t tid)
{
    const struct thread_profile *profile =
        delta->profiles.count
            ? bsearch(&tid, delta->profiles.at, delta->profiles.count, sizeof *profile, compare_tid)
            : NULL;
    if (!profile)
        return;
    row->spin_pct = at_most(100 * ratio(figure(profile->spinning), figure(profile->samples)), 100);
    row->ipc = ratio(figure(profile->instructions), figure(profile->cycles));
    /* A profile stays in the list when sampling ends, and then its zeros were not measured. */
    if (figure(profile->cycles) > 0)
        row->cache_misses = figure(profile->cache_misses);
}

static void add_shares(struct thread_row *row, const struct thread *thread)
{
    double seen = figure(thread->seen_ns), user = figure(thread->user_ns);
    double ticks = user + figure(thread->system_ns);
    double run = thread->run_ns == UNKNOWN ? ticks : figure(thread->run_ns);
    row->cpu_pct = row->running_pct = at_most(100 * ratio(run, seen), 100);
    row->user_pct = run == 0 ? 0 : row->cpu_pct * ratio(user, ticks);
    row->system_pct = row->cpu_pct - row->user_pct;
    row->runnable_pct = at_most(100 * ratio(figure(thread->wait_ns), seen), 100);
    row->runnable_pct = at_most(row->runnable_pct, 100 - row->running_pct);
    row->blocked_pct = 100 - row->running_pct - row->runnable_pct;
}

static void fill_threads(struct table *table, const struct scope *scope)
{
    FOR_EACH (thread, scope->delta->threads) {
        if (!thread->seen_ns || (scope->tid && thread->tid != scope->tid))
            continue;
        struct thread_row *row = table_add(table);
        row->tid = figure(thread->tid);
        row->name = thread->name;
        row->core = figure(thread->core);
        row->wait_ms = figure(thread->wait_ns) / NS_PER_MS;
        row->voluntary = figure(thread->voluntary);
        row->forced = figure(thread->forced);
        add_shares(row, thread);
        add_profile(row, scope->delta, thread->tid);
    }
}

static const char *why_no_threads(const struct scope *scope)
{
    return scope->delta->run.threads_why;
}

const struct table_class threads_table = {
    .key = "threads",
    .panel = "thread",
    .name_key = "name",
    .sort_key = "cpu_pct",
    .row_size = sizeof(struct thread_row),
    .columns = thread_columns,
    .heading = "Threads",
    .fill = fill_threads,
    .why_empty = why_no_threads,
};

struct syscall_row {
    const char *name;
    double tid, threads, blocked_ms, blocked_s_per_s, blocked_pct;
    bool estimated;
};

/* clang-format off */
#define SYSCALL     COLUMN(syscall_row, name, "SYSCALL", UNIT_TEXT, 11, 0, 0, \
                           "where threads slept; " NO_SYSCALL " is a page fault or the like")
#define BLOCKED_FOR COLUMN(syscall_row, blocked_ms, "TOTAL", UNIT_MILLIS, 7, 2, COLUMN_SCALED, \
                           "the time blocked in it, from samples")

static const struct column syscall_columns[] = {
    SYSCALL,
    COLUMN(syscall_row, threads, "THR", UNIT_COUNT, 3, 1, 0, "threads that were seen in it"),
    BLOCKED_FOR,
    COLUMN(syscall_row, blocked_s_per_s, "BLOCKED s/s", UNIT_NUMBER, 5, 0, COLUMN_SCALED | COLUMN_BAR,
           "seconds blocked each second: how many threads are in it on average"),
    ESTIMATED_COLUMN(syscall_row), { 0 },
};

static const struct column thread_syscall_columns[] = {
    COLUMN(syscall_row, tid, "TID", UNIT_ID, 5, 0, 0, "the thread's id"),
    SYSCALL, BLOCKED_FOR,
    COLUMN(syscall_row, blocked_pct, "SHARE", UNIT_PERCENT, 6, 0, COLUMN_SCALED | COLUMN_BAR,
           "of the time that went by"),
    ESTIMATED_COLUMN(syscall_row), { 0 },
};
/* clang-format on */

static struct syscall_row *add_syscall(struct table *table, const struct scope *scope,
                                       const struct syscall *syscall)
{
    struct syscall_row *row = table_add(table);
    row->name = syscall->name;
    row->tid = figure(syscall->tid);
    row->blocked_ms = figure(syscall->blocked_ns) / NS_PER_MS;
    row->blocked_s_per_s = ratio(figure(syscall->blocked_ns) / NS_PER_S, scope_seconds(scope));
    row->blocked_pct = at_most(100 * row->blocked_s_per_s, 100);
    row->estimated = true;
    return row;
}

static int compare_name(const void *name, const void *row)
{
    return strcmp(name, ((const struct syscall_row *)row)->name);
}

/* The totals come first in the list, in the order of their names. */
static void fill_syscalls(struct table *table, const struct scope *scope)
{
    FOR_EACH (syscall, scope->delta->syscalls) {
        if (!syscall->blocked_ns)
            continue;
        if (syscall->tid == ALL_THREADS) {
            add_syscall(table, scope, syscall);
        } else if (table->rows.count) {
            struct syscall_row *total = bsearch(syscall->name, table->rows.at, table->rows.count,
                                                sizeof *total, compare_name);
            if (total)
                total->threads = isnan(total->threads) ? 1 : total->threads + 1;
        }
    }
}

static void fill_thread_syscalls(struct table *table, const struct scope *scope)
{
    FOR_EACH (syscall, scope->delta->syscalls)
        if (syscall->blocked_ns && syscall->tid != ALL_THREADS &&
            (!scope->tid || syscall->tid == scope->tid) &&
            (!scope->syscall || strcmp(syscall->name, scope->syscall) == 0))
            add_syscall(table, scope, syscall);
}

static const char *why_no_syscalls(const struct scope *scope)
{
    return scope->delta->run.syscalls_why;
}

const struct table_class syscalls_table = {
    .key = "syscalls",
    .panel = "syscall",
    .name_key = "name",
    .sort_key = "blocked_s_per_s",
    .row_size = sizeof(struct syscall_row),
    .columns = syscall_columns,
    .heading = "Syscalls",
    .fill = fill_syscalls,
    .why_empty = why_no_syscalls,
};

const struct table_class thread_syscalls_table = {
    .key = "thread_syscalls",
    .panel = "thread_syscall",
    .name_key = "name",
    .sort_key = "blocked_pct",
    .row_size = sizeof(struct syscall_row),
    .columns = thread_syscall_columns,
    .heading = "Syscalls by thread",
    .fill = fill_thread_syscalls,
    .why_empty = why_no_syscalls,
};
