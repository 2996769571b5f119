#include "measure/hook/hook_instrument.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "hook/shared.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/median.h"

/* High, so that a wrapper script's own redirections leave them alone. */
enum { FIRST_DESCRIPTOR = 200, DETAIL_ONE_IN = 32 };

/* MFD_EXEC, from Linux 6.3. */
enum { MEMFD_EXECUTABLE = 0x10 };

extern const char hook_start[], hook_end[];
__asm__(".pushsection .rodata\n.balign 16\n"
        "hook_start: .incbin \"generated/hook.so\"\nhook_end:\n.popsection");

struct preload {
    struct instrument instrument;
    struct shared *shared;
    int hook, memory;
    uint64_t next_slice, next_record;
};

static bool attach(struct instrument *instrument, const struct process *process,
                   const struct engine *engine, struct error *error)
{
    if (engine->ops_linked_in || (engine->sites & SITE_BIT(SITE_OP) && !engine->has_hook))
        return fail(
            error,
            engine->ops_linked_in
                ? "ggml is linked statically, so its calls cannot be intercepted by preloading: "
                  "use sudo and --source bpf, or a build with shared libraries"
                : "the engine did not load the hook: it is setuid, or a wrapper cleared "
                  "LD_PRELOAD");
    /* The hook reads tensors in the engine's own process, where a wrong guess would crash it. */
    if (engine->layout != LAYOUT_KNOWN)
        instrument->tally->settings.op_count = 0;
    bool has_ops = instrument->tally->settings.op_count && !engine_why_no_ops(engine);
    instrument->tally->settings.trace_below = has_ops ? UINT64_MAX : 0;
    instrument->tracing = has_ops;
    instrument->tally->settings.pid = (uint32_t)process_inner_pid(process);
    return true;
}

static void release(struct instrument *instrument)
{
    struct preload *preload = (struct preload *)instrument;
    instrument->tally->settings.pid = 0;
    preload->next_record = preload->shared->records.claimed;
    instrument_empty(instrument);
}

static void set_timeline(struct instrument *instrument, bool wanted)
{
    instrument->tally->settings.timeline = wanted;
}

/* The hook costs the same whether we run or not. */
static void set_resting(struct instrument *instrument, bool resting)
{
    (void)instrument, (void)resting;
}

static void drain(struct instrument *instrument, slice_taker *take, void *context)
{
    struct preload *preload = (struct preload *)instrument;
    for (int taken = 0; taken < RING_SLICES; taken++) {
        struct ring_entry *entry = &preload->shared->ring[preload->next_slice % RING_SLICES];
        if (__atomic_load_n(&entry->ready, __ATOMIC_ACQUIRE) != preload->next_slice + 1)
            break;
        const struct slice slice = entry->slice;
        take(context, &slice);
        preload->next_slice++;
    }
    __atomic_store_n(&preload->shared->read, preload->next_slice, __ATOMIC_RELEASE);
}

static void take_records(struct instrument *instrument, record_taker *take, void *context)
{
    struct preload *preload = (struct preload *)instrument;
    union padded_record copy;
    for (int taken = 0; taken < RECORD_CELLS &&
                        record_ring_read(&preload->shared->records, &preload->next_record, &copy);
         taken++)
        take(context, &copy.record);
}

static void close_preload(struct instrument *instrument)
{
    struct preload *preload = (struct preload *)instrument;
    if (preload->shared) {
        preload->shared->tally.settings.pid = 0;
        munmap(preload->shared, sizeof *preload->shared);
    }
    file_close(&preload->hook);
    file_close(&preload->memory);
    free(preload);
}

static const struct instrument_class preload_class = {
    "preload", attach, release, set_timeline, set_resting, drain, take_records, close_preload,
};

static double time_clock(void)
{
    double rounds[9];
    for (size_t round = 0; round < COUNT_OF(rounds); round++) {
        uint64_t start = clock_now(), end = start;
        for (int i = 0; i < 100; i++)
            end = clock_now();
        rounds[round] = (double)(end - start) / 100;
    }
    return median(rounds, COUNT_OF(rounds));
}

static bool kernel_trusts_tsc(void)
{
    char name[16];
    return file_read(AT_FDCWD, "/sys/devices/system/clocksource/clocksource0/current_clocksource",
                     name, sizeof name) > 0 &&
           strcmp(name, "tsc\n") == 0;
}

/* Sealed, so that neither side can cut the other's mapping short. */
static bool make_files(struct preload *preload)
{
    const unsigned flags = MFD_CLOEXEC | MFD_ALLOW_SEALING, fixed = F_SEAL_SHRINK | F_SEAL_GROW;
    preload->hook = memfd_create(HOOK_NAME, flags | MEMFD_EXECUTABLE);
    if (preload->hook < 0 && errno == EINVAL)
        preload->hook = memfd_create(HOOK_NAME, flags);
    preload->memory = memfd_create("ggmltop-tally", flags);
    if (preload->hook < 0 || preload->memory < 0 ||
        !file_write_all(preload->hook, hook_start, (size_t)(hook_end - hook_start)) ||
        fcntl(preload->hook, F_ADD_SEALS, fixed | F_SEAL_WRITE) != 0 ||
        ftruncate(preload->memory, sizeof *preload->shared) != 0 ||
        fcntl(preload->memory, F_ADD_SEALS, fixed) != 0)
        return false;
    void *shared =
        mmap(NULL, sizeof *preload->shared, PROT_READ | PROT_WRITE, MAP_SHARED, preload->memory, 0);
    preload->shared = shared == MAP_FAILED ? NULL : shared;
    return preload->shared;
}

struct instrument *hook_instrument_open(bool all_detail, struct error *error)
{
    struct preload *preload = xcalloc(1, sizeof *preload);
    struct instrument *instrument = &preload->instrument;
    if (!make_files(preload)) {
        fail(error, "cannot put the preload hook in memory: %s; see sysctl vm.memfd_noexec",
             strerror(errno));
        close_preload(instrument);
        return NULL;
    }
    preload->shared->magic = SHARED_MAGIC;
    preload->shared->trusts_tsc = kernel_trusts_tsc();
    instrument->class = &preload_class;
    instrument->tally = &preload->shared->tally;
    instrument_empty(instrument);
    /* The hook measures the rest of its work. */
    uint32_t price = (uint32_t)time_clock();
    for (int kind = 0; kind < SITE_KINDS; kind++)
        instrument->price_ns[kind] = price;
    instrument->warm_op_ns = instrument->cold_op_ns = price;
    instrument->tally->settings.graph_ends = true;
    instrument->tally->settings.detail_mask = all_detail ? 0 : DETAIL_ONE_IN - 1;
    return instrument;
}

/* Through the command's own descriptors, so that its children find them too, with us or without. */
static char *inherited_path(int fd)
{
    int copy = fcntl(fd, F_DUPFD, FIRST_DESCRIPTOR);
    return xasprintf("/proc/%d/fd/%d", getpid(), copy < 0 ? dup(fd) : copy);
}

static void append_to(const char *variable, const char *item)
{
    const char *others = getenv(variable);
    char *all = xasprintf("%s%s%s", others ? others : "", others && *others ? ":" : "", item);
    setenv(variable, all, true);
    free(all);
}

void hook_prepare_child(const struct instrument *instrument)
{
    const struct preload *preload = (const struct preload *)instrument;
    char *hook = inherited_path(preload->hook), *memory = inherited_path(preload->memory);
    append_to("LD_PRELOAD", hook);
    /* Or a program built with gcc's AddressSanitizer would refuse to start after the hook. */
    append_to("ASAN_OPTIONS", "verify_asan_link_order=0");
    setenv(SHARED_VARIABLE, memory, true);
    free(hook);
    free(memory);
}
