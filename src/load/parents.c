#include "load/parents.h"

#include <stdlib.h>

#include "util/clock.h"
#include "util/median.h"

#define SHORTEST_PAUSE_NS (20 * NS_PER_MS)

enum {
    LOOK_BACK = 512,
    TAIL_TOKENS = 8,       /* a template may change so many at the end of a prompt */
    CHECKPOINT_TOKENS = 4, /* llama-server saves a hybrid's state so far before that end */
};

/* Where a request leaves its parent's text. */
enum joint { ELSEWHERE, IN_TAIL, AT_CHECKPOINT, AT_END, JOINTS };

/* What speaks for a parent. An exact length may be chance, so a client's own tail counts more. */
static const unsigned joint_scores[JOINTS] = { 1, 50, 85, 85 };
enum { USUAL_JOINT = 5, NOT_NEEDED = 10, INTACT = 35, SAME_CLIENT = 45, IDLE = 1000 };

/* What a request leaves in its slot. */
struct context {
    enum { KEPT, OVERWRITTEN /* but perhaps saved in the prompt cache */, CONTINUED } fate;
    bool has_next_turn; /* at any time */
    bool began_cold;    /* every slot was busy or empty, so it could have had no hit */
};

struct linking {
    const struct seen_request *seen;
    struct planned_request *planned;
    struct context *contexts;
    size_t count, joints[JOINTS]; /* the second counts those chosen so far */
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

/* An answer's last token is never cached. */
static uint32_t cached_length(const struct seen_request *request)
{
    return request->prompt_tokens + request->answer_tokens - 1;
}

static enum joint joint_of(const struct seen_request *request, const struct seen_request *parent)
{
    if (!is_next_turn(request, parent))
        return ELSEWHERE;
    if (request->shared_tokens == cached_length(parent))
        return AT_END;
    return request->shared_tokens + CHECKPOINT_TOKENS == parent->prompt_tokens ? AT_CHECKPOINT
                                                                               : IN_TAIL;
}

static unsigned score(const struct linking *linking, size_t index, size_t candidate)
{
    const struct seen_request *request = &linking->seen[index], *parent = &linking->seen[candidate];
    const struct context *context = &linking->contexts[candidate];
    bool has_answer = request->arrived_ns >= parent->ended_ns;
    if (request->shared_tokens > (has_answer ? cached_length(parent) : parent->prompt_tokens))
        return 0;
    enum joint joint = context->fate == CONTINUED ? ELSEWHERE : joint_of(request, parent);
    enum joint usual =
        linking->joints[AT_CHECKPOINT] > linking->joints[AT_END] ? AT_CHECKPOINT : AT_END;
    return joint_scores[joint] + (joint == usual ? USUAL_JOINT : 0) +
           (joint == ELSEWHERE && !context->has_next_turn ? NOT_NEEDED : 0) +
           (context->fate == KEPT ? INTACT : 0) +
           (request->client == parent->client ? SAME_CLIENT : 0) +
           (request->began_ns >= parent->ended_ns ? IDLE : 0);
}

/* Returns `index` if there is none. Of equals, it takes the one that ended last. */
static size_t find_parent(const struct linking *linking, size_t index)
{
    const struct seen_request *seen = linking->seen;
    size_t parent = index;
    unsigned best = 0;
    for (size_t i = index - MIN(index, LOOK_BACK); i < index && seen[index].shared_tokens; i++) {
        unsigned own = score(linking, index, i);
        if (own > best || (own && own == best && seen[i].ended_ns >= seen[parent].ended_ns)) {
            best = own;
            parent = i;
        }
    }
    return parent;
}

static bool has_idle_context(const struct linking *linking, size_t index)
{
    for (size_t i = index - MIN(index, LOOK_BACK); i < index; i++)
        if (linking->contexts[i].fate == KEPT &&
            linking->seen[i].ended_ns <= linking->seen[index].began_ns)
            return true;
    return false;
}

static void link_request(struct linking *linking, size_t index)
{
    const struct seen_request *request = &linking->seen[index];
    struct planned_request *planned = &linking->planned[index];
    *planned = (struct planned_request){ .at_ns = request->arrived_ns - linking->seen->arrived_ns,
                                         .prompt_tokens = request->prompt_tokens,
                                         .answer_tokens = request->answer_tokens,
                                         .client = request->client };
    linking->contexts[index].fate = KEPT;
    linking->contexts[index].began_cold =
        !request->shared_tokens && !has_idle_context(linking, index);
    size_t found = find_parent(linking, index);
    if (found == index)
        return;
    const struct seen_request *parent = &linking->seen[found];
    struct context *context = &linking->contexts[found];
    planned->parent = (uint32_t)found;
    planned->shared_tokens = request->shared_tokens;
    planned->follows = request->arrived_ns >= parent->ended_ns &&
                       (request->shared_tokens > parent->prompt_tokens ||
                        2 * request->shared_tokens >= request->prompt_tokens);
    planned->has_no_pause = planned->follows && request->client == parent->client &&
                            request->arrived_ns - parent->ended_ns < SHORTEST_PAUSE_NS;
    linking->joints[joint_of(request, parent)]++;
    context->has_next_turn |= is_next_turn(request, parent);
    context->fate = is_next_turn(request, parent) ? CONTINUED : MAX(context->fate, OVERWRITTEN);
}

/* Later chats show how long the system prompt is. Those that began cold had it too, and without it
 * a new chat would hit in only some of the slots. */
static void share_opening(const struct linking *linking)
{
    LIST_OF(double) lengths = { 0 };
    for (size_t i = 0; i < linking->count; i++)
        if (linking->planned[i].shared_tokens &&
            !is_next_turn(&linking->seen[i], &linking->seen[linking->planned[i].parent]))
            *LIST_ADD(lengths) = linking->planned[i].shared_tokens;
    uint32_t opening = lengths.count ? (uint32_t)median(lengths.at, lengths.count) : 0;
    for (size_t i = 1; i < linking->count; i++)
        if (linking->contexts[i].began_cold &&
            opening < MIN(linking->seen[i].prompt_tokens, linking->seen->prompt_tokens))
            linking->planned[i].shared_tokens = opening;
    LIST_FREE(lengths);
}

uint64_t parents_choose(struct seen_request *seen, size_t count, struct traffic *traffic)
{
    qsort(seen, count, sizeof *seen, by_arrival);
    while (traffic->requests.count < count)
        LIST_ADD(traffic->requests);
    struct linking linking = { .seen = seen, .planned = traffic->requests.at, .count = count };
    linking.contexts = xcalloc(count + 1, sizeof *linking.contexts);
    /* The first pass shows which contexts a later turn needs, so that no new chat took them. */
    for (size_t i = 0; i < 2 * count; i++)
        link_request(&linking, i % count);
    uint64_t orphaned = 0;
    for (size_t i = 0; i < count; i++)
        orphaned += seen[i].shared_tokens - linking.planned[i].shared_tokens;
    share_opening(&linking);
    free(linking.contexts);
    return orphaned;
}
