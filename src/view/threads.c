#include "view/threads.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/text.h"
#include "view/tables.h"

#define COMPUTE_SHARE 0.25 /* of the busiest thread's CPU time */
#define IDLE_BELOW_PCT 0.5

struct thread_row {
    double tid;
    char name[32];
    const char *kind;
    bool is_minor;
    double cpu_pct, user_pct, system_pct, core, wait_ms;
    double running_pct, runnable_pct, blocked_pct, voluntary, forced;
    double spin_pct, ipc, cache_misses;
};

/* clang-format off */
static const struct column thread_columns[] = {
    COLUMN(thread_row, tid,          "TID",     UNIT_ID,      5,  0, 0, "the thread's id"),
    COLUMN(thread_row, name,         "THREAD",  UNIT_TEXT,    12, 0, 0, "its name"),
    COLUMN(thread_row, kind,         "KIND",    UNIT_TEXT,    7,  2, COLUMN_SHOWN | COLUMN_OPTIONAL,
           "compute: it has had a quarter of the busiest one's CPU time; else helper, or idle"),
    COLUMN(thread_row, is_minor,     NULL,      UNIT_FLAG,    0,  0, COLUMN_SHOWN, NULL),
    COLUMN(thread_row, cpu_pct,      "CPU",     UNIT_PERCENT, 5,  0, COLUMN_BAR,
           "the share of time that it ran"),
    COLUMN(thread_row, user_pct,     "USER",    UNIT_PERCENT, 5,  4, 0, "the part in the program"),
    COLUMN(thread_row, system_pct,   "SYS",     UNIT_PERCENT, 5,  4, 0, "the part in the kernel"),
    COLUMN(thread_row, core,         "CORE",    UNIT_ID,      4,  3, 0, "where it last ran"),
    DATA_COLUMN(thread_row, wait_ms,     UNIT_MILLIS,  "time on a run queue"),
    DATA_COLUMN(thread_row, running_pct, UNIT_PERCENT, "the share of time on a core"),
    COLUMN(thread_row, runnable_pct, "WAIT",    UNIT_PERCENT, 5,  1, 0,
           "the share of time that it was ready to run, but had no core"),
    COLUMN(thread_row, blocked_pct,  "BLOCKED", UNIT_PERCENT, 7,  5, 0,
           "the share of time that it slept"),
    COLUMN(thread_row, voluntary,    "VOL",     UNIT_COUNT,   5,  6, 0,
           "times it gave its core up"),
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

/* Also for profiles, which begin with their tid. */
static int compare_ids(const void *left, const void *right)
{
    return (*(const uint64_t *)left > *(const uint64_t *)right) -
           (*(const uint64_t *)left < *(const uint64_t *)right);
}

static void add_profile(struct thread_row *row, const struct snapshot *delta, uint64_t tid)
{
    const struct thread_profile *profile =
        delta->profiles.count
            ? bsearch(&tid, delta->profiles.at, delta->profiles.count, sizeof *profile, compare_ids)
            : NULL;
    if (!profile)
        return;
    row->spin_pct = at_most(100 * ratio(figure(profile->spinning), figure(profile->samples)), 100);
    row->ipc = ratio(figure(profile->instructions), figure(profile->cycles));
    /* A profile stays in the list when sampling ends, and then its zeros were not measured. */
    if (figure(profile->cycles) > 0)
        row->cache_misses = figure(profile->cache_misses);
}

static double run_ns(const struct thread *thread)
{
    return thread->run_ns == UNKNOWN ? figure(thread->user_ns) + figure(thread->system_ns)
                                     : figure(thread->run_ns);
}

static void add_shares(struct thread_row *row, const struct thread *thread)
{
    double seen = figure(thread->seen_ns), user = figure(thread->user_ns);
    double ticks = user + figure(thread->system_ns);
    double run = run_ns(thread);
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
        TEXT_SET(row->name, thread->name);
        row->core = figure(thread->core);
        row->wait_ms = figure(thread->wait_ns) / NS_PER_MS;
        row->voluntary = figure(thread->voluntary);
        row->forced = figure(thread->forced);
        add_shares(row, thread);
        add_profile(row, scope->delta, thread->tid);
    }
}

/* The ids of the threads that compute, in order. Which those are cannot be seen from outside, and
 * ollama's change, so they are told by their CPU time: in all, or just now. */
struct computing {
    LIST_OF(uint64_t) tids;
};

static void add_busiest(struct computing *computing, const struct snapshot *delta, double least_pct)
{
    double most_ns = 0;
    FOR_EACH (thread, delta->threads)
        most_ns = fmax(most_ns, run_ns(thread));
    FOR_EACH (thread, delta->threads)
        if (run_ns(thread) >= COMPUTE_SHARE * most_ns &&
            100 * ratio(run_ns(thread), figure(thread->seen_ns)) > least_pct)
            *LIST_ADD(computing->tids) = thread->tid;
}

static struct computing find_computing(const struct snapshot *delta, const struct snapshot *total)
{
    struct computing computing = { 0 };
    add_busiest(&computing, total, 0);
    add_busiest(&computing, delta, 100 * COMPUTE_SHARE);
    if (computing.tids.count)
        qsort(computing.tids.at, computing.tids.count, sizeof(uint64_t), compare_ids);
    return computing;
}

static bool computes(const struct computing *computing, uint64_t tid)
{
    return computing->tids.count &&
           bsearch(&tid, computing->tids.at, computing->tids.count, sizeof tid, compare_ids);
}

static const char idle[] = "idle";

void threads_tell_apart(struct table *threads, const struct snapshot *delta,
                        const struct snapshot *total)
{
    struct computing computing = find_computing(delta, total);
    for (size_t i = 0; i < threads->rows.count; i++) {
        struct thread_row *row = table_row(threads, i);
        row->is_minor = !(row->tid < INT32_MAX && computes(&computing, (uint64_t)row->tid));
        row->kind = !row->is_minor ? "compute" : row->cpu_pct < IDLE_BELOW_PCT ? idle : "helper";
    }
    LIST_FREE(computing.tids);
}

void threads_fold(struct table *threads)
{
    struct thread_row *rows = threads->rows.at;
    size_t kept = 0, folded = 0;
    for (size_t i = 0; i < threads->rows.count; i++)
        folded += rows[i].kind == idle;
    if (folded < 2)
        return;
    double cpu_pct = 0;
    for (size_t i = 0; i < threads->rows.count; i++) {
        if (rows[i].kind == idle)
            cpu_pct += rows[i].cpu_pct;
        else
            rows[kept++] = rows[i];
    }
    threads->rows.count = kept;
    struct thread_row *row = table_add(threads);
    TEXT_FORMAT(row->name, "%zu idle", folded);
    row->kind = idle;
    row->is_minor = true;
    row->cpu_pct = cpu_pct;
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
    double tid, threads, blocked_ms, blocked_s_per_s, blocked_pct, compute_pct;
    bool estimated, is_minor;
};

/* clang-format off */
#define SYSCALL     COLUMN(syscall_row, name, "SYSCALL", UNIT_TEXT, 15, 0, 0, \
                           "where threads slept; " NO_SYSCALL " is a page fault or the like")
#define BLOCKED_FOR COLUMN(syscall_row, blocked_ms, "TOTAL", UNIT_MILLIS, 7, 3, COLUMN_SCALED, \
                           "the time blocked in it, from samples")

static const struct column syscall_columns[] = {
    SYSCALL,
    COLUMN(syscall_row, compute_pct, "COMPUTE", UNIT_PERCENT, 6, 0,
           COLUMN_SHOWN | COLUMN_OPTIONAL | COLUMN_SCALED | COLUMN_BAR,
           "the share of the compute threads' time that they slept in it"),
    COLUMN(syscall_row, threads, "THR", UNIT_COUNT, 3, 2, 0, "threads that were seen in it"),
    BLOCKED_FOR,
    COLUMN(syscall_row, blocked_s_per_s, "ALL s/s", UNIT_NUMBER, 5, 0, COLUMN_SCALED,
           "seconds blocked each second: how many of all threads are in it on average"),
    COLUMN(syscall_row, is_minor, NULL, UNIT_FLAG, 0, 0, COLUMN_SHOWN, NULL),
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

void syscalls_tell_apart(struct table *syscalls, const struct snapshot *delta,
                         const struct snapshot *total)
{
    struct computing computing = find_computing(delta, total);
    double seen_ns = 0;
    FOR_EACH (thread, delta->threads)
        seen_ns += computes(&computing, thread->tid) ? figure(thread->seen_ns) : 0;
    for (size_t i = 0; i < syscalls->rows.count; i++) {
        struct syscall_row *row = table_row(syscalls, i);
        double ns = 0;
        FOR_EACH (syscall, delta->syscalls)
            if (computes(&computing, syscall->tid) && strcmp(syscall->name, row->name) == 0)
                ns += figure(syscall->blocked_ns);
        row->compute_pct = at_most(100 * ratio(ns, seen_ns), 100);
        row->is_minor = row->compute_pct == 0;
    }
    LIST_FREE(computing.tids);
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
