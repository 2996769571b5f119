#include "load/script.h"

#include <stdlib.h>

#include "util/clock.h"

#define PAUSE_AFTER_FAILURE_NS (250 * NS_PER_MS)

enum {
    SYSTEM_TOKENS = 96,
    FULL_SIZE_TOKENS = 512, /* in a smaller context, all sizes shrink in proportion */
    WARM_UP_PROMPT = 64,
    WARM_UP_ANSWER = 8,
    MOST_OPEN = 512,
};

enum lane_state { LANE_READY, LANE_OPEN, LANE_ENDED };

/* A user, or a request of a recording. */
struct lane {
    enum lane_state state;
    struct token_list text;
    uint32_t children; /* of a request: those that have yet to copy from it */

    uint64_t sizes, due_ns; /* of a user: the state of its random numbers, and the end of a pause */
    uint32_t asked, turns_left, chat_tokens;
};

struct script {
    struct load_plan plan;
    const struct token_list *words;
    struct token_list system;
    struct lane *lanes;
    size_t count, open, first_ready;
    uint64_t start_ns, skipped_ns;
};

static uint32_t scaled(const struct script *script, uint64_t tokens)
{
    uint64_t room = script->plan.chat_tokens ? script->plan.chat_tokens : FULL_SIZE_TOKENS;
    return (uint32_t)MAX(tokens * MIN(room, FULL_SIZE_TOKENS) / FULL_SIZE_TOKENS, 1);
}

static uint64_t between(uint64_t *state, uint64_t low, uint64_t high)
{
    return low + random_next(state) % (high - low + 1);
}

static uint64_t seed_of(const struct script *script, uint64_t id)
{
    return random_next(&(uint64_t){ script->plan.seed }) ^ random_next(&id);
}

/* The first new word goes by the seed and `number`, so that neighbours differ in it, and it is not
 * the one that `parent` goes on with. The last word of all begins only the warm-up. */
static void fill(const struct script *script, struct token_list *text, size_t count,
                 const struct token_list *parent, uint64_t number, uint64_t id)
{
    size_t choices = script->words->ends.count - 1, first = (script->plan.seed + number) % choices;
    if (parent && token_is_same(parent, text->ends.count, script->words, first))
        first = (first + 1) % choices;
    token_list_fill(text, count, script->words, first, seed_of(script, id));
}

struct script *script_open(struct load_plan plan, const struct token_list *words, uint64_t now)
{
    const struct traffic *traffic = plan.traffic;
    struct script *script = xcalloc(1, sizeof *script);
    *script = (struct script){ .plan = plan, .words = words, .start_ns = now };
    script->count = !traffic ? 1 : traffic->users ? traffic->users : traffic->requests.count;
    script->lanes = xcalloc(script->count + 1, sizeof *script->lanes);
    fill(script, &script->system, scaled(script, SYSTEM_TOKENS), NULL, 0, UINT64_MAX);
    for (size_t i = 0; traffic && i < script->count; i++) {
        if (traffic->users)
            script->lanes[i].sizes = ~seed_of(script, i);
        else if (traffic->requests.at[i].shared_tokens)
            script->lanes[traffic->requests.at[i].parent].children++;
    }
    return script;
}

void script_close(struct script *script)
{
    if (!script)
        return;
    for (size_t i = 0; i < script->count; i++)
        token_list_free(&script->lanes[i].text);
    token_list_free(&script->system);
    free(script->lanes);
    free(script);
}

static void write_warm_up(struct script *script, struct turn *turn)
{
    token_list_fill(turn->text, scaled(script, WARM_UP_PROMPT), script->words,
                    script->words->ends.count - 1, ~script->plan.seed);
    turn->answer_tokens = WARM_UP_ANSWER;
}

/* The sizes go by what was asked for. New words make up for an answer that fell short. */
static void write_chat_turn(struct script *script, struct turn *turn)
{
    struct lane *user = &script->lanes[turn->lane];
    uint32_t question = scaled(script, between(&user->sizes, 16, 64));
    turn->answer_tokens = scaled(script, between(&user->sizes, 32, 96));
    turn->id = (uint64_t)turn->lane << 32 | user->asked;
    uint64_t most = script->plan.chat_tokens ? script->plan.chat_tokens : UINT64_MAX;
    if (!user->turns_left || user->chat_tokens + question + turn->answer_tokens > most) {
        /* The first chats differ in length, or the users would stay in step. */
        user->turns_left =
            (uint32_t)(user->asked ? between(&user->sizes, 3, 5) : 1 + (3 + 2 * turn->lane) % 5);
        user->chat_tokens = (uint32_t)script->system.ends.count;
        token_list_free(turn->text);
        token_list_copy(turn->text, &script->system, SIZE_MAX);
    }
    fill(script, turn->text, user->chat_tokens + question, NULL,
         turn->lane + script->count * user->asked, turn->id);
    user->chat_tokens += question + turn->answer_tokens;
    user->turns_left--;
    user->asked++;
}

static void free_if_unused(struct lane *lane)
{
    if (lane->state == LANE_ENDED && !lane->children)
        token_list_free(&lane->text);
}

static void write_recorded(struct script *script, struct turn *turn)
{
    const struct planned_request *request = &script->plan.traffic->requests.at[turn->lane];
    struct lane *parent = request->shared_tokens ? &script->lanes[request->parent] : NULL;
    turn->id = turn->lane;
    turn->client = 1 + request->client;
    turn->answer_tokens = request->answer_tokens;
    if (parent)
        token_list_copy(turn->text, &parent->text, request->shared_tokens);
    fill(script, turn->text, request->prompt_tokens, parent ? &parent->text : NULL, turn->lane,
         turn->id);
    if (parent) {
        parent->children--;
        free_if_unused(parent);
    }
}

static bool is_recording(const struct script *script)
{
    return script->plan.traffic && !script->plan.traffic->users;
}

/* NEVER while it waits for another. */
static uint64_t due_of(const struct script *script, size_t index)
{
    if (script->lanes[index].state != LANE_READY)
        return NEVER;
    if (!is_recording(script))
        return script->lanes[index].due_ns;
    const struct planned_request *request = &script->plan.traffic->requests.at[index];
    if (request->shared_tokens &&
        script->lanes[request->parent].state < (request->follows ? LANE_ENDED : LANE_OPEN))
        return NEVER;
    return script->start_ns + request->at_ns - MIN(script->skipped_ns, request->at_ns);
}

bool script_next(struct script *script, uint64_t now, struct turn *turn, uint64_t *due_ns)
{
    size_t next = 0;
    *due_ns = NEVER;
    for (size_t i = script->first_ready; i < script->count && script->open < MOST_OPEN; i++) {
        uint64_t due = due_of(script, i);
        if (due < *due_ns) {
            *due_ns = due;
            next = i;
        }
        if (is_recording(script) && due != NEVER)
            break; /* they are in order */
    }
    if (*due_ns == NEVER)
        return false;
    if (*due_ns > now) {
        if (!is_recording(script) || !script->plan.skips_idle || script->open)
            return false;
        script->skipped_ns += *due_ns - now;
    }
    *turn = (struct turn){ .lane = next,
                           .client = 1 + (unsigned)next,
                           .text = &script->lanes[next].text };
    if (is_recording(script))
        write_recorded(script, turn);
    else if (script->plan.traffic)
        write_chat_turn(script, turn);
    else
        write_warm_up(script, turn);
    script->lanes[next].state = LANE_OPEN;
    script->open++;
    return true;
}

void script_end_turn(struct script *script, const struct turn *turn, uint64_t now, bool has_failed)
{
    struct lane *lane = &script->lanes[turn->lane];
    lane->state = script->plan.traffic && script->plan.traffic->users ? LANE_READY : LANE_ENDED;
    lane->due_ns = has_failed ? now + PAUSE_AFTER_FAILURE_NS : now;
    free_if_unused(lane);
    script->open--;
    while (script->first_ready < script->count &&
           script->lanes[script->first_ready].state == LANE_ENDED)
        script->first_ready++;
}

bool script_is_over(const struct script *script)
{
    return script->first_ready == script->count;
}
