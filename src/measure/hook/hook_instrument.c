#include "measure/hook/hook_instrument.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "measure/hook/hook_files.h"
#include "measure/hook/monitor_slot.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/median.h"

enum { LOCK_WAIT_MS = 500, LARGEST_PAGE = 65536 };

struct hook {
    struct instrument instrument;
    struct hook_files launched;
    struct shared_file joined;
    struct shared *shared; /* one of those two, while we are attached */
    struct tally *blank;   /* takes the settings until then, if nothing was launched */
    struct slot_holder holder;
    struct monitor_slot *monitor_slot, settings_wanted;
    uint32_t pid;
    uint64_t next_slice, next_record;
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

/* Monitors come and go one at a time. The engine could keep the lock, so the wait is bounded. */
static bool lock(int fd)
{
    for (int waited = 0; flock(fd, LOCK_EX | LOCK_NB) != 0; waited++) {
        if (waited == LOCK_WAIT_MS)
            return false;
        usleep(1000);
    }
    return true;
}

static void set_timeline(struct instrument *instrument, bool wanted)
{
    struct hook *hook = (struct hook *)instrument;
    bool begins = wanted && hook->monitor_slot && !hook->monitor_slot->timeline;
    hook->settings_wanted.timeline = wanted;
    if (begins)
        hook->monitor_slot->slices_read = hook->next_slice = hook->shared->slices_claimed;
    if (hook->monitor_slot)
        __atomic_store_n(&hook->monitor_slot->timeline, wanted, __ATOMIC_RELEASE);
}

/* The first monitor starts from an empty tally. */
static bool claim_monitor_slot(struct hook *hook, struct shared *shared, struct error *error)
{
    struct instrument *instrument = &hook->instrument;
    struct tally *before = instrument->tally;
    int monitor_slot = 0;
    while (monitor_slot < MONITOR_SLOTS && monitor_slot_is_taken(shared, monitor_slot))
        monitor_slot++;
    if (monitor_slot == MONITOR_SLOTS)
        return fail(error, "the engine's hook has %d monitors already: end one of them",
                    MONITOR_SLOTS);
    instrument->tally = &shared->tally;
    if (!shared_has_monitor(shared) || shared->tally.settings.pid != hook->pid) {
        struct settings settings = before->settings;
        settings.epoch = shared->tally.settings.epoch;
        settings.pid = shared->tally.settings.pid;
        settings.graph_ends = true;
        shared->tally.settings = settings;
        shared->trusts_tsc = kernel_trusts_tsc();
        shared->hit_ns = (uint32_t)instrument->warm_op_ns;
        instrument_empty(instrument);
    }
    instrument->has_past = shared->tally.totals.last_begin_ns || shared->tally.totals.records;
    hook->next_record = shared->records.claimed;
    hook->settings_wanted.slices_read = hook->next_slice = shared->slices_claimed;
    hook->settings_wanted.gpu_ops = instrument->waits_for_gpus;
    shared->monitor_slots[monitor_slot] = hook->settings_wanted;
    if (!monitor_slot_hold(&hook->holder, &shared->holders[monitor_slot])) {
        instrument->tally = before;
        return fail(error, "cannot start a thread: raise the limit on processes");
    }
    hook->shared = shared;
    hook->monitor_slot = &shared->monitor_slots[monitor_slot];
    return true;
}

static bool join(struct hook *hook, bool times_ops, struct error *error)
{
    struct shared *shared = hook->joined.shared;
    shared->times_ops |= times_ops;
    bool has_slot = lock(hook->joined.fd) ? claim_monitor_slot(hook, shared, error)
                                          : fail(error, "the hook's memory stays locked: a monitor "
                                                        "that is stopped may hold it");
    flock(hook->joined.fd, LOCK_UN);
    if (!has_slot)
        shared_file_close(&hook->joined);
    return has_slot;
}

/* A launched engine is counted in our own memory, which is ready before its first call, unless
 * another monitor has come first. */
static bool start(struct hook *hook, const struct process *process, bool times_ops,
                  struct error *error)
{
    struct shared *launched = hook->launched.memory.shared;
    fail(error, "the engine's hook has no memory to share");
    hook->pid = (uint32_t)process_inner_pid(process);
    if (resident_open(&hook->joined, process, error) &&
        (!launched || shared_has_monitor(hook->joined.shared)))
        return join(hook, times_ops, error);
    shared_file_close(&hook->joined);
    if (!launched)
        return false;
    launched->layout_error = LAYOUT_OK;
    launched->times_ops = times_ops;
    if (!claim_monitor_slot(hook, launched, error))
        return false;
    __atomic_store_n(&launched->tally.settings.pid, hook->pid, __ATOMIC_RELEASE);
    return true;
}

static bool attach(struct instrument *instrument, const struct process *process,
                   const struct engine *engine, struct error *error)
{
    struct hook *hook = (struct hook *)instrument;
    if (engine->ops_linked_in)
        return fail(error,
                    "ggml is linked statically, so its calls cannot be intercepted by "
                    "preloading: use sudo and --source bpf, or a build with shared libraries");
    if (hook->launched.memory.shared && engine->sites & SITE_BIT(SITE_OP) && !engine->has_hook)
        return fail(error, "the engine did not load the hook: it is setuid, or a wrapper cleared "
                           "LD_PRELOAD");
    bool times_ops = instrument->tally->settings.op_count && !engine_why_no_ops(engine);
    if (!hook->shared && !start(hook, process, times_ops, error))
        return false;
    *error = (struct error){ "" };
    instrument->tracing = times_ops;
    hook->shared->times_ops = times_ops;
    return true;
}

/* The last monitor gives the engine its memory back, all but the start with the settings. */
static void release(struct instrument *instrument)
{
    struct hook *hook = (struct hook *)instrument;
    struct shared *launched = hook->launched.memory.shared, *joined = hook->joined.shared;
    monitor_slot_release(&hook->holder);
    if (joined && flock(hook->joined.fd, LOCK_EX | LOCK_NB) == 0) {
        if (!shared_has_monitor(joined) && fcntl(hook->joined.fd, F_GET_SEALS) > 0)
            madvise((char *)joined + LARGEST_PAGE, sizeof *joined - LARGEST_PAGE, MADV_REMOVE);
        flock(hook->joined.fd, LOCK_UN);
    }
    shared_file_close(&hook->joined);
    if (launched)
        launched->tally.settings.pid = 0;
    hook->shared = NULL;
    hook->monitor_slot = NULL;
    instrument->tally = launched ? &launched->tally : hook->blank;
    instrument->has_past = false;
}

/* The hook keeps to the budget whether we run or not. */
static void set_resting(struct instrument *instrument, bool resting)
{
    (void)instrument, (void)resting;
}

static void drain(struct instrument *instrument, slice_taker *take, void *context)
{
    struct hook *hook = (struct hook *)instrument;
    if (!hook->monitor_slot || !hook->settings_wanted.timeline)
        return;
    for (int taken = 0; taken < RING_SLICES; taken++) {
        struct ring_entry *entry = &hook->shared->ring[hook->next_slice % RING_SLICES];
        if (__atomic_load_n(&entry->ready, __ATOMIC_ACQUIRE) != hook->next_slice + 1)
            break;
        const struct slice slice = entry->slice;
        take(context, &slice);
        hook->next_slice++;
    }
    __atomic_store_n(&hook->monitor_slot->slices_read, hook->next_slice, __ATOMIC_RELEASE);
}

static void take_records(struct instrument *instrument, record_taker *take, void *context)
{
    struct hook *hook = (struct hook *)instrument;
    union padded_record copy;
    hook->shared->hit_ns = instrument->price_ns[SITE_OP];
    for (int taken = 0; taken < RECORD_CELLS &&
                        record_ring_read(&hook->shared->records, &hook->next_record, &copy);
         taken++)
        take(context, &copy.record);
    instrument->has_more_records = hook->next_record != hook->shared->records.claimed;
}

static const char *why_stopped(const struct instrument *instrument)
{
    const struct hook *hook = (const struct hook *)instrument;
    if (hook->shared->tally.settings.pid != hook->pid)
        return "the monitor that launched the engine has let go of it: start ggmltop again";
    return shared_why_disabled(hook->shared);
}

static void close_hook(struct instrument *instrument)
{
    struct hook *hook = (struct hook *)instrument;
    release(instrument);
    hook_files_close(&hook->launched);
    free(hook->blank);
    free(hook);
}

const struct instrument_class hook_class = {
    "preload", attach,       release,    set_timeline, set_resting,
    drain,     take_records, close_hook, why_stopped,  NULL,
};

struct instrument *hook_instrument_open(double overhead_pct)
{
    struct hook *hook = xcalloc(1, sizeof *hook);
    struct instrument *instrument = &hook->instrument;
    hook->launched = NO_HOOK_FILES;
    hook->settings_wanted.budget = (uint32_t)(MIN(overhead_pct, 100) / 100 * WHOLE_BUDGET);
    instrument->class = &hook_class;
    instrument->is_preemptible = true;
    instrument->tally = hook->blank = xcalloc(1, sizeof *hook->blank);
    /* The hook measures the rest of its work. */
    uint32_t price = (uint32_t)time_clock();
    for (int kind = 0; kind < SITE_KINDS; kind++)
        instrument->price_ns[kind] = price;
    instrument->warm_op_ns = instrument->cold_op_ns = price;
    return instrument;
}

bool hook_is_resident(const struct process *process, struct error *why)
{
    struct shared_file file;
    bool is_there = resident_open(&file, process, why);
    shared_file_close(&file);
    return is_there;
}

bool hook_prepare_launch(struct instrument *instrument, struct error *error)
{
    struct hook *hook = (struct hook *)instrument;
    if (!hook_files_open(&hook->launched, error))
        return false;
    instrument->tally = &hook->launched.memory.shared->tally;
    return true;
}

void hook_prepare_child(const struct instrument *instrument)
{
    hook_files_hand_over(&((const struct hook *)instrument)->launched);
}
