/* What the rules go by: a delta of a second or more, which is called the period, and a little of
 * the past. A figure that cannot be had is NAN. */
#pragma once

#include "findings/growth.h"
#include "model/limit.h"

enum { COMPARED_SIZES = 9 };

/* What the threads did in the period. A busy one wanted a core about as much as any. */
struct thread_load {
    double run_ns;          /* of all threads */
    double wait_ns;         /* of those that compute: an HTTP thread's wait holds up no step */
    double longest_wait_ns; /* of any one of those */
    double busy;
    bool is_on_little_core, shares_a_core; /* of the busy ones */
    uint64_t shared_core;
};

struct evidence {
    const struct snapshot *delta; /* the period so far; good only until the next interval */
    double elapsed_ns;
    struct thread_load load;
    struct limit limit;

    /* From this period and earlier ones; 0 until seen. */
    double gpu_share; /* of the latest period that had ops */
    bool has_had_ops;
    double attention_pct, attention_depth; /* of the latest decode steps that were traced */
    double requests, age_ns;
    double most_waiting; /* lately: a client is not in the queue between two requests */
    double answer_ns;    /* of the latest request that ended */
    double shallow_step_ns[COMPARED_SIZES]; /* the least, by the number of sequences */
    double batched_token_ns;                /* the least that a token of a large batch has taken */
    double last_cores_used, last_cores_awaited, last_disk_bytes; /* in the latest full period */
    struct growth growth;

    /* From earlier periods only. */
    double step_ns, decode_step_ns, prefill_token_ns; /* the latest means */
    double recent_run_ns, recent_starved_ns;          /* sums that fade */
    double free_step_ns, free_step_tokens; /* a decode step, when the cores were last its own */
    double best_clock_pct, decode_per_s_at_best_clock;
    double resident_bytes;
    LIST_OF(uint64_t) judged; /* the requests that had a figure of what they read again */

    struct snapshot period, sums; /* for a period of several intervals */
};

void evidence_add(struct evidence *evidence, const struct snapshot *interval);
bool evidence_is_full(const struct evidence *evidence);
void evidence_close_period(struct evidence *evidence);
void evidence_free(struct evidence *evidence);

/* Whether the engine computed in the period: it was not idle, stopped or loading its model. */
bool evidence_of_work(const struct evidence *evidence);
bool evidence_has_steps(const struct evidence *evidence); /* whether the source can see them */
double evidence_resident_growth(const struct evidence *evidence);

/* The threads that share the ops, or failing that those that were busy. */
double evidence_threads(const struct evidence *evidence);
double evidence_waiting_pct(const struct evidence *evidence); /* for a core */

/* What a time would have been with the cores to itself: a lack of CPU has findings of its own. */
double evidence_unhindered_ns(const struct evidence *evidence, double ns);
double evidence_starved_share(const struct evidence *evidence); /* over the last few periods */
double evidence_clock_pct(const struct evidence *evidence);     /* of the core's top clock */

/* The mean decode step: its time, its sequences, and their depth. */
double evidence_step_ns(const struct evidence *evidence);
double evidence_step_tokens(const struct evidence *evidence);
double evidence_depth(const struct evidence *evidence);

/* What the phase's mean step, which takes `ns` with `tokens`, would take with `other_tokens`. NAN
 * if that is not known. It decides whether a finding is raised, and its order, but never a gain. */
double evidence_resized_step_ns(const struct evidence *evidence, enum phase phase, double ns,
                                double tokens, double other_tokens);

/* The share of the cores' peak that the phase's steps use, or NAN. */
double evidence_arithmetic_pct(const struct evidence *evidence, enum phase phase);
