#include "sensors/threads.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

/* Opening costs more than reading, but descriptors are limited. */
enum { MAX_OPEN_FILES = 256, MAX_ENDED = 64, SUM_TRIES = 3 };

/* Only a name changes while its thread does not run, so those are read in turns. */
enum { READS_PER_NAME = 8, NAMES_PER_READ = 32 };
/* A server may have a thread for each connection, which wakes often to poll it. Only so many of
 * such light threads are followed, and the others are skipped until there is room. */
enum { MOST_LIGHT_THREADS = 32 };
#define LIGHT_SHARE 0.02  /* of a core, at the most */
#define SWEEP_SHARE 0.003 /* of a core, for reading all the sleepers if there are many */
enum { STAT, SCHEDSTAT, STATUS, SYSCALL, FILES };

/* A longer gap means that we were stopped, and one sample says nothing of it. */
#define LONGEST_SAMPLE_NS (10 * NS_PER_S)

/* How far the run time of a running thread may lag. */
#define TICK_NS (10 * NS_PER_MS)

/* Finding the sleeper that woke means reading them all, so one with a timer had best stay awake. */
#define AWAKE_NS (5 * NS_PER_S)

/* A sleeper is a thread that has not run of late. It is still where it was last sampled, and its
 * files are left alone until the process's CPU time shows that some sleeper has run. */
struct watched_thread {
    bool is_sleeper;
    bool is_skipped; /* a sleeper that has run since its row was read */
    long last_syscall;
    uint64_t run_ns,
        wait_ns; /* the latest of schedstat, or 0; the row has those of the last read */
    uint64_t awake_until_ns;
    int files[FILES];
    blocked_list blocked, sampled; /* the second: since the last read */
    double overdrawn_ns; /* a wait for a core shows only when it is over, and until then looks
                            blocked */
    struct thread row, left_out; /* the second: what it did while it was skipped */
};

/* When there are too few descriptors for all, the awake threads get them. */
static bool keeps_files(const struct threads *threads, const struct watched_thread *thread)
{
    return !thread->is_sleeper || threads->living.count * FILES <= MAX_OPEN_FILES;
}

static ssize_t read_file(struct threads *threads, const struct process *process,
                         struct watched_thread *thread, int file, char *text, size_t size)
{
    static const char *const names[FILES] = { "stat", "schedstat", "status", "syscall" };
    if (thread->files[file] < 0) {
        char path[48];
        snprintf(path, sizeof path, "task/%d/%s", (int)thread->row.tid, names[file]);
        if (!keeps_files(threads, thread) || threads->open_files >= MAX_OPEN_FILES)
            return file_read(process->dir, path, text, size);
        if ((thread->files[file] = openat(process->dir, path, O_RDONLY | O_CLOEXEC)) < 0)
            return -1;
        threads->open_files++;
    }
    ssize_t length = pread(thread->files[file], text, size - 1, 0);
    text[MAX(length, 0)] = '\0';
    return length;
}

static bool is_followed(struct threads *threads, uint64_t run_ns, uint64_t elapsed_ns)
{
    return (double)run_ns > LIGHT_SHARE * (double)elapsed_ns ||
           threads->light_threads++ < MOST_LIGHT_THREADS;
}

/* Returns by how much its run time has grown. */
static uint64_t read_times(struct threads *threads, const struct process *process,
                           struct watched_thread *thread)
{
    char text[96], *end;
    uint64_t before = thread->run_ns;
    read_file(threads, process, thread, SCHEDSTAT, text, sizeof text);
    thread->run_ns = strtoull(text, &end, 10);
    thread->wait_ns = strtoull(end, NULL, 10);
    if (thread->is_sleeper && (thread->run_ns != before || thread->is_skipped)) {
        if (!is_followed(threads, thread->run_ns - before, clock_now() - threads->checked_ns)) {
            thread->is_skipped = true;
            return 0;
        }
        thread->is_sleeper = false;
        threads->sleepers--;
        /* The samples that it was spared. */
        if (thread->last_syscall != SYSCALL_RUNNING && threads->unread_ns)
            blocked_add(&thread->sampled, thread->last_syscall, threads->unread_ns);
    }
    return thread->run_ns - before;
}

/* The process's CPU clock is the sum of its threads' run times, to the nanosecond. So if the awake
 * ones explain all its growth, no other has run. A tick between the reads spoils a try. */
static bool only_awake_have_run(struct threads *threads, const struct process *process,
                                uint64_t *cpu_ns)
{
    for (int tries = 0; tries < SUM_TRIES; tries++) {
        FOR_EACH (thread, threads->living)
            if (!thread->is_sleeper)
                threads->explained_ns += read_times(threads, process, thread);
        uint64_t before = *cpu_ns;
        *cpu_ns = threads->sleepers ? process_cpu_ns(process) : 0;
        if (*cpu_ns && *cpu_ns == threads->explained_ns)
            return true;
        if (*cpu_ns == before)
            break;
    }
    return false;
}

static void update_times(struct threads *threads, const struct process *process)
{
    uint64_t cpu_ns = 0;
    if (only_awake_have_run(threads, process, &cpu_ns) &&
        (!threads->skipped || threads->light_threads >= MOST_LIGHT_THREADS)) {
        threads->checked_ns = clock_now();
        return;
    }
    threads->is_list_current = false;
    /* A read follows its sample at once. What ran between the two stays unexplained until later. */
    if (clock_now() < threads->next_sweep_ns)
        return;
    uint64_t own_ns = clock_read(CLOCK_THREAD_CPUTIME_ID);
    threads->explained_ns = cpu_ns;
    FOR_EACH (thread, threads->living)
        if (thread->is_sleeper)
            read_times(threads, process, thread);
    own_ns = clock_read(CLOCK_THREAD_CPUTIME_ID) - own_ns;
    threads->checked_ns = clock_now();
    threads->next_sweep_ns =
        threads->checked_ns +
        (threads->sleepers > MAX_OPEN_FILES ? (uint64_t)((double)own_ns / SWEEP_SHARE) : TICK_NS);
}

static void read_switches(struct threads *threads, const struct process *process,
                          struct watched_thread *thread)
{
    char text[8192];
    bool known = read_file(threads, process, thread, STATUS, text, sizeof text) > 0;
    thread->row.voluntary = known ? proc_labelled(text, "voluntary_ctxt_switches:") : UNKNOWN;
    thread->row.forced = known ? proc_labelled(text, "nonvoluntary_ctxt_switches:") : UNKNOWN;
}

static void add_blocked(struct threads *threads, struct watched_thread *thread, long number,
                        uint64_t ns)
{
    blocked_add(&thread->blocked, number, ns);
    blocked_add(&threads->blocked, number, ns);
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
        add_blocked(threads, thread, thread->last_syscall, (uint64_t)blocked_ns);
    FOR_EACH (sample, thread->sampled)
        sampled_ns += (double)sample->ns;
    FOR_EACH (sample, thread->sampled) {
        uint64_t ns = isnan(blocked_ns)
                          ? sample->ns
                          : (uint64_t)(MAX(blocked_ns, 0) * (double)sample->ns / sampled_ns);
        add_blocked(threads, thread, sample->number, ns);
    }
    thread->sampled.count = 0;
}

/* Adds `more` less `less` to each counter of `sum` that they know. */
static void add_difference(struct thread *sum, const struct thread *more, const struct thread *less)
{
    for (size_t at = offsetof(struct thread, run_ns); at < sizeof *sum; at += sizeof(COUNTER)) {
        COUNTER *total = (COUNTER *)((char *)sum + at);
        COUNTER plus = *(const COUNTER *)((const char *)more + at),
                minus = *(const COUNTER *)((const char *)less + at);
        *total += *total == UNKNOWN || plus == UNKNOWN || minus == UNKNOWN ? 0 : plus - minus;
    }
}

/* False once it has ended. */
static bool read_thread(struct threads *threads, const struct process *process,
                        struct watched_thread *thread, uint64_t elapsed_ns)
{
    struct thread *row = &thread->row;
    char text[1024];
    bool is_new = row->start_ticks == UNKNOWN;
    if (is_new)
        read_times(threads, process, thread);
    uint64_t run = thread->run_ns, wait = thread->wait_ns;
    uint64_t name_turns = MAX(READS_PER_NAME, threads->living.count / NAMES_PER_READ);
    bool has_run = is_new || !run || run != row->run_ns;
    if (thread->is_skipped && thread->is_sleeper) {
        if (thread->last_syscall != SYSCALL_RUNNING)
            blocked_add(&threads->blocked, thread->last_syscall, elapsed_ns);
        threads->skipped++;
        return true;
    }
    if (has_run && !is_new &&
        (thread->is_skipped || !run || is_followed(threads, run - row->run_ns, elapsed_ns)))
        thread->awake_until_ns = threads->read_ns + AWAKE_NS;
    else if (has_run)
        thread->awake_until_ns = 0;
    const struct thread before = *row;
    if (!has_run && (threads->reads + row->tid) % name_turns != 0) {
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
    } else if (thread->is_skipped) {
        add_difference(&thread->left_out, row, &before);
        thread->is_skipped = false;
        thread->overdrawn_ns = 0;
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
    LIST_FREE(thread->sampled);
    threads->sleepers -= thread->is_sleeper;
    struct watched_thread *idlest = thread;
    if (thread->row.start_ticks != UNKNOWN && threads->ended.count < MAX_ENDED)
        idlest = LIST_ADD(threads->ended);
    else if (thread->row.start_ticks != UNKNOWN)
        FOR_EACH (ended, threads->ended)
            idlest = ended->row.run_ns < idlest->row.run_ns ? ended : idlest;
    LIST_FREE(idlest->blocked);
    *idlest = *thread;
}

/* The folder has a link for each thread, even for one that is yet to run. */
static bool has_same_count(const struct threads *threads, const struct process *process)
{
    struct stat folder;
    return fstatat(process->dir, "task", &folder, 0) == 0 &&
           folder.st_nlink == threads->living.count + 2;
}

static void list_threads(struct threads *threads, const struct process *process)
{
    pid_list ids = { 0 };
    threads->read_denial = proc_list_ids(process->dir, "task", &ids) || errno != EACCES ? 0 : errno;
    threads->is_list_current = true;
    char header[EI_NIDENT];
    if (file_read(process->dir, "exe", header, sizeof header) > EI_CLASS)
        threads->is_32_bit = header[EI_CLASS] == ELFCLASS32;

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
        *LIST_ADD(living) = thread;
    }
    while (known < threads->living.count)
        retire(threads, &threads->living.at[known++]);
    LIST_FREE(threads->living);
    LIST_FREE(ids);
    threads->living = living;
}

/* The first thread stays awake, because its sample tells whether we have the right to sample. */
static bool is_idle(const struct threads *threads, const struct process *process,
                    const struct watched_thread *thread)
{
    return thread->awake_until_ns < threads->read_ns && thread->row.tid != (uint64_t)process->pid;
}

/* Having sleepers costs a second read of each awake thread, so it pays only when most are idle. */
static void choose_sleepers(struct threads *threads, const struct process *process)
{
    size_t idle = 0;
    FOR_EACH (thread, threads->living)
        idle += is_idle(threads, process, thread);
    threads->sleepers = 2 * idle > threads->living.count ? idle : 0;
    FOR_EACH (thread, threads->living) {
        thread->is_sleeper = threads->sleepers && is_idle(threads, process, thread);
        if (!keeps_files(threads, thread))
            close_files(threads, thread);
    }
}

void threads_read(struct threads *threads, const struct process *process)
{
    uint64_t now = clock_now(), elapsed = threads->read_ns ? now - threads->read_ns : 0;
    threads->read_ns = now;
    threads->reads++;
    update_times(threads, process);
    if (!threads->is_list_current || !has_same_count(threads, process))
        list_threads(threads, process);

    size_t kept = threads->light_threads = threads->skipped = 0;
    FOR_EACH (thread, threads->living) {
        if (read_thread(threads, process, thread, elapsed))
            threads->living.at[kept++] = *thread;
        else
            retire(threads, thread);
    }
    threads->living.count = kept;
    uint64_t cpu_ns = kept ? process_cpu_ns(process) : 0;
    threads->cpu_ns = MAX(threads->cpu_ns, cpu_ns);
    threads->unread_ns = 0;
    choose_sleepers(threads, process);
}

void threads_sample(struct threads *threads, const struct process *process)
{
    uint64_t now = clock_now(), elapsed = threads->sampled_ns ? now - threads->sampled_ns : 0;
    uint64_t weight = elapsed > LONGEST_SAMPLE_NS ? 0 : elapsed;
    if (threads->sleepers && !threads->sample_denial)
        update_times(threads, process);
    threads->sampled_ns = now;
    threads->unread_ns += weight;
    threads->sample_denial = 0;
    FOR_EACH (thread, threads->living) {
        char text[64];
        if (thread->is_sleeper && thread->last_syscall != SYSCALL_RUNNING)
            continue;
        if (read_file(threads, process, thread, SYSCALL, text, sizeof text) < 0) {
            /* A thread that is ending can be denied too, so ask the first one, which stays. */
            if (thread->row.tid != (uint64_t)process->pid || errno == ESRCH)
                continue;
            threads->sample_denial = errno;
            return;
        }
        long number = syscall_parse(text);
        if (number == SYSCALL_RUNNING)
            continue;
        thread->last_syscall = number;
        if (weight)
            blocked_add(&thread->sampled, number, weight);
    }
}

static bool is_living(const struct threads *threads, uint64_t tid)
{
    FOR_EACH (thread, threads->living)
        if (thread->row.tid == tid)
            return true;
    return false;
}

static void report_thread(const struct watched_thread *thread, bool is_32_bit,
                          struct snapshot *snapshot)
{
    struct thread *row = LIST_ADD(snapshot->threads);
    *row = thread->row;
    add_difference(row, &(struct thread){ 0 }, &thread->left_out);
    blocked_report(&thread->blocked, thread->row.tid, is_32_bit, snapshot);
}

void threads_report(const struct threads *threads, struct snapshot *snapshot)
{
    blocked_report(&threads->blocked, ALL_THREADS, threads->is_32_bit, snapshot); /* sorts first */
    FOR_EACH (thread, threads->living)
        report_thread(thread, threads->is_32_bit, snapshot);
    FOR_EACH (thread, threads->ended) {
        bool repeated = is_living(threads, thread->row.tid);
        for (const struct watched_thread *other = threads->ended.at; other < thread; other++)
            repeated |= other->row.tid == thread->row.tid;
        if (!repeated)
            report_thread(thread, threads->is_32_bit, snapshot);
    }
    snapshot->run.cpu_ns = threads->cpu_ns ? threads->cpu_ns : UNKNOWN;
    if (threads->skipped)
        TEXT_FORMAT(snapshot->run.threads_why,
                    "%zu more that wake only briefly are left out, to save CPU time",
                    threads->skipped);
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
