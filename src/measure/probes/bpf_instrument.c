#include "measure/probes/bpf_instrument.h"

#include <bpf/libbpf.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "measure/probes/probe_schedule.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/thread.h"

enum { LONG_TIMELINE_BYTES = 16 << 20, SHORT_TIMELINE_BYTES = 2 << 20 };

struct tracer {
    struct instrument instrument;
    struct probes probes;
    struct ring_buffer *wakeups, *slices; /* the second only while wanted: it counts as memory */
    slice_taker *take;
    void *take_context;
    pthread_t thread;
    int nudge;

    pthread_mutex_t lock; /* of what follows */
    struct windows windows;
    bool quit;
};

static int ignore_wakeup(void *context, void *data, size_t size)
{
    (void)context, (void)data, (void)size;
    return 0;
}

static void *tend_windows(void *argument)
{
    struct tracer *tracer = argument;
    for (;;) {
        pthread_mutex_lock(&tracer->lock);
        bool quit = tracer->quit;
        struct timespec wait =
            clock_span(quit ? 0 : MIN(windows_tend(&tracer->windows), 3600 * NS_PER_S));
        pthread_mutex_unlock(&tracer->lock);
        if (quit)
            return NULL;
        struct pollfd fds[] = { { tracer->probes.wakeups, POLLIN, 0 },
                                { tracer->nudge, POLLIN, 0 } };
        ppoll(fds, COUNT_OF(fds), &wait, NULL);
        ring_buffer__consume(tracer->wakeups);
        if (fds[1].revents)
            eventfd_read(tracer->nudge, &(eventfd_t){ 0 });
    }
}

static struct windows *lock(struct instrument *instrument)
{
    struct tracer *tracer = (struct tracer *)instrument;
    pthread_mutex_lock(&tracer->lock);
    return &tracer->windows;
}

static void unlock(struct instrument *instrument)
{
    struct tracer *tracer = (struct tracer *)instrument;
    pthread_mutex_unlock(&tracer->lock);
    eventfd_write(tracer->nudge, 1);
}

static bool attach(struct instrument *instrument, const struct process *process,
                   const struct engine *engine, struct error *error)
{
    bool attached = windows_attach(lock(instrument), process, engine, error);
    unlock(instrument);
    return attached;
}

static void release(struct instrument *instrument)
{
    windows_release(lock(instrument));
    instrument_empty(instrument);
    unlock(instrument);
}

static int pass_slice(void *context, void *data, size_t size)
{
    struct tracer *tracer = context;
    if (size == sizeof(struct slice) && tracer->take)
        tracer->take(tracer->take_context, data);
    return 0;
}

static void drain(struct instrument *instrument, slice_taker *take, void *context)
{
    struct tracer *tracer = (struct tracer *)instrument;
    tracer->take = take;
    tracer->take_context = context;
    if (tracer->slices)
        ring_buffer__consume(tracer->slices);
}

static void set_timeline(struct instrument *instrument, bool wanted)
{
    struct tracer *tracer = (struct tracer *)instrument;
    ring_buffer__free(tracer->slices);
    tracer->slices =
        wanted ? ring_buffer__new(tracer->probes.slices, pass_slice, tracer, NULL) : NULL;
    drain(instrument, NULL, NULL); /* the rest of a step from the last time */
    lock(instrument);
    instrument->tally->settings.timeline = wanted;
    unlock(instrument);
}

static void set_resting(struct instrument *instrument, bool resting)
{
    windows_rest(lock(instrument), resting);
    unlock(instrument);
}

static void free_tracer(struct tracer *tracer)
{
    ring_buffer__free(tracer->slices);
    ring_buffer__free(tracer->wakeups);
    file_close(&tracer->nudge);
    probes_close(&tracer->probes);
    free(tracer);
}

static void close_tracer(struct instrument *instrument)
{
    struct tracer *tracer = (struct tracer *)instrument;
    windows_release(lock(instrument));
    tracer->quit = true;
    unlock(instrument);
    pthread_join(tracer->thread, NULL);
    free_tracer(tracer);
}

static const struct instrument_class tracer_class = {
    "bpf", attach, release, set_timeline, set_resting, drain, close_tracer,
};

struct instrument *bpf_instrument_open(double overhead_pct, bool long_timeline, struct error *error)
{
    struct tracer *tracer = xcalloc(1, sizeof *tracer);
    size_t bytes = long_timeline ? LONG_TIMELINE_BYTES : SHORT_TIMELINE_BYTES;
    const char *only = getenv("GGMLTOP_LINK");
    bool try_multi = !only || strcmp(only, "perf") != 0,
         try_perf = !only || strcmp(only, "multi") != 0;
    tracer->nudge = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if ((try_multi && probes_open(&tracer->probes, LINK_MULTI, bytes, error)) ||
        (try_perf && probes_open(&tracer->probes, LINK_PERF, bytes, error))) {
        tracer->instrument.class = &tracer_class;
        tracer->instrument.tally = tracer->probes.tally;
        instrument_empty(&tracer->instrument);
        windows_start(&tracer->windows, &tracer->instrument, &tracer->probes, overhead_pct);
        pthread_mutex_init(&tracer->lock, NULL);
        tracer->wakeups = ring_buffer__new(tracer->probes.wakeups, ignore_wakeup, NULL, NULL);
        if (tracer->wakeups && thread_start(&tracer->thread, tend_windows, tracer))
            return &tracer->instrument;
        fail(error, "cannot start a thread for the probes: raise the limit on processes");
    }
    free_tracer(tracer);
    return NULL;
}
