/* Where the time of the latest requests went. Each request is put down to the largest of its parts
 * that has a remedy, and the requests of each such cause are summed. */
#pragma once

#include "findings/evidence.h"
#include "util/clock.h"

#define HOLD_UP_NS (500.0 * NS_PER_MS) /* a gap between two tokens that a reader notices */

enum wait_cause {
    WAIT_RELOAD,
    WAIT_FRONT,
    WAIT_SLOT,
    WAIT_OTHERS_PROMPT,
    WAIT_ENCODING,
    WAIT_OWN_PROMPT,
    WAIT_CLIENT,
    WAIT_CAUSES,
};

/* Below these, a cause is not worth a word. */
struct least_wait {
    double each_ms, each_pct; /* of one request, and of that request's time */
    double sum_ms;
};

struct wait_sum {
    double requests, ns, whole_ns; /* `whole_ns` has all their parts */
    const struct request *worst;   /* null if there is none */
    double worst_ns;
};

struct account {
    double requests, whole_ns; /* of all, with a cause or without */
    struct wait_sum of[WAIT_CAUSES];
};

/* It points into the evidence's delta. */
struct account account_of(const struct evidence *evidence);

/* Whether it waits, runs or has just ended. */
bool request_is_recent(const struct snapshot *delta, const struct request *request);

/* The one that held it up longest, or null. */
const struct request *request_ahead(const struct snapshot *delta, const struct request *request);

/* The tokens that it has to read, as far as they are known yet. */
double request_prompt_size(const struct snapshot *delta, const struct request *request);

/* The slots that others had while it waited. */
double request_slots_taken(const struct snapshot *delta, const struct request *request);

/* Whether others' prompts have made a gap in its answer. */
bool request_was_interrupted(const struct request *request);

/* Whether most of its prompt had been read before. */
bool request_was_reprocessed(const struct request *request);
