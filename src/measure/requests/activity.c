#include "measure/requests/activity.h"

#include <string.h>

enum { MOST_PERIODS = 16384 };

/* clang-format off */
static const enum time_part parts[ACTIVITIES][STAGES] = {
    [ACTIVITY_UNSEEN]      = { TIME_OTHER, TIME_OTHER, TIME_OTHER, TIME_OTHER },
    [ACTIVITY_ABSENT]      = { TIME_OTHER, TIME_OTHER, TIME_OTHER, TIME_OTHER },
    [ACTIVITY_IDLE]        = { TIME_OTHER, TIME_FRONT, TIME_FRONT, TIME_OTHER },
    [ACTIVITY_LOAD]        = { TIME_LOAD,  TIME_LOAD,  TIME_LOAD,  TIME_LOAD },
    [ACTIVITY_COPY]        = { TIME_OTHER, TIME_OTHER, TIME_OTHER, TIME_OTHER },
    [ACTIVITY_ENCODE]      = { TIME_QUEUE, TIME_QUEUE, TIME_QUEUE, TIME_SHARED },
    [ACTIVITY_PROMPT]      = { TIME_QUEUE, TIME_QUEUE, TIME_QUEUE, TIME_SHARED },
    [ACTIVITY_DECODE]      = { TIME_OTHER, TIME_FRONT, TIME_QUEUE, TIME_SHARED },
    [ACTIVITY_FULL_DECODE] = { TIME_QUEUE, TIME_QUEUE, TIME_QUEUE, TIME_SHARED },
};
/* clang-format on */

uint64_t activity_end_ns(const struct activity_log *log)
{
    return log->periods.count ? log->periods.at[log->periods.count - 1].until_ns : log->from_ns;
}

/* The first that ends after that time. */
static size_t index_at(const struct activity_log *log, uint64_t ns)
{
    size_t low = 0;
    for (size_t high = log->periods.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (log->periods.at[middle].until_ns <= ns)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void activity_forget(struct activity_log *log, uint64_t before_ns)
{
    size_t count = index_at(log, before_ns);
    count = MAX(count, log->periods.count - MIN(log->periods.count, MOST_PERIODS));
    if (!count)
        return;
    log->from_ns = log->periods.at[count - 1].until_ns;
    log->periods.count -= count;
    memmove(log->periods.at, log->periods.at + count, log->periods.count * sizeof *log->periods.at);
}

void activity_add(struct activity_log *log, enum activity activity, uint64_t holder,
                  uint64_t until_ns)
{
    struct period *last = log->periods.count ? &log->periods.at[log->periods.count - 1] : NULL;
    if (until_ns <= activity_end_ns(log))
        return;
    if (!last || last->activity != activity || last->holder != holder)
        last = LIST_ADD(log->periods);
    *last = (struct period){ until_ns, holder, activity };
}

/* The index of the first of the periods at the end that prepare a step. Pauses may lie between. */
static size_t first_preparing(const struct activity_log *log)
{
    size_t first = log->periods.count;
    for (size_t i = first; i-- > 0 && i + 2 >= first;) {
        enum activity activity = log->periods.at[i].activity;
        if (activity == ACTIVITY_COPY || activity == ACTIVITY_ENCODE)
            first = i;
        else if (activity != ACTIVITY_IDLE)
            break;
    }
    return first;
}

void activity_name_encoding(struct activity_log *log, uint64_t holder)
{
    for (size_t i = first_preparing(log); i < log->periods.count; i++)
        if (log->periods.at[i].activity == ACTIVITY_ENCODE && !log->periods.at[i].holder)
            log->periods.at[i].holder = holder;
}

uint64_t activity_preparing_since_ns(const struct activity_log *log)
{
    size_t first = first_preparing(log);
    return first == log->periods.count ? UNKNOWN
           : first                     ? log->periods.at[first - 1].until_ns
                                       : log->from_ns;
}

static void add_period(struct time_split *split, const struct period *period, uint64_t ns,
                       enum stage stage, uint64_t own)
{
    bool is_own_image = period->activity == ACTIVITY_ENCODE && period->holder == own;
    enum time_part part = is_own_image ? TIME_ENCODE : parts[period->activity][stage];
    split->ns[part] += ns;
    split->is_partial |= period->activity == ACTIVITY_UNSEEN;
    bool is_prompt = period->activity == ACTIVITY_PROMPT || period->activity == ACTIVITY_ENCODE;
    split->prompts_ns += is_prompt && period->holder != own ? ns : 0;
    if (period->holder && (part == TIME_QUEUE || part == TIME_SHARED))
        *LIST_ADD(split->holdups) = (struct holdup){ period->holder, ns, is_prompt };
}

void activity_split(const struct activity_log *log, uint64_t from_ns, uint64_t to_ns,
                    enum stage stage, uint64_t own, struct time_split *split)
{
    const struct period before = { log->from_ns, 0, ACTIVITY_UNSEEN };
    const struct period after = { to_ns, 0, ACTIVITY_IDLE };
    for (size_t i = index_at(log, from_ns); from_ns < to_ns;) {
        const struct period *period = from_ns < log->from_ns   ? &before
                                      : i < log->periods.count ? &log->periods.at[i++]
                                                               : &after;
        uint64_t until_ns = MIN(period->until_ns, to_ns);
        add_period(split, period, until_ns - from_ns, stage, own);
        from_ns = until_ns;
    }
}

uint64_t activity_free_ns(const struct activity_log *log, uint64_t from_ns, uint64_t to_ns,
                          enum stage stage)
{
    struct time_split split = { 0 };
    activity_split(log, from_ns, to_ns, stage, UNKNOWN, &split);
    LIST_FREE(split.holdups);
    return split.ns[TIME_FRONT];
}
