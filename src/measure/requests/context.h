/* What is known of one of an engine's contexts, each of which has its own cache. */
#pragma once

#include "bpf/tally.h"
#include "measure/requests/sequences.h"

enum { OPENINGS = 8 };

struct context {
    uint64_t id;
    uint32_t thread;
    uint32_t model; /* in the tally, or MODELS if its graphs have no tokens */
    struct graph_tokens graph;
    struct sequences sequences;

    uint64_t call_start_ns; /* of the call under way, or 0 */
    uint64_t call_tokens[BINS];
    uint64_t last_end_ns, last_call_ns;
    uint64_t busy_ns; /* its last end, or that of its draft or of an encoder in its prompt */

    uint64_t serves;                            /* the context that it drafts for, or 0 */
    uint32_t draft_calls;                       /* since that one's last */
    uint32_t openings[OPENINGS], opening_count; /* of the prompts since it last generated */
    struct call_tokens unreported;              /* and so not yet beyond taking back */
};

typedef LIST_OF(struct context) context_list;

static inline bool context_is_beside(const struct context *context, const struct context *other)
{
    return other != context && other->thread == context->thread;
}
