/* What a history adds to a snapshot, and what it tells of itself without being replayed.
 *
 * A *position* is a time on a history's own clock, in nanoseconds. It never goes back, counts the
 * time in which nothing was recorded, and ignores a wall clock that is set. */
#pragma once

#include "model/request.h"
#include "util/error.h"
#include "util/list.h"

enum { FINDING_ID_SIZE = 32, SLOWEST_LISTED = 100, REMEDY_FIGURES = 24 };

#define LAST_POSITION_NS (UINT64_C(1) << 62)

/* All UNKNOWN in a live snapshot. A replay gives any recording its positions. */
struct stamp {
    GAUGE position_ns; /* the same for all engines' reports of an interval */
    GAUGE file;        /* its number in the history */
    GAUGE is_repeat;   /* 1: the file before has it too, and this one needs it as its baseline */
    GAUGE is_judged;   /* 1: the snapshot's `findings` are those that were up */
    GAUGE boot_ns;     /* CLOCK_BOOTTIME when the file began, less the position then */
    TEXT boot_id[40];
};

/* The rules go by all that came before, so a replay that starts in the middle cannot apply them. */
struct recorded_finding {
    KEY_TEXT id[FINDING_ID_SIZE];
    TEXT text[MESSAGE_SIZE];
    GAUGE rank;
    GAUGE cost_millipct, gain_millipct;
    GAUGE is_symptom, is_urgent;
    GAUGE raised_wall_ns;
    GAUGE remedy[REMEDY_FIGURES]; /* the members of struct remedy, in order */
};

/* By the wall clock. An interval belongs to a span if it ends after `from_ns` and not after
 * `to_ns`, so that neighbouring spans share no request. */
struct wall_span {
    uint64_t from_ns, to_ns;
};

#define ALL_TIME ((struct wall_span){ 0, UINT64_MAX })

/* Of one file, without its repeats. Zeroed, it has no snapshot. */
struct file_extent {
    GAUGE snapshots;
    GAUGE first_ns, last_ns;           /* positions */
    GAUGE first_wall_ns, last_wall_ns; /* the least and the greatest */
    GAUGE longest_request_ns;
    GAUGE file, boot_ns; /* as stamped */
    TEXT boot_id[40];
    GAUGE load_at, requests_at; /* the offsets of its index's other frames */
};

enum mark_kind {
    MARK_FINDING, /* one was raised */
    MARK_START,   /* an engine came into view, as also when the recording starts again */
    MARK_END,     /* it exited */
    MARK_KINDS,
};

struct mark {
    GAUGE position_ns, wall_ns;
    GAUGE kind;
    GAUGE engine_index;
    TEXT name[FINDING_ID_SIZE]; /* the finding's id, or the engine's model */
};

/* Some intervals in a row. */
struct stretch {
    GAUGE from_ns, to_ns; /* positions */
    GAUGE wall_ns;        /* at `to_ns` */
    GAUGE busy_ns;        /* in steps, summed over the engines; by their CPU time without probes */
    GAUGE requests;       /* that ended */
    GAUGE most_waiting;   /* clients; UNKNOWN if they could not be seen */
    GAUGE marks;          /* a bit for each kind in it. MARK_FINDING's lasts while any is up */
};

/* The engine of a request that has ended, and the interval in which it did. */
struct request_origin {
    GAUGE position_ns, end_wall_ns;
    GAUGE engine_index, pid;
    TEXT host[48], model[64];
};

struct past_request {
    struct request request;
    struct request_origin origin;
};

typedef LIST_OF(struct stretch) stretch_list;
typedef LIST_OF(struct past_request) past_request_list;

/* Those of the structs above that are in no snapshot. */
extern const struct part file_extent_part, mark_part, stretch_part, request_origin_part,
    past_request_part;
