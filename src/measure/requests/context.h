/* What is known of one of an engine's contexts, each of which has its own cache. */
#pragma once

#include "bpf/tally.h"
#include "measure/requests/footprint.h"

enum { OPENINGS = 8 };

struct context {
    uint64_t id, memory;
    uint32_t thread;
    uint32_t index; /* in the tally, or CONTEXTS if its graphs have no tokens */
    struct survey survey;
    struct graph_reader reader;
    struct sequences sequences;
    uint32_t warm_ups;

    uint64_t call_start_ns; /* of the call under way, or 0 */
    uint64_t call_tokens;
    uint64_t timed_ns; /* up to which that call is in the prompts' time */
    uint32_t graph_bin, graph_tokens, graph_outputs; /* of its graph under way */
    uint64_t graph_start_ns;
    struct work prompt_work; /* of its graphs so far */
    uint64_t last_end_ns, last_call_ns;
    uint64_t decode_call_ns; /* of the latest that only generated */
    struct prompt_growth growth;
    uint64_t ops_ns, attention_ns; /* of its prompts, as last seen in the tally */
    uint64_t busy_ns;     /* its last end, or that of its draft or of an encoder in its prompt */
    bool has_read_prompt; /* in its last call */
    bool has_read_any_prompt;

    uint64_t serves;                            /* the context that it drafts for, or 0 */
    uint32_t draft_calls;                       /* since that one's last */
    uint32_t openings[OPENINGS], opening_count; /* of the prompts since it last generated */
};

typedef LIST_OF(struct context) context_list;

static inline bool context_is_beside(const struct context *context, const struct context *other)
{
    return other != context && other->thread == context->thread;
}

static inline bool context_has_tokens(const struct context *context)
{
    return context->index < CONTEXTS;
}
