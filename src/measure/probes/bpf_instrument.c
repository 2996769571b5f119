#include "measure/probes/bpf_instrument.h"

#include <bpf/libbpf.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "measure/probes/placement.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/thread.h"

enum { LONG_TIMELINE_BYTES = 16 << 20, SHORT_TIMELINE_BYTES = 2 << 20 };

struct bpf_instrument {
    struct instrument instrument;
    struct probes probes;
    struct ring_buffer *wakeups, *slices; /* the second only while wanted: it counts as memory */
    struct ring_buffer *records;
    slice_taker *take;
    record_taker *take_record;
    void *take_context;
    pthread_t thread;
    int nudge;

    pthread_mutex_t lock; /* of what follows */
    struct placement placement;
    bool quit;
};

static int ignore_wakeup(void *context, void *data, size_t size)
{
    (void)context, (void)data, (void)size;
    return 0;
}

static void *manage_probes(void *argument)
{
    struct bpf_instrument *bpf = argument;
    for (;;) {
        pthread_mutex_lock(&bpf->lock);
        bool quit = bpf->quit;
        uint64_t wait_ns = quit ? 0 : placement_update(&bpf->placement);
        struct timespec wait = clock_span(MIN(wait_ns, 3600 * NS_PER_S));
        pthread_mutex_unlock(&bpf->lock);
        if (quit)
            return NULL;
        struct pollfd fds[] = { { bpf->probes.wakeups, POLLIN, 0 }, { bpf->nudge, POLLIN, 0 } };
        ppoll(fds, COUNT_OF(fds), &wait, NULL);
        ring_buffer__consume(bpf->wakeups);
        if (fds[1].revents)
            eventfd_read(bpf->nudge, &(eventfd_t){ 0 });
    }
}

static struct placement *lock(struct instrument *instrument)
{
    struct bpf_instrument *bpf = (struct bpf_instrument *)instrument;
    pthread_mutex_lock(&bpf->lock);
    return &bpf->placement;
}

static void unlock(struct instrument *instrument)
{
    struct bpf_instrument *bpf = (struct bpf_instrument *)instrument;
    pthread_mutex_unlock(&bpf->lock);
    eventfd_write(bpf->nudge, 1);
}

static bool attach(struct instrument *instrument, const struct process *process,
                   const struct engine *engine, struct error *error)
{
    bool attached = placement_attach(lock(instrument), process, engine, error);
    unlock(instrument);
    return attached;
}

static int pass_record(void *context, void *data, size_t size)
{
    struct bpf_instrument *bpf = context;
    if (size >= RECORD_HEAD_SIZE && ((struct record *)data)->size == size && bpf->take_record)
        bpf->take_record(bpf->take_context, data);
    return 0;
}

static void take_records(struct instrument *instrument, record_taker *take, void *context)
{
    struct bpf_instrument *bpf = (struct bpf_instrument *)instrument;
    bpf->take_record = take;
    bpf->take_context = context;
    ring_buffer__consume(bpf->records);
}

static void release(struct instrument *instrument)
{
    probes_watch_sockets(&((struct bpf_instrument *)instrument)->probes, false);
    placement_release(lock(instrument));
    take_records(instrument, NULL, NULL);
    instrument_empty(instrument);
    unlock(instrument);
}

static int pass_slice(void *context, void *data, size_t size)
{
    struct bpf_instrument *bpf = context;
    if (size == sizeof(struct slice) && bpf->take)
        bpf->take(bpf->take_context, data);
    return 0;
}

static void drain(struct instrument *instrument, slice_taker *take, void *context)
{
    struct bpf_instrument *bpf = (struct bpf_instrument *)instrument;
    bpf->take = take;
    bpf->take_context = context;
    if (bpf->slices)
        ring_buffer__consume(bpf->slices);
}

static void set_timeline(struct instrument *instrument, bool wanted)
{
    struct bpf_instrument *bpf = (struct bpf_instrument *)instrument;
    ring_buffer__free(bpf->slices);
    bpf->slices = wanted ? ring_buffer__new(bpf->probes.slices, pass_slice, bpf, NULL) : NULL;
    drain(instrument, NULL, NULL); /* the rest of a step from the last time */
    lock(instrument);
    instrument->tally->settings.timeline = wanted;
    unlock(instrument);
}

static void set_resting(struct instrument *instrument, bool resting)
{
    placement_rest(lock(instrument), resting);
    unlock(instrument);
}

static void watch_sockets(struct instrument *instrument)
{
    probes_watch_sockets(&((struct bpf_instrument *)instrument)->probes, true);
}

static void free_bpf(struct bpf_instrument *bpf)
{
    ring_buffer__free(bpf->slices);
    ring_buffer__free(bpf->records);
    ring_buffer__free(bpf->wakeups);
    file_close(&bpf->nudge);
    probes_close(&bpf->probes);
    free(bpf);
}

static void close_bpf(struct instrument *instrument)
{
    struct bpf_instrument *bpf = (struct bpf_instrument *)instrument;
    placement_release(lock(instrument));
    bpf->quit = true;
    unlock(instrument);
    pthread_join(bpf->thread, NULL);
    for (int group = 0; group < GROUPS; group++)
        links_abandon(&bpf->placement.links[group]);
    free_bpf(bpf);
}

static const struct instrument_class bpf_class = {
    "bpf", attach,       release,   set_timeline, set_resting,
    drain, take_records, close_bpf, NULL,         watch_sockets,
};

/* What works and what a hit costs are facts of the machine, and are found out once. */
static bool open_probes(struct probes *probes, size_t bytes, struct error *error)
{
    static struct probes proven;
    const char *only = getenv("GGMLTOP_LINK");
    bool try_multi = !only || strcmp(only, "perf") != 0,
         try_perf = !only || strcmp(only, "multi") != 0;
    if (proven.skeleton)
        return probes_open_like(probes, &proven, bytes, error);
    bool works = (try_multi && probes_open(probes, LINK_MULTI, bytes, error)) ||
                 (try_perf && probes_open(probes, LINK_PERF, bytes, error));
    proven = *probes;
    return works;
}

struct instrument *bpf_instrument_open(double overhead_pct, bool long_timeline, struct error *error)
{
    struct bpf_instrument *bpf = xcalloc(1, sizeof *bpf);
    size_t bytes = long_timeline ? LONG_TIMELINE_BYTES : SHORT_TIMELINE_BYTES;
    bpf->nudge = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (open_probes(&bpf->probes, bytes, error)) {
        bpf->instrument.class = &bpf_class;
        bpf->instrument.tally = bpf->probes.tally;
        instrument_empty(&bpf->instrument);
        bpf->placement.instrument = &bpf->instrument;
        bpf->placement.probes = &bpf->probes;
        bpf->placement.overhead_pct = overhead_pct;
        pthread_mutex_init(&bpf->lock, NULL);
        bpf->wakeups = ring_buffer__new(bpf->probes.wakeups, ignore_wakeup, NULL, NULL);
        bpf->records = ring_buffer__new(bpf->probes.records, pass_record, bpf, NULL);
        if (bpf->wakeups && bpf->records && thread_start(&bpf->thread, manage_probes, bpf))
            return &bpf->instrument;
        fail(error, "cannot start a thread for the probes: raise the limit on processes");
    }
    free_bpf(bpf);
    return NULL;
}
