#include "output/recent_steps.h"

#include <string.h>

#include "util/clock.h"
#include "util/text.h"

enum { MOST_SLICES_A_STEP = 32768, MOST_OP_NAMES = 512, LAST = RECENT_STEPS - 1 };

/* As a share of the step. Less growth than this does not explain why the step was slow. */
#define LEAST_GROWTH 0.2

static const struct timeline_event *step_at(const struct recent_steps *recent, size_t index)
{
    size_t count = recent->steps[index].count;
    const struct timeline_event *last = count ? &recent->steps[index].at[count - 1] : NULL;
    return last && last->slice.kind == SLICE_STEP ? last : NULL;
}

void recent_steps_add(struct recent_steps *recent, const struct timeline_event *event)
{
    if (step_at(recent, LAST)) {
        struct list oldest = recent->steps[0].any;
        memmove(recent->steps, recent->steps + 1, LAST * sizeof *recent->steps);
        recent->steps[LAST].any = oldest;
        recent->steps[LAST].count = 0;
    }
    recent->dropped += event->dropped;
    if (recent->steps[LAST].count >= MOST_SLICES_A_STEP && event->slice.kind != SLICE_STEP) {
        recent->dropped++;
        return;
    }
    struct timeline_event *kept = LIST_ADD(recent->steps[LAST]);
    *kept = *event;
    kept->dropped = recent->dropped;
    recent->dropped = 0;
}

void recent_steps_play(const struct recent_steps *recent, struct timeline_writer *writer)
{
    for (size_t i = 0; i < RECENT_STEPS; i++)
        FOR_EACH (event, recent->steps[i])
            timeline_add(writer, event);
}

void recent_steps_free(struct recent_steps *recent)
{
    for (size_t i = 0; i < RECENT_STEPS; i++)
        LIST_FREE(recent->steps[i]);
    recent->dropped = 0;
}

/* The time of one op in each step. */
struct account {
    const char *name; /* null for the time outside every op */
    double ms[RECENT_STEPS];
    const struct slice *longest; /* in the last step */
};

struct accounts {
    LIST_OF(struct account) all;
    bool is_like_last[RECENT_STEPS];
};

static double ms_of(const struct slice *slice)
{
    return (double)(slice->end_ns - slice->start_ns) / NS_PER_MS;
}

static struct account *account_of(struct accounts *accounts, const char *name)
{
    FOR_EACH (account, accounts->all)
        if (account->name && strcmp(account->name, name) == 0)
            return account;
    if (accounts->all.count == MOST_OP_NAMES)
        return NULL;
    struct account *account = LIST_ADD(accounts->all);
    account->name = name;
    return account;
}

/* With two models at work, a step's ops may have arrived before the other model's step. */
static void add_step(struct accounts *accounts, const struct recent_steps *recent, size_t index)
{
    const struct slice *step = &step_at(recent, index)->slice;
    accounts->all.at[0].ms[index] = ms_of(step);
    for (size_t i = 0; i <= index; i++) {
        FOR_EACH (event, recent->steps[i]) {
            const struct slice *op = &event->slice;
            bool is_inside = op->kind == SLICE_OP && op->tid == step->tid &&
                             step->start_ns <= op->start_ns && op->start_ns <= op->end_ns &&
                             op->end_ns <= step->end_ns;
            struct account *account = is_inside ? account_of(accounts, event->op_name) : NULL;
            if (!account)
                continue;
            account->ms[index] += ms_of(op);
            accounts->all.at[0].ms[index] -= ms_of(op);
            if (index == LAST && (!account->longest || ms_of(op) > ms_of(account->longest)))
                account->longest = op;
        }
    }
}

/* Over the best of the earlier steps, since they may hold a slow one too. NAN if there is none. */
static double extra_ms(const struct accounts *accounts, const struct account *account)
{
    double usual = NAN;
    for (size_t i = 0; i < LAST; i++)
        if (accounts->is_like_last[i])
            usual = fmin(usual, account->ms[i]);
    return account->ms[LAST] - usual;
}

static const struct account *largest(const struct accounts *accounts, bool by_growth)
{
    const struct account *worst = accounts->all.at;
    FOR_EACH (account, accounts->all)
        if (account->longest && (by_growth ? extra_ms(accounts, account) > extra_ms(accounts, worst)
                                           : account->ms[LAST] > worst->ms[LAST]))
            worst = account;
    return worst;
}

void recent_steps_blame(const struct recent_steps *recent, char *text, size_t size)
{
    struct accounts accounts = { 0 };
    LIST_ADD(accounts.all);
    const struct slice *slow = &step_at(recent, LAST)->slice;
    for (size_t i = 0; i < RECENT_STEPS; i++) {
        const struct timeline_event *step = step_at(recent, i);
        accounts.is_like_last[i] = step && step->slice.phase == slow->phase &&
                                   step->slice.prefill == slow->prefill &&
                                   step->slice.tid == slow->tid;
        if (accounts.is_like_last[i])
            add_step(&accounts, recent, i);
    }
    const struct account *worst = largest(&accounts, true);
    double ms = extra_ms(&accounts, worst);
    const char *measure = "more than usual";
    if (!(ms >= LEAST_GROWTH * ms_of(slow))) {
        worst = largest(&accounts, false);
        ms = worst->ms[LAST];
        measure = "of it";
    }
    if (!worst->name)
        text_format(text, size, "%.1f ms %s outside any op", ms, measure);
    else if (!worst->longest->name[0])
        text_format(text, size, "%.1f ms %s in %s", ms, measure, worst->name);
    else
        text_format(text, size, "%.1f ms %s in %s (%.*s)", ms, measure, worst->name,
                    TENSOR_NAME_SIZE, worst->longest->name);
    LIST_FREE(accounts.all);
}
