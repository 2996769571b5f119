/* All that the live source keeps for one engine: the process, what measures it, and when. It
 * outlasts the process, since the instrument must be ready before the next one starts. */
#pragma once

#include "measure/instrument_choice.h"
#include "measure/watch.h"
#include "source/live.h"

/* What the user has asked for, beyond the settings. */
struct features {
    bool timeline, functions, rest;
};

struct live_engine {
    const struct live_settings *settings;
    struct instrument_choice choice;
    struct error why;   /* the watched process has no better instrument */
    uint64_t offer_key; /* the size of its code when `offers_injection` was worked out */
    bool offers_injection;
    struct sensors *sensors;
    struct watch watch;
    struct features enabled;

    uint64_t generation, watched_since_ns, dropped;
    uint64_t sample_ns, drain_ns, check_ns; /* when next */
    bool told_over_budget;

    /* One that has done nothing for an interval is left alone until the next, or until a step. */
    bool is_quiet;
    uint64_t looked_ns, reported_ns, reported_cpu_ns, reported_step_ns;

    /* Its part of our CPU time. */
    uint64_t monitor_ns;
    uint64_t judged_ns, judged_monitor_ns; /* when that was last held to the budget */
};

/* Only the first of a run can be preloaded into its command. */
struct live_engine *live_engine_open(const struct live_settings *settings, bool is_first,
                                     struct error *error);
void live_engine_close(struct live_engine *engine);

bool live_engine_watch(struct live_engine *engine, struct newcomer newcomer, bool injects,
                       plain_files *plain, struct error *error);
void live_engine_unwatch(struct live_engine *engine);

/* Goes over to the engine's hook, if that has started before any step. False if its totals do not
 * begin at nothing, as another monitor was there first: the engine must then be watched anew. */
bool live_engine_join_hook(struct live_engine *engine);

/* Without probes, nothing is lost by noticing a change late. */
bool live_engine_may_get_probes(const struct live_engine *engine);

/* The watched process, or 0. */
pid_t live_engine_pid(const struct live_engine *engine);

/* As watch_check. Until the first step it is due at `check_ns`, as a back end may be loaded. */
void live_engine_check(struct live_engine *engine, bool is_held);
bool live_engine_is_check_due(const struct live_engine *engine, uint64_t now_ns);

/* Does what is due between two snapshots. */
void live_engine_poll(struct live_engine *engine);

/* When it next needs tending or checking. */
uint64_t live_engine_deadline(const struct live_engine *engine);

/* Fills a cleared snapshot that has its clocks, and may leave something to tell in `warning`. */
void live_engine_report(struct live_engine *engine, struct snapshot *snapshot,
                        char warning[MESSAGE_SIZE]);

void live_engine_charge(struct live_engine *engine, uint64_t ns);

void live_engine_set_features(struct live_engine *engine, struct features features);
