/* What the rules go by: short intervals summed into a period of a second or more, the latest
 * state of things, and a little of the past. A figure that cannot be had is NAN. */
#pragma once

#include "model/snapshot.h"

struct period {
    double elapsed_ns;

    double run_ns, wait_ns; /* of all threads */
    double busy_threads_ns; /* the number of threads that wanted a core, times the time */
    double on_little_ns;    /* with one of those on a little core */

    double quota_periods, throttled_periods, throttled_ns;
    double disk_bytes, major_faults, resident_growth;

    double steps, step_ns, decode_steps, decode_step_ns;
    double decode_tokens, decode_ns, prefill_tokens, prefill_ns;
    double mixed_steps, mixed_ns, longest_prefill_ns, between_ns;

    double decode_op_ns, attention_ns;
    double gpu_ns, fallback_ns, fallback_matmul_ns; /* of the phases in which a GPU had ops */
    double op_ns;
};

struct evidence {
    struct period period;

    /* As of the latest interval. */
    struct run run;
    bool has_tokens, has_had_ops;
    double open_step_ns, open_decode, open_prefill; /* of the step under way */
    struct machine machine;
    char gpu[OP_NAME_SIZE], fallback_op[OP_NAME_SIZE]; /* the CPU's costliest beside the GPU */
    char blocked_in[32];                               /* where most time was spent blocked */

    /* From earlier periods; 0 until seen. */
    double usual_step_ns, usual_decode_step_ns, usual_prefill_token_ns;
    double longest_step_ns, least_attention_pct;
    double last_cores_used, last_disk_bytes; /* in the latest full period */
    double gpu_share;                        /* of the ops' time */
    double best_clock_pct, decode_per_s_at_best_clock;
};

void evidence_add(struct evidence *evidence, const struct snapshot *interval);
bool evidence_is_full(const struct evidence *evidence);
void evidence_close_period(struct evidence *evidence);

/* Whether the engine computed in the period: it was not idle, stopped or loading its model. */
bool evidence_of_work(const struct evidence *evidence);

bool evidence_has_steps(const struct evidence *evidence); /* whether the source can see them */

/* The threads that share the ops, or failing that those that were busy. */
double evidence_threads(const struct evidence *evidence);
double evidence_busy_threads(const struct evidence *evidence);

double evidence_attention_pct(const struct evidence *evidence);
double evidence_clock_pct(const struct evidence *evidence); /* of the core's top clock */
double evidence_decode_per_s(const struct evidence *evidence);
