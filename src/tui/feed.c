#include "tui/feed.h"

#include "model/rates.h"

enum { SNAPSHOTS = 5 + 2 * PHASES };

static void list_snapshots(struct feed *feed, struct snapshot *snapshots[SNAPSHOTS])
{
    *snapshots++ = &feed->latest;
    *snapshots++ = &feed->interval;
    *snapshots++ = &feed->total;
    *snapshots++ = &feed->at_reset;
    *snapshots++ = &feed->decoding.delta;
    for (enum phase phase = 0; phase < PHASES; phase++) {
        *snapshots++ = &feed->phases[phase].ops.delta;
        *snapshots++ = &feed->phases[phase].tensors.delta;
    }
}

void feed_free(struct feed *feed)
{
    struct snapshot *snapshots[SNAPSHOTS];
    list_snapshots(feed, snapshots);
    for (size_t i = 0; i < SNAPSHOTS; i++)
        snapshot_free(snapshots[i]);
    *feed = (struct feed){ 0 };
}

void feed_copy(struct feed *to, const struct feed *from)
{
    feed_free(to);
    *to = *from;
    struct snapshot *copies[SNAPSHOTS];
    list_snapshots(to, copies);
    for (size_t i = 0; i < SNAPSHOTS; i++) {
        const struct snapshot original = *copies[i];
        *copies[i] = (struct snapshot){ 0 };
        snapshot_copy(copies[i], &original);
    }
}

static bool has_tensors(const struct snapshot *delta, enum phase phase)
{
    FOR_EACH (tensor, delta->tensors)
        if (tensor->phase == phase && tensor->calls)
            return true;
    return false;
}

/* Figures replace figures. A lack of them replaces only another lack, to say why. */
static void hold(struct held *held, const struct snapshot *parts, uint64_t now_ns, bool has_figures,
                 bool had_figures)
{
    if (has_figures || !had_figures) {
        snapshot_copy(&held->delta, parts);
        held->at_ns = now_ns;
    }
}

static void take_phase(struct feed *feed, const struct snapshot *interval, enum phase phase,
                       double rate)
{
    struct phase_feed *of = &feed->phases[phase];
    uint64_t now_ns = feed->latest.run.elapsed_ns;
    bool has_steps = figure(snapshot_steps(interval, phase)->steps) > 0;
    bool has_ops = rate_op_ns(interval, phase) > 0;
    if (has_steps || rate > 0) {
        of->tokens = tokens_summarise(interval);
        of->step_at_ns = now_ns;
        of->seen = true;
    }
    if (!has_steps && !has_ops)
        return;
    of->unsampled = !has_ops;
    struct snapshot parts = { .run = interval->run,
                              .machine = interval->machine,
                              .gpus = interval->gpus,
                              .steps = interval->steps,
                              .ops = interval->ops,
                              .tensors = interval->tensors };
    hold(&of->ops, &parts, now_ns, has_ops, rate_op_ns(&of->ops.delta, phase) > 0);
    parts.layers = interval->layers;
    hold(&of->tensors, &parts, now_ns, has_tensors(interval, phase),
         has_tensors(&of->tensors.delta, phase));
}

static void take_interval(struct feed *feed, const struct snapshot *interval)
{
    struct tokens_row tokens = tokens_summarise(interval);
    take_phase(feed, interval, PHASE_DECODE, tokens.decode_per_s);
    take_phase(feed, interval, PHASE_PREFILL, tokens.prefill_per_s);
    take_phase(feed, interval, PHASE_GRAPH, tokens_are_graphs(&tokens) ? tokens.graphs_per_s : 0);
    take_phase(feed, interval, PHASE_DRAFT, 0);
    if (tokens.decode > 0)
        hold(&feed->decoding, interval, feed->latest.run.elapsed_ns, true, false);
    if (!isnan(tokens.first_token_ms))
        feed->first_token_ms = tokens.first_token_ms;
    if (!isnan(tokens.queue_ms))
        feed->queue_ms = tokens.queue_ms;
    if (!isnan(tokens.accepted_pct))
        feed->accepted_pct = tokens.accepted_pct;

    double most_ns = 0;
    for (enum phase phase = 0; phase < PHASES; phase++) {
        double ns = fmax(figure(snapshot_steps(interval, phase)->ns), rate_op_ns(interval, phase));
        if (ns > most_ns && phase != PHASE_DRAFT) {
            most_ns = ns;
            feed->phase = phase;
        }
    }
}

static void take_total(struct feed *feed, const struct lifetime *lifetime)
{
    lifetime_total(lifetime, &feed->total);
    snapshot_subtract(&feed->total, &feed->total, &feed->at_reset);
}

void feed_take(struct feed *feed, const struct lifetime *lifetime, const struct findings *findings)
{
    const struct run *run = &lifetime->latest.run;
    bool is_waiting = lifetime->event == LIFETIME_VACANT;
    if (lifetime->event == LIFETIME_END)
        return;
    if (lifetime->event == LIFETIME_BEGIN)
        feed_free(feed);
    snapshot_copy(&feed->latest,
                  &(struct snapshot){ .run = *run, .targets = lifetime->latest.targets });
    /* The last engine's figures stay up until there is another. */
    if (is_waiting && feed->has_engine)
        return;

    feed->run = *run;
    feed->has_engine = !is_waiting;
    take_total(feed, lifetime);
    /* The part-interval at an exit is too short to say anything about the threads. */
    if (run->state != RUN_EXITED || !feed->series.count)
        snapshot_copy(&feed->interval, &lifetime->interval);
    if (lifetime->event == LIFETIME_INTERVAL) {
        take_interval(feed, &lifetime->interval);
        series_add(&feed->series, &lifetime->interval, run->elapsed_ns, &feed->findings.now,
                   &findings->now);
    } else {
        feed->first_token_ms = feed->queue_ms = feed->accepted_pct = NAN;
    }
    feed->findings.now = findings->now;
    feed->findings.ever = findings->ever;
}

void feed_reset(struct feed *feed, const struct lifetime *lifetime)
{
    lifetime_total(lifetime, &feed->at_reset);
    take_total(feed, lifetime);
}

uint64_t feed_age_ns(const struct feed *feed, uint64_t at_ns)
{
    return feed->latest.run.elapsed_ns - MIN(at_ns, feed->latest.run.elapsed_ns);
}

uint64_t feed_idle_ns(const struct feed *feed)
{
    uint64_t idle_ns = UNKNOWN;
    for (enum phase phase = 0; phase < PHASES; phase++)
        if (feed->phases[phase].seen)
            idle_ns = MIN(idle_ns, feed_age_ns(feed, feed->phases[phase].step_at_ns));
    return idle_ns;
}

struct tokens_row feed_tokens(const struct feed *feed)
{
    const struct phase_feed *decode = &feed->phases[PHASE_DECODE];
    const struct phase_feed *prefill = &feed->phases[PHASE_PREFILL];
    const struct phase_feed *base = decode->seen ? decode : &feed->phases[feed->phase];
    struct tokens_row row = base->seen ? base->tokens : tokens_summarise(&feed->interval);
    if (prefill->seen) {
        row.prefill = prefill->tokens.prefill;
        row.prefill_per_s = prefill->tokens.prefill_per_s;
        row.figures.cached = prefill->tokens.figures.cached;
        row.cached_pct = prefill->tokens.cached_pct;
        row.estimated |= prefill->tokens.estimated;
    }
    row.first_token_ms = feed->first_token_ms;
    row.queue_ms = feed->queue_ms;
    row.accepted_pct = feed->accepted_pct;
    row.figures.open_step_ns = feed->interval.tokens.open_step_ns;
    row.figures.waiting = feed->run.state == RUN_EXITED ? UNKNOWN : feed->interval.tokens.waiting;
    return row;
}
