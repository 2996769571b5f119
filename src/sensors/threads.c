#include "sensors/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

/* Opening costs more than reading, but descriptors are limited. */
enum { MAX_OPEN_FILES = 256, MAX_ENDED = 64, NAME_READS = 8 };
enum { STAT, SCHEDSTAT, STATUS, SYSCALL, FILES };

/* A longer gap means that we were stopped, and one sample says nothing of it. */
#define LONGEST_SAMPLE_NS (10 * NS_PER_S)

/* How far the run time of a running thread may lag. */
#define TICK_NS (10 * NS_PER_MS)

struct watched_thread {
    struct thread row;
    int files[FILES];
    blocked_list blocked, sampled; /* the second: since the last read */
    long last_syscall;
    double overdrawn_ns; /* a wait for a core shows only when it is over, and until then looks
                            blocked */
};

static ssize_t read_file(struct threads *threads, const struct process *process,
                         struct watched_thread *thread, int file, char *text, size_t size)
{
    static const char *const names[FILES] = { "stat", "schedstat", "status", "syscall" };
    if (thread->files[file] < 0) {
        char path[48];
        snprintf(path, sizeof path, "task/%d/%s", (int)thread->row.tid, names[file]);
        if (threads->open_files >= MAX_OPEN_FILES)
            return file_read(process->dir, path, text, size);
        if ((thread->files[file] = openat(process->dir, path, O_RDONLY | O_CLOEXEC)) < 0)
            return -1;
        threads->open_files++;
    }
    ssize_t length = pread(thread->files[file], text, size - 1, 0);
    text[MAX(length, 0)] = '\0';
    return length;
}

static void read_switches(struct threads *threads, const struct process *process,
                          struct watched_thread *thread)
{
    char text[8192];
    bool known = read_file(threads, process, thread, STATUS, text, sizeof text) > 0;
    thread->row.voluntary = known ? proc_labelled(text, "voluntary_ctxt_switches:") : UNKNOWN;
    thread->row.forced = known ? proc_labelled(text, "nonvoluntary_ctxt_switches:") : UNKNOWN;
}

/* Samples tell in which calls a thread was blocked, but the scheduler knows for how long. On busy
 * cores they overstate it: we get to run just when a thread blocks, or make its partner wait. */
static void settle_samples(struct threads *threads, struct watched_thread *thread,
                           double blocked_ns)
{
    double sampled_ns = 0;
    blocked_ns -= thread->overdrawn_ns;
    thread->overdrawn_ns = blocked_ns < 0 ? -blocked_ns : 0;
    if (!thread->sampled.count && thread->last_syscall != SYSCALL_RUNNING && blocked_ns > TICK_NS)
        blocked_add(&thread->sampled, thread->last_syscall, 1);
    FOR_EACH (sample, thread->sampled)
        sampled_ns += (double)sample->ns;
    FOR_EACH (sample, thread->sampled) {
        uint64_t ns = isnan(blocked_ns)
                          ? sample->ns
                          : (uint64_t)(MAX(blocked_ns, 0) * (double)sample->ns / sampled_ns);
        blocked_add(&thread->blocked, sample->number, ns);
        blocked_add(&threads->blocked, sample->number, ns);
    }
    LIST_FREE(thread->sampled);
}

/* False once it has ended. */
static bool read_thread(struct threads *threads, const struct process *process,
                        struct watched_thread *thread, uint64_t elapsed_ns)
{
    struct thread *row = &thread->row;
    char text[1024], *end = text;
    bool is_new = row->start_ticks == UNKNOWN;
    bool has_times = read_file(threads, process, thread, SCHEDSTAT, text, sizeof text) > 0;
    uint64_t run = has_times ? strtoull(text, &end, 10) : 0,
             wait = strtoull(has_times ? end : "", NULL, 10);
    /* A thread that has not run has nothing new, unless another has renamed it. */
    bool has_run = is_new || !run || run != row->run_ns;
    if (!has_run && (threads->reads + row->tid) % NAME_READS != 0) {
        settle_samples(threads, thread, (double)elapsed_ns);
        row->seen_ns += elapsed_ns;
        return true;
    }

    struct proc_stat stat;
    if (read_file(threads, process, thread, STAT, text, sizeof text) < 0) {
        threads->read_denial = errno == EACCES || errno == EPERM ? errno : threads->read_denial;
        return false;
    }
    if (!proc_stat_parse(text, &stat) || stat.state == 'Z' || stat.state == 'X' ||
        (!is_new && stat.start_ticks != row->start_ticks))
        return false;
    double awake_ns =
        run && !is_new ? (double)(run + wait) - figure(row->run_ns) - figure(row->wait_ns) : NAN;
    settle_samples(threads, thread, (double)elapsed_ns - awake_ns);
    TEXT_SET(row->name, stat.name);
    row->start_ticks = stat.start_ticks;
    row->core = stat.core;
    row->user_ns = proc_ticks_ns(stat.user_ticks);
    row->system_ns = proc_ticks_ns(stat.system_ticks);
    row->run_ns = run ? run : row->user_ns + row->system_ns;
    row->wait_ns = run ? wait : UNKNOWN;
    if (has_run)
        read_switches(threads, process, thread);
    if (is_new) {
        /* Its totals run from its birth, which the kernel gives only to the tick. */
        uint64_t age = clock_read(CLOCK_BOOTTIME) - proc_ticks_ns(stat.start_ticks);
        row->seen_ns = MAX(MIN(age, elapsed_ns), row->run_ns + wait);
    } else {
        row->seen_ns += elapsed_ns;
    }
    return true;
}

static void close_files(struct threads *threads, struct watched_thread *thread)
{
    for (int file = 0; file < FILES; file++) {
        threads->open_files -= thread->files[file] >= 0;
        file_close(&thread->files[file]);
    }
}

static void retire(struct threads *threads, struct watched_thread *thread)
{
    close_files(threads, thread);
    settle_samples(threads, thread, NAN);
    struct watched_thread *idlest = thread;
    if (thread->row.start_ticks != UNKNOWN && threads->ended.count < MAX_ENDED)
        idlest = LIST_ADD(threads->ended);
    else if (thread->row.start_ticks != UNKNOWN)
        FOR_EACH (ended, threads->ended)
            idlest = ended->row.run_ns < idlest->row.run_ns ? ended : idlest;
    LIST_FREE(idlest->blocked);
    *idlest = *thread;
}

void threads_read(struct threads *threads, const struct process *process)
{
    uint64_t now = clock_now(), elapsed = threads->read_ns ? now - threads->read_ns : 0;
    pid_list ids = { 0 };
    threads->read_ns = now;
    threads->reads++;
    threads->read_denial = proc_list_ids(process->dir, "task", &ids) || errno != EACCES ? 0 : errno;

    __typeof__(threads->living) living = { 0 };
    size_t known = 0;
    FOR_EACH (id, ids) {
        while (known < threads->living.count && threads->living.at[known].row.tid < (uint64_t)*id)
            retire(threads, &threads->living.at[known++]);
        struct watched_thread thread = { .row = { .tid = (uint64_t)*id, .start_ticks = UNKNOWN },
                                         .files = { -1, -1, -1, -1 },
                                         .last_syscall = SYSCALL_RUNNING };
        if (known < threads->living.count && threads->living.at[known].row.tid == (uint64_t)*id)
            thread = threads->living.at[known++];
        if (read_thread(threads, process, &thread, elapsed))
            *LIST_ADD(living) = thread;
        else
            retire(threads, &thread);
    }
    while (known < threads->living.count)
        retire(threads, &threads->living.at[known++]);
    LIST_FREE(threads->living);
    LIST_FREE(ids);
    threads->living = living;
}

void threads_sample(struct threads *threads, const struct process *process)
{
    uint64_t now = clock_now(), elapsed = threads->sampled_ns ? now - threads->sampled_ns : 0;
    threads->sampled_ns = now;
    threads->sample_denial = 0;
    FOR_EACH (thread, threads->living) {
        char text[64];
        if (read_file(threads, process, thread, SYSCALL, text, sizeof text) < 0) {
            /* A thread that is ending can be denied too, so ask the first one, which stays. */
            if (thread->row.tid != (uint64_t)process->pid || errno == ESRCH)
                continue;
            threads->sample_denial = errno;
            return;
        }
        long number = syscall_parse(text);
        if (number == SYSCALL_RUNNING || !elapsed || elapsed > LONGEST_SAMPLE_NS)
            continue;
        blocked_add(&thread->sampled, thread->last_syscall = number, elapsed);
    }
}

static bool is_living(const struct threads *threads, uint64_t tid)
{
    FOR_EACH (thread, threads->living)
        if (thread->row.tid == tid)
            return true;
    return false;
}

void threads_report(const struct threads *threads, struct snapshot *snapshot)
{
    FOR_EACH (thread, threads->living) {
        *LIST_ADD(snapshot->threads) = thread->row;
        blocked_report(&thread->blocked, thread->row.tid, snapshot);
    }
    FOR_EACH (thread, threads->ended) {
        bool repeated = is_living(threads, thread->row.tid);
        for (const struct watched_thread *other = threads->ended.at; other < thread; other++)
            repeated |= other->row.tid == thread->row.tid;
        if (repeated)
            continue;
        *LIST_ADD(snapshot->threads) = thread->row;
        blocked_report(&thread->blocked, thread->row.tid, snapshot);
    }
    blocked_report(&threads->blocked, ALL_THREADS, snapshot);
    if (threads->read_denial && !threads->living.count)
        TEXT_SET(snapshot->run.threads_why,
                 "the process's threads are hidden: run ggmltop with sudo");
    if (threads->sample_denial == ENOENT && threads->living.count)
        TEXT_SET(snapshot->run.syscalls_why,
                 "this kernel does not tell: it needs CONFIG_HAVE_ARCH_TRACEHOOK");
    else if (threads->sample_denial || threads->read_denial)
        TEXT_SET(snapshot->run.syscalls_why,
                 "sampling syscalls needs ptrace rights: run ggmltop with sudo");
}

void threads_free(struct threads *threads)
{
    FOR_EACH (thread, threads->living) {
        close_files(threads, thread);
        LIST_FREE(thread->blocked);
        LIST_FREE(thread->sampled);
    }
    FOR_EACH (thread, threads->ended)
        LIST_FREE(thread->blocked);
    LIST_FREE(threads->living);
    LIST_FREE(threads->ended);
    LIST_FREE(threads->blocked);
    *threads = (struct threads){ 0 };
}
