/* Turns an engine's records into its tokens and requests. It has no clock, so a test can feed it.
 */
#pragma once

#include "measure/requests/client_totals.h"
#include "measure/requests/context.h"
#include "measure/requests/exchanges.h"
#include "measure/requests/step_groups.h"
#include "measure/requests/warm_ups.h"

struct request_tracker {
    context_list contexts;
    const struct context_slot *slots; /* the tally's, for their surveys; or null */
    struct survey survey;             /* of the served context, as of the latest report */
    struct layout_search search;
    held_list held;
    struct tokens tokens;
    struct request_log log;
    struct step_groups step_groups;
    uint64_t since_ns; /* when the engine may have had steps that we missed */
    uint64_t last_end_ns;
    /* For steps whose end cannot be seen: decoding's time, from each step's start to the next. */
    uint64_t paced_ns, pace_ns, unpaced_steps, decoded_ns;
    uint64_t records, lost;
    uint64_t key;        /* of the fingerprints of prompts */
    uint64_t told[BINS]; /* the tokens of which we have had records */
    bool has_positions, has_unfollowed;
    bool is_draft[MODELS];

    struct activity_log activity;
    bool is_loading;
    uint64_t copy_ns; /* when the copy of a cache that is under way began, or 0 */
    uint64_t copies;
    struct exchanges exchanges;
    struct waits waits;
    client_totals clients;
    uint64_t last_id;
    uint64_t reported;            /* `tokens.requests` at the latest report */
    uint64_t finished_arrival_ns; /* the latest of a request that has been answered */
    uint64_t sampling_ns;         /* the end of the latest call, if that gave a first token */

    /* What the records do not tell. */
    uint64_t wall_offset_ns; /* from our clock to the time of day */
    uint64_t asked_slots;    /* on the command line, or UNKNOWN */
    bool has_port, has_front, is_ollama;
    bool has_other_models;     /* of the same front */
    uint64_t others_worked_ns; /* when one of them last did, or 0 */
};

/* `now_ns` is when the engine's steps began to be recorded. */
void requests_start(struct request_tracker *tracker, uint64_t now_ns);

/* For a tally that was counting before we came: its records so far are not missed. */
void requests_skip(struct request_tracker *tracker, const struct totals *totals);

void requests_take(struct request_tracker *tracker, const struct record *record);

/* After the records, for the time that prompts have left. */
void requests_see_ops(struct request_tracker *tracker, const struct tally *tally);

/* Makes up for records that did not fit their buffer, from totals that were read before the latest
 * records were taken. */
void requests_reconcile(struct request_tracker *tracker, const struct totals *totals);

/* For an engine that was started before our eyes. What waits for it waits for its model's load. */
void requests_begin_load(struct request_tracker *tracker, uint64_t started_ns);
void requests_end_load(struct request_tracker *tracker, uint64_t now_ns);

/* By a signal, so it could take up no request. */
void requests_see_stopped(struct request_tracker *tracker, uint64_t now_ns);

/* The log of its activity lacks what is under way: this is when that began, or else `now_ns`. */
uint64_t requests_known_until_ns(const struct request_tracker *tracker, uint64_t now_ns);

/* How many requests it can serve at once. */
uint64_t requests_slots(const struct request_tracker *tracker);

/* Ends the requests that are over by then. The records up to that time have been taken. */
void requests_end_idle(struct request_tracker *tracker, uint64_t now_ns);

/* So many have ended that some would lose their rows, unless there is a report soon. */
bool requests_need_report(const struct request_tracker *tracker);

/* With `is_last`, the engine has gone, and its requests end. */
void requests_report(struct request_tracker *tracker, uint64_t now_ns, bool is_last,
                     struct snapshot *snapshot);
void requests_free(struct request_tracker *tracker);
