/* Why inference is slow: a function of the series of deltas, and of nothing else. */
#pragma once

#include "findings/evidence.h"
#include "model/snapshot.h"

enum { MAX_FINDINGS = 30 };

struct finding {
    const char *id;          /* "cpu-quota" */
    const char *explanation; /* a few sentences */
    char text[MESSAGE_SIZE]; /* one line: the evidence, and what to change */
    double cost_pct;         /* roughly how much of the engine's or the clients' time it takes */
    double gain_pct; /* the most speed that the remedy can win; NAN if the run sets no bound */
    bool is_symptom; /* any other finding may be its cause, and comes first */
    bool is_urgent;  /* it comes first, though it costs nothing yet */
    bool is_up;
    uint64_t raised_wall_ns, cleared_wall_ns; /* the latest times; UNKNOWN if there is none */
    double up_ns;                             /* in all */
};

struct finding_list {
    struct finding at[MAX_FINDINGS]; /* the most costly first */
    size_t count;
};

/* For how long a rule's cause has been there, and for how long gone. */
struct finding_timer {
    double present_ns, absent_ns;
};

/* Zeroed, it has seen nothing. */
struct findings {
    struct finding_list now;
    struct finding_list ever; /* those, and after them the ones that have cleared */

    uint64_t generation;
    struct evidence evidence;
    struct finding_timer timers[MAX_FINDINGS];
};

/* An interval that holds its findings is not judged again. */
void findings_update(struct findings *findings, const struct snapshot *interval);

/* Puts those that are up into the snapshot, in the place of any that it had. */
void findings_record(const struct findings *findings, struct snapshot *snapshot);

/* Leaves it as if zeroed. */
void findings_free(struct findings *findings);
