#include "measure/estimate/extrapolate.h"

#include "measure/estimate/hit_price.h"
#include "util/list.h"

/* The probes on a traced step's graphs are as dear as so many op hits, for they are quite cold. */
enum { GRAPH_PROBES_IN_HITS = 24 };

#define NEW(reading, member) ((double)((reading)->now->member - (reading)->before->member))

/* The price of a hit changes from second to second by more than a small op takes. Untraced steps of
 * the same size and moment tell how long the traced ones should have been. */
static struct price_check check_price(const struct phase_reading *reading, double work_ns)
{
    double traced = NEW(reading, traced.count), plain = NEW(reading, plain.count),
           ops = NEW(reading, ops);
    bool alike = NEW(reading, traced.tokens) * plain == NEW(reading, plain.tokens) * traced;
    if (!ops || plain <= traced || !alike)
        return (struct price_check){ 0 };
    return hit_price_check(reading->price_ns, work_ns / ops,
                           NEW(reading, plain.work_ns) / plain * traced / ops);
}

/* Adds the new traced steps to those gathered, with what is left of our cost taken out. */
static struct price_check gather(struct profile *profile, const struct phase_reading *reading)
{
    double work_ns = NEW(reading, traced.work_ns) - NEW(reading, removed_ns);
    double graph_probes_ns = NEW(reading, traced.count) * GRAPH_PROBES_IN_HITS * reading->price_ns;
    work_ns -= CLAMP(work_ns - reading->ns, 0, graph_probes_ns);
    struct price_check check = check_price(reading, work_ns);
    profile->gathered_ops += reading->calls;
    profile->gathered_ns += work_ns - NEW(reading, ops) * check.excess_ns;
    return check;
}

/* A profile is taken between traced steps, so that it holds whole ones. The first cannot wait. One
 * stall would be multiplied with it, so disturbed steps are believed only the second time. */
static enum sample_fate judge_sample(struct profile *profile, const struct phase_reading *reading,
                                     bool disturbed)
{
    const struct phase_tally *now = reading->now, *then = &profile->at_last_sample;
    double steps = (double)(now->traced.count - then->traced.count);
    double ops = (double)(now->ops - then->ops);
    if (!steps || !ops || !profile->gathered_ops || (reading->mid_step && profile->steps))
        return SAMPLE_GROWS;
    bool dropped = disturbed && !profile->was_disturbed && profile->steps;
    if (!dropped) {
        double share = profile->gathered_ops / ops;
        profile->steps = steps * share;
        profile->ns = profile->gathered_ns * share;
        profile->tokens_per_step = (double)(now->traced.tokens - then->traced.tokens) / steps;
    }
    profile->was_disturbed = disturbed;
    profile->at_last_sample = *now;
    profile->gathered_ops = profile->gathered_ns = 0;
    return dropped ? SAMPLE_IS_DROPPED : SAMPLE_IS_PROFILE;
}

struct scaling profile_advance(struct profile *profile, enum phase phase,
                               const struct phase_reading *reading)
{
    struct price_check check = gather(profile, reading);
    struct scaling scaling = { .fate = judge_sample(profile, reading, check.disturbed),
                               .excess_ns = check.excess_ns };
    double steps = NEW(reading, plain.count);
    if (!steps)
        return scaling;
    /* Prompts differ, so only a sample of about the same size stands for them. */
    double size = NEW(reading, plain.tokens) / steps;
    bool alike = phase != PHASE_PREFILL ||
                 (size <= 2 * profile->tokens_per_step && 2 * size >= profile->tokens_per_step);
    if (profile->steps && profile->ns > 0 && alike) {
        scaling.of_calls = steps / profile->steps;
        scaling.of_time = NEW(reading, plain.work_ns) / profile->ns;
    } else {
        profile->unsampled += reading->now->plain.count - reading->before->plain.count;
    }
    return scaling;
}
