#include "measure/requests/drafts.h"

#include "util/clock.h"

enum { MOST_DRAFT_CALLS = 4 * LONGEST_DRAFT };

/* What it seemed to do before we knew is taken back, if no snapshot has had it yet. */
static void make_draft(struct context *draft, const struct context *served)
{
    if (!draft->serves) {
        draft->unreported = draft->sequences.call = (struct call_tokens){ 0 };
        sequences_free(&draft->sequences);
    }
    draft->serves = served->id;
    draft->draft_calls = 0;
}

/* A draft model reads the prompt that the served one has just read. */
void drafts_see_graph(context_list *contexts, struct context *context)
{
    uint32_t opening = graph_tokens_opening(&context->graph);
    FOR_EACH (other, *contexts)
        for (uint32_t i = 0; opening && i < MIN(other->opening_count, OPENINGS); i++)
            if (other->openings[i] == opening && context_is_beside(context, other) &&
                !other->serves && other->model != context->model &&
                context->call_start_ns - other->busy_ns < NS_PER_S)
                make_draft(context, other);
    /* The first is kept, since some versions read the whole prompt only afterwards. */
    if (opening && context->opening_count++)
        context->openings[1 + context->opening_count % (OPENINGS - 1)] = opening;
    else if (opening)
        context->openings[0] = opening;
}

/* And it takes short steps between those in which the served one checks a draft. */
static void notice_drafting(context_list *contexts, const struct context *context, uint64_t call_ns)
{
    FOR_EACH (other, *contexts)
        if (context_is_beside(context, other) && other->model < MODELS &&
            other->last_end_ns > context->last_end_ns && other->last_call_ns < call_ns)
            make_draft(other, context);
}

void drafts_see_call(context_list *contexts, struct context *context,
                     const struct call_tokens *call, uint64_t call_ns, bool is_draft[MODELS])
{
    if (call->checks_draft)
        notice_drafting(contexts, context, call_ns);
    if (call->decode && !call->prefill)
        context->opening_count = 0;
    if (context->model < MODELS)
        is_draft[context->model] = context->serves;
    FOR_EACH (other, *contexts) {
        if (other->serves && other->serves == context->id && other->model < MODELS) {
            other->draft_calls = 0;
            is_draft[other->model] = other->model != context->model;
        }
    }
    /* One that goes on alone was no draft, or its address is another context's by now. */
    if (context->serves && ++context->draft_calls > MOST_DRAFT_CALLS) {
        context->serves = 0;
        context->sequences.has_missed_calls = true;
    }
}
