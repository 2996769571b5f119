/* Why inference is slow: a function of the series of deltas, and of nothing else. */
#pragma once

#include "findings/evidence.h"
#include "model/snapshot.h"

enum { MAX_FINDINGS = 30 };

/* The settings that a finding's words name, if memory is sure to hold them. None lowers a request's
 * context or the precision of anything. A member that is 0 leaves things as they are.
 * Histories keep the members by their order, so add new ones last. */
struct remedy {
    uint64_t threads, cores; /* the second is a mask */
    uint64_t slots, context; /* the context is of all slots together, and goes with slots or fit */
    uint64_t shared_cache;   /* among the slots, as it is now */
    uint64_t batch, micro_batch;
    uint64_t gap_batch; /* a smaller batch, which only shortens the gaps between tokens */
    uint64_t limits_cache_ram, cache_ram_mib;
    uint64_t limits_checkpoints, checkpoints;
    uint64_t cache_bits; /* 16 for f16, or 8 for q8_0 */
    uint64_t swa_full;
    uint64_t repack, has_repack_flag; /* the second: the build knows --repack */
    uint64_t fit;                     /* in place of -ngl and the like */
    uint64_t no_drafts;

    uint64_t more_bytes; /* that it takes besides the caches */
    uint64_t clients;    /* the most that the engine has had at once, to try it with */
};

struct finding {
    const char *id;          /* "cpu-quota" */
    const char *explanation; /* a few sentences */
    char text[MESSAGE_SIZE]; /* one line: the evidence, and what to change */
    double cost_pct;         /* roughly how much of the engine's or the clients' time it takes */
    double gain_pct; /* the most speed that the remedy can win; NAN if the run sets no bound */
    bool is_symptom; /* any other finding may be its cause, and comes first */
    bool is_urgent;  /* it comes first, though it costs nothing yet */
    struct remedy remedy;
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

    uint64_t generation, most_clients;
    struct evidence evidence;
    struct finding_timer timers[MAX_FINDINGS];
};

/* An interval that holds its findings is not judged again. */
void findings_update(struct findings *findings, const struct snapshot *interval);

/* Puts those that are up into the snapshot, in the place of any that it had. */
void findings_record(const struct findings *findings, struct snapshot *snapshot);

/* Leaves it as if zeroed. */
void findings_free(struct findings *findings);
