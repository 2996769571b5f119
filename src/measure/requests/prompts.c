#include "measure/requests/prompts.h"

#include <stdlib.h>
#include <string.h>

enum {
    LONG_PROMPT = 256,
    LEAST_RUN = 16, /* of equal tokens: a shorter one is a common phrase */
    ANCHORS = 4,    /* runs that are looked for, to find where a text has moved to */
    NEAR = 16,      /* a change of date or name moves the rest no further */
    LEAST_OPENING = 4,
    MOST_PROMPTS = 96,
    MOST_MARKS = 1 << 18, /* in all prompts together */
};

static void forget(struct prompts *prompts, struct prompt *prompt)
{
    LIST_FREE(prompt->marks);
    prompts->all.count--;
    memmove(prompt, prompt + 1,
            (size_t)(prompts->all.at + prompts->all.count - prompt) * sizeof *prompt);
}

static struct prompt *prompt_of(const struct prompts *prompts, uint64_t request)
{
    FOR_EACH (prompt, prompts->all)
        if (prompt->request == request)
            return prompt;
    return NULL;
}

void prompts_add(struct prompts *prompts, uint64_t request, const struct token *tokens,
                 size_t count)
{
    size_t kept = 0;
    FOR_EACH (prompt, prompts->all)
        kept += prompt->marks.count;
    while (prompts->all.count &&
           (prompts->all.count == MOST_PROMPTS || kept + count > MOST_MARKS)) {
        kept -= prompts->all.at[0].marks.count;
        forget(prompts, prompts->all.at);
    }
    struct prompt *prompt = prompt_of(prompts, request);
    if (!prompt)
        *(prompt = LIST_ADD(prompts->all)) = (struct prompt){ request, .first = tokens->position };
    for (size_t i = 0; i < count; i++)
        *LIST_ADD(prompt->marks) = tokens[i].mark;
}

/* How many tokens are equal from `index` of the new prompt on, if the old has moved by `shift`. */
static size_t run_at(const struct prompt *new, const struct prompt *old, int64_t shift,
                     size_t index)
{
    size_t run = 0, other = (size_t)((int64_t)index + new->first - shift - old->first);
    while (index + run < new->marks.count &&
           other < old->marks.count &&new->marks.at[index + run] &&
           new->marks.at[index + run] == old->marks.at[other++])
        run++;
    return run;
}

/* Notes the tokens that are in runs of the old prompt, and returns their number. */
static size_t note_runs(const struct prompt *new, const struct prompt *old, int64_t shift,
                        bool *is_again)
{
    size_t count = 0;
    for (size_t index = 0, run; index < new->marks.count; index += run + 1) {
        run = run_at(new, old, shift, index);
        if (run >= LEAST_RUN) {
            memset(is_again + index, true, run);
            count += run;
        }
    }
    return count;
}

/* Text that has moved far counts only in a prompt that begins as the old one did, as a chat does
 * whose first messages were dropped. What the cache still holds has been quoted, and not lost. */
static size_t note_likeness(const struct prompt *new, const struct prompt *old, bool *is_again)
{
    size_t most = note_runs(new, old, 0, is_again), size = sizeof *new->marks.at;
    bool may_be_far = new->first || run_at(new, old, 0, 0) >= LEAST_OPENING;
    for (size_t i = 1; i <= ANCHORS && most < old->marks.count / 2; i++) {
        size_t anchor = (old->marks.count - LEAST_RUN) * i / (ANCHORS + 1);
        const char *found =
            memmem(new->marks.at, new->marks.count *size, old->marks.at + anchor, LEAST_RUN * size);
        int64_t index = found ? (found - (const char *)new->marks.at) / (int64_t)size : 0;
        int64_t shift = index + new->first - (int64_t)anchor - old->first;
        size_t count = found && shift <= index && (may_be_far || llabs(shift) <= NEAR)
                           ? note_runs(new, old, shift, is_again)
                           : 0;
        most = MAX(most, count);
    }
    return most;
}

void prompts_judge(struct prompts *prompts, struct request *request, uint64_t slots)
{
    struct prompt *new = prompt_of(prompts, request->id);
    if (!new)
        return;
    size_t length = new->marks.count, again = 0, same = 0, likest = 0;
    uint32_t times = 0;
    bool *is_again = xcalloc(length, sizeof *is_again);
    for (const struct prompt *old = prompts->all.at; length >= LONG_PROMPT && old < new; old++) {
        size_t likeness = old->times ? note_likeness(new, old, is_again) : 0;
        size_t run = likeness ? run_at(new, old, 0, 0) : 0;
        same = MAX(same, run);
        times = likeness && likeness >= likest ? old->times : times;
        likest = MAX(likest, likeness);
    }
    for (size_t i = 0; i < length; i++)
        again += is_again[i];
    free(is_again);
    new->times = 1 + (again > length / 2 ? times : 0);
    if (length >= LONG_PROMPT) {
        request->reprocessed = same > again / 2 && new->times <= slots ? 0 : again;
        request->same_until = new->first + same;
    }
    if (length < 2 * LEAST_RUN)
        forget(prompts, new);
}

void prompts_free(struct prompts *prompts)
{
    FOR_EACH (prompt, prompts->all)
        LIST_FREE(prompt->marks);
    LIST_FREE(prompts->all);
}
