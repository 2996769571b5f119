#include "load/parents.h"

#include <stdlib.h>

#include "util/median.h"

enum {
    LOOK_BACK = 512,
    TAIL_TOKENS = 8, /* a template or a checkpoint may cut so many off the end of a prompt */
};

/* What speaks for a parent. An exact length may be chance, so a client's own tail counts more. */
enum {
    LONG_ENOUGH = 1,
    NOT_NEEDED = 10, /* by a later turn */
    INTACT = 35,
    IN_TAIL = 50,
    SAME_CLIENT = 45,
    EXACT = 90,
    IDLE = 1000,
};

/* What a request leaves in its slot. */
struct context {
    enum { KEPT, OVERWRITTEN /* but perhaps saved in the prompt cache */, CONTINUED } fate;
    bool has_next_turn; /* at any time */
    bool began_cold;    /* every slot was busy or empty, so it could have had no hit */
};

struct family {
    const struct seen_request *seen;
    struct planned_request *planned;
    struct context *contexts;
    size_t count;
};

static int by_arrival(const void *left, const void *right)
{
    const struct seen_request *one = left, *other = right;
    return (one->arrived_ns > other->arrived_ns) - (one->arrived_ns < other->arrived_ns);
}

/* Whether it leaves the other's text in its answer, or just before. */
static bool is_next_turn(const struct seen_request *request, const struct seen_request *parent)
{
    return request->shared_tokens + TAIL_TOKENS >= parent->prompt_tokens &&
           request->shared_tokens > parent->shared_tokens;
}

static unsigned score(const struct seen_request *request, const struct seen_request *parent,
                      const struct context *context)
{
    /* An answer's last token is never cached. */
    uint32_t whole = parent->prompt_tokens + parent->answer_tokens - 1;
    bool has_answer = request->arrived_ns >= parent->ended_ns;
    if (request->shared_tokens > (has_answer ? whole : parent->prompt_tokens))
        return 0;
    unsigned likeness = !is_next_turn(request, parent) || context->fate == CONTINUED
                            ? (context->has_next_turn ? 0 : NOT_NEEDED)
                        : request->shared_tokens == whole ? EXACT
                                                          : IN_TAIL;
    return LONG_ENOUGH + likeness + (context->fate == KEPT ? INTACT : 0) +
           (request->client == parent->client ? SAME_CLIENT : 0) +
           (request->began_ns >= parent->ended_ns ? IDLE : 0);
}

/* Returns `index` if there is none. Of equals, it takes the one that ended last. */
static size_t find_parent(const struct family *family, size_t index)
{
    const struct seen_request *seen = family->seen;
    size_t parent = index;
    unsigned best = 0;
    for (size_t i = index - MIN(index, LOOK_BACK); i < index && seen[index].shared_tokens; i++) {
        unsigned own = score(&seen[index], &seen[i], &family->contexts[i]);
        if (own > best || (own && own == best && seen[i].ended_ns >= seen[parent].ended_ns)) {
            best = own;
            parent = i;
        }
    }
    return parent;
}

static bool has_idle_context(const struct family *family, size_t index)
{
    for (size_t i = index - MIN(index, LOOK_BACK); i < index; i++)
        if (family->contexts[i].fate == KEPT &&
            family->seen[i].ended_ns <= family->seen[index].began_ns)
            return true;
    return false;
}

static void link_request(const struct family *family, size_t index)
{
    const struct seen_request *request = &family->seen[index];
    struct planned_request *planned = &family->planned[index];
    *planned = (struct planned_request){ .at_ns = request->arrived_ns - family->seen->arrived_ns,
                                         .prompt_tokens = request->prompt_tokens,
                                         .answer_tokens = request->answer_tokens,
                                         .client = request->client };
    family->contexts[index].fate = KEPT;
    family->contexts[index].began_cold =
        !request->shared_tokens && !has_idle_context(family, index);
    size_t found = find_parent(family, index);
    if (found == index)
        return;
    const struct seen_request *parent = &family->seen[found];
    struct context *context = &family->contexts[found];
    planned->parent = (uint32_t)found;
    planned->shared_tokens = request->shared_tokens;
    planned->follows = request->arrived_ns >= parent->ended_ns &&
                       (request->shared_tokens > parent->prompt_tokens ||
                        2 * request->shared_tokens >= request->prompt_tokens);
    context->has_next_turn |= is_next_turn(request, parent);
    context->fate = is_next_turn(request, parent) ? CONTINUED : MAX(context->fate, OVERWRITTEN);
}

/* Later chats show how long the system prompt is. Those that began cold had it too, and without it
 * a new chat would hit in only some of the slots. */
static void share_opening(const struct family *family)
{
    LIST_OF(double) lengths = { 0 };
    for (size_t i = 0; i < family->count; i++)
        if (family->planned[i].shared_tokens &&
            !is_next_turn(&family->seen[i], &family->seen[family->planned[i].parent]))
            *LIST_ADD(lengths) = family->planned[i].shared_tokens;
    uint32_t opening = lengths.count ? (uint32_t)median(lengths.at, lengths.count) : 0;
    for (size_t i = 1; i < family->count; i++)
        if (family->contexts[i].began_cold &&
            opening < MIN(family->seen[i].prompt_tokens, family->seen->prompt_tokens))
            family->planned[i].shared_tokens = opening;
    LIST_FREE(lengths);
}

uint64_t parents_choose(struct seen_request *seen, size_t count, struct traffic *traffic)
{
    qsort(seen, count, sizeof *seen, by_arrival);
    while (traffic->requests.count < count)
        LIST_ADD(traffic->requests);
    const struct family family = { seen, traffic->requests.at,
                                   xcalloc(count + 1, sizeof *family.contexts), count };
    /* The first pass shows which contexts a later turn needs, so that no new chat took them. */
    for (size_t i = 0; i < 2 * count; i++)
        link_request(&family, i % count);
    uint64_t orphaned = 0;
    for (size_t i = 0; i < count; i++)
        orphaned += seen[i].shared_tokens - family.planned[i].shared_tokens;
    share_opening(&family);
    free(family.contexts);
    return orphaned;
}
