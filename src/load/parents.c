#include "load/parents.h"

#include <stdlib.h>

enum {
    LOOK_BACK = 512,
    TAIL_TOKENS = 8, /* a template or a checkpoint may cut so many off the end of a prompt */
};

/* What speaks for a parent. An exact length may be chance, so a client's own tail counts more. */
enum { LONG_ENOUGH = 1, INTACT = 35, IN_TAIL = 40, SAME_CLIENT = 45, EXACT = 80, IDLE = 1000 };

enum fate { KEPT, OVERWRITTEN /* but perhaps saved in the prompt cache */, CONTINUED };

static int by_arrival(const void *left, const void *right)
{
    const struct seen_request *one = left, *other = right;
    return (one->arrived_ns > other->arrived_ns) - (one->arrived_ns < other->arrived_ns);
}

/* Whether it leaves the other's text in its answer, or just before: as a chat's next turn does. */
static bool is_next_turn(const struct seen_request *request, const struct seen_request *parent)
{
    return request->shared_tokens + TAIL_TOKENS >= parent->prompt_tokens &&
           request->shared_tokens > parent->shared_tokens;
}

static unsigned score(const struct seen_request *request, const struct seen_request *parent,
                      enum fate fate)
{
    uint32_t whole = parent->prompt_tokens + parent->answer_tokens;
    bool has_answer = request->arrived_ns >= parent->ended_ns;
    if (request->shared_tokens > (has_answer ? whole : parent->prompt_tokens))
        return 0;
    /* An answer's last token is never cached. */
    unsigned likeness = request->shared_tokens + 1 >= whole ? EXACT
                        : is_next_turn(request, parent)     ? IN_TAIL
                                                            : 0;
    return LONG_ENOUGH + (fate == CONTINUED ? 0 : likeness) + (fate == KEPT ? INTACT : 0) +
           (request->client == parent->client ? SAME_CLIENT : 0) +
           (request->began_ns >= parent->ended_ns ? IDLE : 0);
}

/* Returns `index` if there is none. Of equals, it takes the one that ended last. */
static size_t find_parent(const struct seen_request *seen, const enum fate *fates, size_t index)
{
    size_t parent = index;
    unsigned best = 0;
    for (size_t i = index - MIN(index, LOOK_BACK); i < index && seen[index].shared_tokens; i++) {
        unsigned own = score(&seen[index], &seen[i], fates[i]);
        if (own > best || (own && own == best && seen[i].ended_ns >= seen[parent].ended_ns)) {
            best = own;
            parent = i;
        }
    }
    return parent;
}

uint64_t parents_choose(struct seen_request *seen, size_t count, struct traffic *traffic)
{
    enum fate *fates = xcalloc(count + 1, sizeof *fates);
    uint64_t orphaned = 0;
    qsort(seen, count, sizeof *seen, by_arrival);
    for (size_t i = 0; i < count; i++) {
        const struct seen_request *request = &seen[i];
        struct planned_request *planned = LIST_ADD(traffic->requests);
        *planned = (struct planned_request){ .at_ns = request->arrived_ns - seen->arrived_ns,
                                             .prompt_tokens = request->prompt_tokens,
                                             .answer_tokens = request->answer_tokens,
                                             .client = request->client };
        size_t index = find_parent(seen, fates, i);
        if (index == i) {
            orphaned += request->shared_tokens;
            continue;
        }
        const struct seen_request *parent = &seen[index];
        planned->parent = (uint32_t)index;
        planned->shared_tokens = request->shared_tokens;
        planned->follows = request->arrived_ns >= parent->ended_ns &&
                           (request->shared_tokens > parent->prompt_tokens ||
                            2 * request->shared_tokens >= request->prompt_tokens);
        fates[index] = is_next_turn(request, parent) ? CONTINUED : MAX(fates[index], OVERWRITTEN);
    }
    free(fates);
    return orphaned;
}
