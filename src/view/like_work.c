#include "view/like_work.h"

/* The least noise that is assumed, as standard deviations: of a whole run, which nothing within it
 * reveals, and of one step, for runs with too few to show it. */
#define RUN_NOISE 0.02
#define STEP_NOISE 0.08
/* The shares of tokens that the runs must have in common. One run may be a small part of the other,
 * but must not meet it only in a stray step. */
#define ENOUGH_OF_ONE 0.5
#define ENOUGH_OF_BOTH 0.05
#define NEARLY_ALL 0.8
enum { OLD, NEW };
enum { WEIGHT_SCALE = 1024 }; /* a histogram's counts are whole numbers */

void timing_add(struct timing *timing, double ns, double tokens)
{
    timing->ns += ns;
    timing->tokens += tokens;
    timing->intervals++;
    timing->squares += ns * ns / tokens;
}

struct mean timing_mean(const struct timing *timing)
{
    double ns = ratio(timing->ns, timing->tokens);
    double spread = MAX(ratio(timing->squares, timing->tokens) - ns * ns, 0);
    return (struct mean){ ns, ratio(spread, timing->intervals - 1) };
}

double noise_ns(struct mean old, struct mean new)
{
    return 2 * sqrt(old.variance + new.variance +
                    RUN_NOISE *RUN_NOISE *(old.ns * old.ns + new.ns *new.ns));
}

/* Of one step, over the square of the mean. */
static double step_variance(const struct histogram *latency)
{
    double steps = 0, sum = 0, squares = 0;
    for (unsigned i = 0; i < BUCKETS; i++) {
        double count = (double)latency->counts[i], ns = (double)bucket_start_ns(i);
        steps += count;
        sum += count * ns;
        squares += count * ns * ns;
    }
    return fmax((ratio(steps * squares, sum * sum) - 1) * ratio(steps, steps - 1),
                STEP_NOISE * STEP_NOISE);
}

/* One run's part of the mix. */
struct side {
    double own_tokens, tokens, ns;
    double by_steps;          /* the variance of `ns`, if its steps were independent */
    double spread, spread_ns; /* one interval's relative variance, weighted by the second */
    struct histogram latency;
};

/* Counts the group as so many tokens. */
static void add_group(struct side *side, const struct work_group *group, double tokens)
{
    const struct mean mean = timing_mean(&group->timing);
    double ns = tokens * mean.ns, weight = WEIGHT_SCALE * tokens / group->timing.tokens;
    side->own_tokens += group->timing.tokens;
    side->tokens += tokens;
    side->ns += ns;
    side->by_steps += ns * ns * step_variance(&group->latency) / fmax(group->steps, 1);
    if (group->timing.intervals > 1) {
        side->spread += ns * mean.variance * group->timing.intervals / (mean.ns * mean.ns);
        side->spread_ns += ns;
    }
    for (unsigned i = 0; i < BUCKETS; i++)
        side->latency.counts[i] += group->latency.counts[i] * (uint64_t)ceil(weight);
}

/* The warm-up counts only if there is nothing else. */
static bool counts(const struct work *work, const struct work_group *group)
{
    return !group->is_warm_up || work->groups.count == 1;
}

struct work_change work_compare(const struct work *old, const struct work *new,
                                bool sizes_were_changed)
{
    const struct work *runs[2] = { old, new };
    struct side whole[2] = { 0 }, alike[2] = { 0 };
    for (int i = OLD; i <= NEW; i++)
        FOR_EACH (group, runs[i]->groups)
            if (counts(runs[i], group))
                add_group(&whole[i], group, group->timing.tokens);
    FOR_EACH (was, old->groups) {
        FOR_EACH (is, new->groups) {
            if (was->size != is->size || was->depth != is->depth || was->size == UNKNOWN ||
                !counts(old, was) || !counts(new, is))
                continue;
            add_group(&alike[OLD], was, MIN(was->timing.tokens, is->timing.tokens));
            add_group(&alike[NEW], is, MIN(was->timing.tokens, is->timing.tokens));
        }
    }
    double of_old = ratio(alike[OLD].own_tokens, whole[OLD].tokens);
    double of_new = ratio(alike[NEW].own_tokens, whole[NEW].tokens);
    struct work_change change = {
        .is_alike = MAX(of_old, of_new) >= ENOUGH_OF_ONE &&
                    MIN(of_old, of_new) >= (sizes_were_changed ? NEARLY_ALL : ENOUGH_OF_BOTH),
    };
    change.matched = isnan(of_old + of_new) ? NAN : change.is_alike ? MIN(of_old, of_new) : 1;
    for (int i = OLD; i <= NEW; i++) {
        const struct side *side = change.is_alike ? &alike[i] : &whole[i];
        double ns = ratio(side->ns, side->tokens);
        /* A machine is slow for seconds at a time, which only the intervals show. */
        double by_intervals = ns * ns * ratio(side->spread, side->spread_ns * runs[i]->intervals);
        change.means[i] =
            (struct mean){ ns,
                           fmax(ratio(side->by_steps, side->tokens * side->tokens), by_intervals) };
        change.p99_ns[i] = histogram_quantile_ns(&side->latency, 0.99);
    }
    return change;
}
