/* What fills a tally from inside an engine: BPF programs or the preload hook. */
#pragma once

#include <stdatomic.h>

#include "bpf/record.h"
#include "model/slice.h"
#include "target/engine.h"

struct instrument;

typedef void slice_taker(void *context, const struct slice *slice);
typedef void record_taker(void *context, const struct record *record);

struct instrument_class {
    const char *name;
    /* Each time that the engine's files change. Sets the tally's pid last, which starts it. */
    bool (*attach)(struct instrument *instrument, const struct process *process,
                   const struct engine *engine, struct error *error);
    /* Stops counting, and empties the tally for the next engine. */
    void (*release)(struct instrument *instrument);
    void (*set_timeline)(struct instrument *instrument, bool wanted);
    /* While resting, nothing is left in the engine that needs us to keep its cost down. */
    void (*set_resting)(struct instrument *instrument, bool resting);
    void (*drain)(struct instrument *instrument, slice_taker *take, void *context);
    /* A record is untrusted, but its `size` bytes can be read. */
    void (*take_records)(struct instrument *instrument, record_taker *take, void *context);
    void (*close)(struct instrument *instrument);
    /* For one that may give up once attached: returns why it has, or null. */
    const char *(*why_stopped)(const struct instrument *instrument);
    /* For one that has something to do once the settings name a port. */
    void (*watch_sockets)(struct instrument *instrument);
};

struct instrument {
    const struct instrument_class *class;
    struct tally *tally;
    /* What a hit adds to a step, apart from our own code, whose time is in the tally. */
    _Atomic uint32_t price_ns[SITE_KINDS];
    double warm_op_ns, cold_op_ns; /* what that of an op starts from: see price.h */
    bool has_past;                 /* the tally may hold what was counted before we attached */
    bool has_more_records;         /* which a writer that was interrupted kept us from taking */
    bool is_preemptible;           /* the time in its own code may hold other threads' turns */
    bool times_gpus;               /* it can time a GPU's ops */
    bool waits_for_gpus;           /* and is to wait after each, if need be */
    atomic_bool tracing;           /* whether the op probes are in */
    _Atomic int64_t monitor_ns;    /* this engine's part of our CPU time */
    _Atomic uint64_t traces_seen;  /* the traced steps that have been made into samples */
};

/* The engine's time in steps. */
uint64_t totals_busy_ns(const struct totals *totals);

/* What the hits between two readings of the totals have cost the engine: those on steps and graphs,
 * and those on ops, fused or not, with their work. */
double instrument_counting_ns(const struct instrument *instrument, const struct totals *now,
                              const struct totals *before);
double instrument_tracing_ns(const struct instrument *instrument, const struct totals *now,
                             const struct totals *before);

/* How much counting has slowed the engine. 0 until it has worked for a second, and where a busy
 * machine could be to blame. */
double instrument_counting_pct(const struct instrument *instrument);

/* Lets it follow clock_now after a hold. */
void instrument_take_clock(struct instrument *instrument);

/* Zeroes everything but the settings. */
void instrument_empty(struct instrument *instrument);
