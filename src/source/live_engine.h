/* All that the live source keeps for one engine: the process, what measures it, and when. It
 * outlasts the process, since the instrument must be ready before the next one starts. */
#pragma once

#include "measure/instrument_choice.h"
#include "measure/watch.h"
#include "source/live.h"

struct live_engine {
    const struct live_settings *settings;
    struct instrument_choice choice;
    struct error why;   /* the watched process has no better instrument */
    pid_t inject_into;  /* the user has asked for that, the next time it is watched */
    uint64_t offer_key; /* the size of its code when `offers_injection` was worked out */
    bool offers_injection;
    struct sensors *sensors;
    struct watch watch;

    uint64_t generation, watched_since_ns, dropped;
    uint64_t report_ns, sample_ns, drain_ns; /* when next */
    uint64_t judged_ns, judged_cpu_ns;       /* when our own cost was last held to the budget */
    bool needs_baseline;                     /* the process has changed since the last snapshot */
    bool timeline, told_over_budget;
};

/* Close it even if this fails. */
bool live_engine_open(struct live_engine *engine, const struct live_settings *settings,
                      struct error *error);
void live_engine_close(struct live_engine *engine);

bool live_engine_watch(struct live_engine *engine, pid_t pid, plain_files *plain,
                       struct error *error);
void live_engine_unwatch(struct live_engine *engine);

/* Whether it would get a better instrument if it were watched anew: its hook has started. */
bool live_engine_has_better(struct live_engine *engine);

/* The watched process, or 0. */
pid_t live_engine_pid(const struct live_engine *engine);

/* Does what is due between two snapshots. */
void live_engine_tend(struct live_engine *engine);

/* When it next needs tending, or a snapshot. */
uint64_t live_engine_deadline(const struct live_engine *engine);

/* Fills the snapshot, and may leave something to tell in `warning`. */
void live_engine_report(struct live_engine *engine, struct snapshot *snapshot,
                        char warning[MESSAGE_SIZE]);

void live_engine_control(struct live_engine *engine, struct control control);
