/* What the screen remembers of the series of snapshots. Zeroed, it has seen nothing. */
#pragma once

#include "findings/findings.h"
#include "model/lifetime.h"
#include "tui/series.h"
#include "view/tokens.h"

/* The last interval that had some kind of row, to show while there is no newer one. */
struct held {
    struct snapshot delta;
    uint64_t at_ns; /* on the clock of run.elapsed_ns */
};

struct phase_feed {
    struct held ops, tensors;
    struct tokens_row tokens; /* of the last interval with a step of this phase */
    uint64_t step_at_ns;
    bool seen;
    bool unsampled; /* those steps have no op figures */
};

struct feed {
    struct snapshot latest; /* only its run and its targets */
    struct run run;         /* of the engine whose figures these are, even after it has exited */
    struct snapshot interval, total;
    struct snapshot at_reset; /* the engine's total when the user last started `total` again */
    struct held decoding;     /* whole */
    struct {
        struct finding_list now, ever;
    } findings;
    struct phase_feed phases[PHASES];
    enum phase phase; /* that took most of the last interval with any steps; never the draft */
    double first_token_ms, queue_ms, accepted_pct; /* of the last interval that had them */
    struct series series;
    bool has_engine;
};

/* Takes the lifetime's latest event. */
void feed_take(struct feed *feed, const struct lifetime *lifetime, const struct findings *findings);
void feed_reset(struct feed *feed, const struct lifetime *lifetime);
void feed_copy(struct feed *to, const struct feed *from);

/* Leaves it as if zeroed. */
void feed_free(struct feed *feed);

/* The time since `at_ns`; 0 for something from the latest interval. */
uint64_t feed_age_ns(const struct feed *feed, uint64_t at_ns);

/* The time since any step, or UNKNOWN if there has been none. */
uint64_t feed_idle_ns(const struct feed *feed);

/* The latest interval's figures, with each rate kept from the last one that had it. */
struct tokens_row feed_tokens(const struct feed *feed);
