/* Steps that did about the same work, so that their times can be compared. */
#pragma once

#include "model/histogram.h"
#include "model/schema.h"

/* A decode step has no prompt in it, and its time includes that of drafting for it. A step that
 * has any of a prompt is a prefill step of all its tokens. */
struct step_group {
    KEY phase;      /* PHASE_DECODE or PHASE_PREFILL */
    KEY size;       /* sequences for decode, tokens for prefill: see step_size_class */
    KEY depth;      /* the mean position of its tokens: see step_depth_class */
    KEY is_warm_up; /* 1 for the first step that was seen, which may have paged the model in */
    COUNTER steps, ns;
    COUNTER tokens;           /* of a draft, only those that were kept */
    struct histogram latency; /* of each step */
};

/* These round down, to 1, 2 ... 8, 12, 16, 24 ... and to 0, 64, 128, 192, 256, 384 ... */
uint64_t step_size_class(uint64_t size);
uint64_t step_depth_class(uint64_t depth);
