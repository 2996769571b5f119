/* The most that the memory could deliver for a delta's decode steps. NAN where there is none. */
#pragma once

#include "model/snapshot.h"

/* From this share of the limit on, faster code or more threads would win little. */
enum { AT_LIMIT_PCT = 80 };

enum limit_kind {
    LIMIT_KNOWN,
    LIMIT_NO_STEPS,
    LIMIT_IN_CACHE,
    LIMIT_UNMEASURED,
    LIMIT_UNKNOWN_GPU,
    LIMIT_DISPROVED, /* the engine is clearly faster than the measured bandwidth allows */
};

struct limit {
    enum limit_kind kind;
    double step_bytes; /* known without a bandwidth too */
    double bandwidth;  /* in bytes a second, of the memories in use taken together */
    double ns;         /* the least that the steps could have taken */
    double per_s, reached_pct;
};

struct limit limit_of(const struct snapshot *delta);
