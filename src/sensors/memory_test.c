#include "sensors/memory_test.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "sensors/cgroup_path.h"
#include "sensors/products.h"
#include "sensors/sensor.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"
#include "util/thread.h"

#define LISTENING_NS (70 * NS_PER_MS)
#define FILLING_NS (180 * NS_PER_MS)
#define READING_NS (100 * NS_PER_MS)
#define MULTIPLYING_NS (80 * NS_PER_MS)
#define MOST_PREEMPTED_NS (15 * NS_PER_MS)
/* Any engine that is at work keeps at least one core busy. */
#define BUSY_CORES 0.6

enum {
    LINE_BYTES = 64,
    CHUNK_BYTES = 2 << 20,
    LEAST_BYTES = 64 << 20,
    MOST_BYTES = 1 << 30,
    CACHES_WANTED = 12,
    CACHES_NEEDED = 2,
    PART_OF_ROOM = 8,
    MOST_READERS = 128,
    ROUNDS = 8,          /* the best counts, as anything that disturbs one makes it slower */
    PRODUCT_ROUNDS = 40, /* which the loops take in turn */
};

struct test_result {
    struct speeds speeds;
    enum test_outcome outcome;
};

struct trial {
    pthread_barrier_t barrier;
    size_t bytes_each;
    uint64_t filled_by_ns;
    _Atomic uint64_t filled_bytes, read_bytes[ROUNDS], reading_from_ns;
    struct product_loop loops[MOST_PRODUCT_LOOPS];
    size_t loop_count;
    _Atomic uint64_t operations[PRODUCT_ROUNDS];
    _Atomic bool is_disturbed;
};

struct reader {
    pthread_t thread;
    struct trial *trial;
    unsigned cpu;
};

static uint64_t busy_ns(void)
{
    char text[256], *at = text + strlen("cpu");
    uint64_t ticks[3]; /* user, nice and system */
    if (file_read(AT_FDCWD, "/proc/stat", text, sizeof text) < (ssize_t)strlen("cpu"))
        return UNKNOWN;
    for (size_t i = 0; i < COUNT_OF(ticks); i++)
        ticks[i] = strtoull(at, &at, 10);
    return proc_ticks_ns(ticks[0] + ticks[1] + ticks[2]);
}

static bool is_machine_quiet(void)
{
    uint64_t before_ns = busy_ns();
    const struct timespec span = clock_span(LISTENING_NS);
    nanosleep(&span, NULL);
    return before_ns != UNKNOWN && (double)(busy_ns() - before_ns) < BUSY_CORES * LISTENING_NS;
}

/* What we could take without pressing the machine, or any cgroup that we are in. */
static uint64_t room_bytes(void)
{
    char text[4096];
    file_read(AT_FDCWD, "/proc/meminfo", text, sizeof text);
    uint64_t kib = proc_labelled(text, "MemAvailable:"), room = kib == UNKNOWN ? 0 : kib << 10;
    struct cgroup_path path;
    FILE *mountinfo = fopen("/proc/self/mountinfo", "re");
    bool more = mountinfo && file_read(AT_FDCWD, "/proc/self/cgroup", text, sizeof text) > 0 &&
                cgroup_locate(text, mountinfo, "memory", &path);
    for (; more; more = cgroup_ascend(&path)) {
        bool is_old = path.version == 1;
        uint64_t limit = sensor_number_at(AT_FDCWD, "%s/memory.%s", path.folder,
                                          is_old ? "limit_in_bytes" : "max");
        uint64_t used = sensor_number_at(AT_FDCWD, "%s/memory.%s", path.folder,
                                         is_old ? "usage_in_bytes" : "current");
        if (limit != UNKNOWN)
            room = MIN(room, limit - MIN(used, limit));
    }
    if (mountinfo)
        fclose(mountinfo);
    return room;
}

/* Each reader fills its own memory, which is then near its CPU. Returns how much it got to. */
static size_t fill(struct trial *trial, char *memory)
{
    size_t filled = 0, page = (size_t)getpagesize();
    madvise(memory, trial->bytes_each, MADV_HUGEPAGE);
    for (; filled < trial->bytes_each && clock_now() < trial->filled_by_ns; filled += CHUNK_BYTES)
        for (size_t at = filled; at < filled + CHUNK_BYTES; at += page)
            memory[at] = 1;
    trial->filled_bytes += filled;
    return filled;
}

/* One byte brings in its whole line, so this needs no vector instructions. */
static void read_chunk(const volatile char *chunk)
{
    for (size_t at = 0; at < CHUNK_BYTES; at += LINE_BYTES)
        (void)chunk[at];
}

static void multiply(struct trial *trial, size_t round, uint64_t from_ns)
{
    const struct product_loop *loop = &trial->loops[round % trial->loop_count];
    uint64_t operations = 0, until_ns = from_ns + (round + 1) * MULTIPLYING_NS / PRODUCT_ROUNDS;
    for (loop->run(); clock_now() < until_ns; loop->run())
        operations += loop->operations;
    trial->operations[round] += operations;
}

static bool is_undisturbed(struct trial *trial, uint64_t from_ns, uint64_t from_cpu_ns)
{
    uint64_t ns = clock_now() - from_ns;
    if (ns > clock_read(CLOCK_THREAD_CPUTIME_ID) - from_cpu_ns + MOST_PREEMPTED_NS)
        trial->is_disturbed = true;
    return !trial->is_disturbed;
}

static void *run_reader(void *argument)
{
    const struct reader *reader = argument;
    struct trial *trial = reader->trial;
    cpu_set_t own;
    CPU_ZERO(&own);
    CPU_SET(reader->cpu, &own);
    sched_setaffinity(0, sizeof own, &own);
    char *memory =
        mmap(NULL, trial->bytes_each, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t size = memory == MAP_FAILED ? 0 : fill(trial, memory);
    pthread_barrier_wait(&trial->barrier);
    uint64_t from_ns = clock_now(), cpu_ns = clock_read(CLOCK_THREAD_CPUTIME_ID), first_ns = 0;
    /* All go by the clock of the first, so that their rounds are the same. */
    if (atomic_compare_exchange_strong(&trial->reading_from_ns, &first_ns, from_ns))
        first_ns = from_ns;
    for (size_t at = 0; size && is_undisturbed(trial, from_ns, cpu_ns);
         at = (at + CHUNK_BYTES) % size) {
        read_chunk(memory + at);
        uint64_t round = (clock_now() - first_ns) * ROUNDS / READING_NS;
        if (round >= ROUNDS)
            break;
        trial->read_bytes[round] += CHUNK_BYTES;
    }
    for (size_t round = 0; round < PRODUCT_ROUNDS && is_undisturbed(trial, from_ns, cpu_ns);
         round++)
        multiply(trial, round, first_ns + READING_NS);
    return NULL;
}

static struct speeds best_of(const struct trial *trial, unsigned cores)
{
    struct speeds best = { .cores = cores };
    for (size_t round = 0; round < ROUNDS; round++)
        best.bandwidth =
            MAX(best.bandwidth, trial->read_bytes[round] * (ROUNDS * NS_PER_S / READING_NS));
    for (size_t round = 0; round < PRODUCT_ROUNDS; round++) {
        const struct product_loop *loop = &trial->loops[round % trial->loop_count];
        struct peak *peak = loop->is_float ? &best.floats : &best.int8;
        uint64_t rate = trial->operations[round] * (PRODUCT_ROUNDS * NS_PER_S / MULTIPLYING_NS);
        if (rate > peak->operations) {
            peak->operations = rate;
            TEXT_SET(peak->instructions, loop->name);
        }
    }
    return best;
}

static struct test_result measure(const struct topology *topology)
{
    uint64_t cache = topology->cache_bytes == UNKNOWN ? 0 : topology->cache_bytes;
    uint64_t bytes = CLAMP(CACHES_WANTED * cache, LEAST_BYTES, MOST_BYTES);
    uint64_t needed = MAX(CACHES_NEEDED * cache, LEAST_BYTES / 2), room = room_bytes();
    unsigned count = (unsigned)CLAMP(CPU_COUNT(&topology->cores), 1, MOST_READERS);
    struct trial trial = {
        .bytes_each = MIN(bytes, room / PART_OF_ROOM) / count / CHUNK_BYTES * CHUNK_BYTES,
    };
    if (trial.bytes_each * count < needed)
        return (struct test_result){ .outcome = TEST_NO_ROOM };
    if (!is_machine_quiet())
        return (struct test_result){ .outcome = TEST_MACHINE_BUSY };

    struct reader readers[MOST_READERS];
    unsigned started = 0;
    trial.loop_count = product_loops(trial.loops);
    pthread_barrier_init(&trial.barrier, NULL, count);
    trial.filled_by_ns = clock_now() + FILLING_NS;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE && started < count; cpu++) {
        readers[started] = (struct reader){ .trial = &trial, .cpu = cpu };
        if (CPU_ISSET(cpu, &topology->cores))
            started += thread_start(&readers[started].thread, run_reader, &readers[started]);
    }
    if (started < count)
        _exit(EXIT_FAILURE); /* the others wait for those that are missing */
    while (started)
        pthread_join(readers[--started].thread, NULL);

    const struct speeds speeds = best_of(&trial, count);
    return (struct test_result){
        .speeds = speeds,
        .outcome = trial.is_disturbed || !speeds.bandwidth ? TEST_MACHINE_BUSY
                   : trial.filled_bytes < needed           ? TEST_NO_ROOM
                                                           : TEST_DONE,
    };
}

static void be_test(pid_t parent, const struct topology *topology, struct test_result *result)
{
    closefrom(0); /* or our probes would stay in for as long as it runs */
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    file_write_all(score, "1000", 4);
    sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){ 0 });
    if (getppid() == parent)
        *result = measure(topology);
    _exit(EXIT_SUCCESS);
}

void memory_test_start(struct memory_test *test, const struct topology *topology)
{
    void *shared =
        mmap(NULL, sizeof *test->result, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return;
    test->result = shared;
    test->result->outcome = TEST_NO_ROOM;
    pid_t parent = getpid();
    if ((test->pid = fork()) == 0)
        be_test(parent, topology, test->result);
}

enum test_outcome memory_test_collect(struct memory_test *test, bool waits, struct speeds *speeds)
{
    if (test->pid > 0 && TEMP_FAILURE_RETRY(waitpid(test->pid, NULL, waits ? 0 : WNOHANG)) == 0)
        return TEST_RUNNING;
    enum test_outcome outcome = test->result ? test->result->outcome : TEST_NO_ROOM;
    if (outcome == TEST_DONE)
        *speeds = test->result->speeds;
    if (test->result)
        munmap(test->result, sizeof *test->result);
    *test = (struct memory_test){ 0 };
    return outcome;
}

void memory_test_stop(struct memory_test *test)
{
    struct speeds unused;
    if (test->pid > 0 && memory_test_collect(test, false, &unused) == TEST_RUNNING)
        kill(test->pid, SIGKILL);
    memory_test_collect(test, true, &unused);
}
