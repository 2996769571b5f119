/* The one model of a step's cost: it takes at least as long as its bytes at the memory's bandwidth,
 * and as its arithmetic at the cores' peak. Figures are NAN where there are none. */
#pragma once

#include "model/snapshot.h"

/* From this share of the limit on, faster code would win little. */
enum { AT_LIMIT_PCT = 80 };

enum limit_kind {
    LIMIT_KNOWN,
    LIMIT_NO_STEPS,
    LIMIT_IN_CACHE, /* and the peak is not known */
    LIMIT_UNMEASURED,
    LIMIT_UNKNOWN_GPU,
    LIMIT_NO_PEAK,   /* without which a prompt's limit says nothing */
    LIMIT_DISPROVED, /* the engine is clearly faster than the measurements allow */
};

/* The mean of `count` steps of one kind. */
struct step_cost {
    double count, bytes, int8, floats; /* the last two are operations */
    double reading_ns;                 /* NAN too if the CPU's cache holds the bytes */
    double arithmetic_ns;
    bool is_in_cache;
};

struct limit {
    enum limit_kind kind;
    const char *bound;      /* "memory" or "arithmetic", or null if no limit is known */
    bool is_arithmetic;     /* the latter */
    struct step_cost step;  /* known without a limit too */
    struct step_cost mixed; /* decode's steps with a prompt in them. For prefill, none */
    double tokens, taken_ns;
    double ns;         /* the least that the steps could have taken */
    double reading_ns; /* and by their bytes alone */
    double bandwidth;  /* in bytes a second, of the memories in use taken together */
    double per_s, reached_pct;
};

/* For PHASE_DECODE or PHASE_PREFILL. As with their rates, a mixed step counts in full for both. */
struct limit limit_of(const struct snapshot *delta, enum phase phase);

/* `step`, unless every step was a mixed one. */
const struct step_cost *limit_main_step(const struct limit *limit);

/* The least that a step could take, if it had `factor` times its tokens. */
double step_least_ns(const struct step_cost *step, double factor);

struct product_sums {
    double flops, bytes, ns; /* the bytes are of the weights */
};

/* The same for matrix products with the phase, device and weight type of `like`. It fills only
 * `kind`, `bound`, `ns` and `reached_pct`. */
struct limit limit_of_products(const struct snapshot *delta, const struct tensor *like,
                               struct product_sums sums);

bool type_is_float(const char *type); /* by ggml's name. Any other is multiplied as 8 bits */
