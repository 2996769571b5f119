#include "trial/trial.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/text.h"

#define EXPLAINS_PCT 30 /* of a change, for a part, a phase or an op to be named as its reason */

void trial_clear(struct trial *trial)
{
    run_summary_free(&trial->summary);
    trial->summary = (struct run_summary){ 0 };
    LIST_FREE(trial->answers);
    trial->answered = 0;
}

void trial_free(struct trial *trial)
{
    trial_clear(trial);
    command_free(&trial->command);
    snapshot_free(&trial->total);
    *trial = (struct trial){ 0 };
}

void trials_say(struct trials *trials, const char *format, ...)
{
    char text[TEXT_FORMAT_MAX];
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    words_add(&trials->result.sentences, text);
}

struct cell change_phrase(struct change change)
{
    double pct = change_pct(change);
    struct cell phrase;
    if (pct >= 100)
        TEXT_FORMAT(phrase.text, "%s%.1f times as fast", change.is_bound ? "at least " : "",
                    1 + pct / 100);
    else
        TEXT_FORMAT(phrase.text, "%s%.0f%% %s", change.is_bound ? "at least " : "",
                    MIN(fabs(pct), 99), pct > 0 ? "faster" : "slower");
    return phrase;
}

static double ttft_ms(const struct answer *answer)
{
    return answer->first_ns ? (double)(answer->first_ns - answer->sent_ns) / NS_PER_MS : NAN;
}

static double tokens_per_s(const struct answer *answer)
{
    return answer->tokens > 1 ? ratio(answer->tokens - 1,
                                      (double)(answer->latest_ns - answer->first_ns) / NS_PER_S)
                              : NAN;
}

static int compare_numbers(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* By the nearest rank. */
static double percentile(const struct trial *trial, double (*figure_of)(const struct answer *),
                         double pct)
{
    double *values = xcalloc(trial->answers.count + 1, sizeof *values);
    size_t count = 0;
    FOR_EACH (answer, trial->answers)
        count += !isnan(values[count] = figure_of(answer));
    qsort(values, count, sizeof *values, compare_numbers);
    double value = count ? values[MIN((size_t)ceil((double)count * pct / 100), count) - 1] : NAN;
    free(values);
    return value;
}

/* Those with no token yet were cut off. If they had waited longer than the figure, it is too low.
 */
static double ttft_percentile(const struct trial *trial, double pct, char reason[MESSAGE_SIZE])
{
    double ms = percentile(trial, ttft_ms, pct), later = 0, count = 0, longest_ms = 0;
    FOR_EACH (answer, trial->answers) {
        double waited_ms = (double)(answer->latest_ns - answer->sent_ns) / NS_PER_MS;
        bool is_later = !answer->first_ns && !(waited_ms <= ms);
        later += is_later;
        count += is_later || answer->first_ns;
        longest_ms = is_later ? fmax(longest_ms, waited_ms) : longest_ms;
    }
    if (!later || ceil(count * pct / 100) <= count - later)
        return percentile(trial, ttft_ms, later ? pct * count / (count - later) : pct);
    text_format(reason, MESSAGE_SIZE, "%.0f still had no token at the end, after up to %s", later,
                format_short(longest_ms, UNIT_MILLIS).text);
    return NAN;
}

static double phase_per_s(const struct trial *trial, enum phase phase)
{
    return ratio(trial->summary.phases[phase].tokens, trial->summary.phases[phase].ns / NS_PER_S);
}

/* The op that has changed most in that phase, if it is much of the change. */
static void name_op(const struct comparison *comparison, enum phase phase, int sign,
                    char text[MESSAGE_SIZE])
{
    const struct table *ops = &comparison->tables[COMPARED_OPS];
    for (size_t i = 0; i < ops->rows.count; i++) {
        const struct change_row *op = table_row(ops, i);
        if (op->of_phase != phase || op->change_us * sign >= 0)
            continue;
        if (op->verdict && strcmp(op->verdict, "noise") != 0 && !(op->explains_pct < EXPLAINS_PCT))
            text_format(text, MESSAGE_SIZE, "%s, and %s from %s%s to %s%s a %s", text, op->op,
                        op->estimated ? "~" : "", format_short(op->old_us, UNIT_MICROS).text,
                        op->estimated ? "~" : "", format_short(op->new_us, UNIT_MICROS).text,
                        phase == PHASE_GRAPH ? "graph" : "token");
        return;
    }
}

/* The share of the old time by which a reason must have changed. */
static double least_share(struct change change)
{
    return -expm1(-fabs(change.log_speed)) * EXPLAINS_PCT / 100;
}

/* The part of a request's wait that has changed most. Returns the phase that it is, or PHASES.
 * The faster server has got to more requests, whose sizes may hide a small change. */
static enum phase name_part(const struct waits *old, const struct waits *new, struct change change,
                            char text[MESSAGE_SIZE])
{
    enum phase phase = PHASES;
    int sign = change_sign(change);
    double most_ns = least_share(change) * ratio(figure(old->total_ns), figure(old->count));
    for (enum time_part part = 0; part < TIME_PARTS; part++) {
        double old_ns = ratio(figure(waits_part(old, part)), figure(old->count)),
               new_ns = ratio(figure(waits_part(new, part)), figure(new->count));
        if (!((old_ns - new_ns) * sign > most_ns))
            continue;
        most_ns = (old_ns - new_ns) * sign;
        phase = part == TIME_PREFILL || part == TIME_SHARED ? PHASE_PREFILL
                : part == TIME_DECODE                       ? PHASE_DECODE
                                                            : PHASES;
        text_format(text, MESSAGE_SIZE, "%s went from %s to %s a request", time_part_names[part],
                    format_short(old_ns / NS_PER_MS, UNIT_MILLIS).text,
                    format_short(new_ns / NS_PER_MS, UNIT_MILLIS).text);
    }
    return phase;
}

static enum phase name_phase(const struct comparison *comparison, const struct run_summary *old,
                             struct change change, char text[MESSAGE_SIZE])
{
    const struct table *phases = &comparison->tables[COMPARED_TOKENS];
    enum phase phase = PHASES;
    int sign = change_sign(change);
    double most_us = 0;
    for (enum phase each = 0; each < PHASES; each++)
        most_us += least_share(change) * old->phases[each].ns / NS_PER_US;
    for (size_t i = 0; i < phases->rows.count; i++) {
        const struct change_row *row = table_row(phases, i);
        if (!(-row->change_us * row->old_tokens * sign > most_us))
            continue;
        most_us = -row->change_us * row->old_tokens * sign;
        phase = row->of_phase;
        text_format(text, MESSAGE_SIZE, "%s went from %s to %s a %s", row->phase,
                    format_short(row->old_us, UNIT_MICROS).text,
                    format_short(row->new_us, UNIT_MICROS).text,
                    phase == PHASE_GRAPH ? "graph" : "token");
    }
    return phase;
}

static void explain(const struct run_summary *old, const struct run_summary *new,
                    struct change change, char text[MESSAGE_SIZE])
{
    struct comparison comparison;
    comparison_fill(&comparison, (const char *[]){ "", "" }, old, new, NULL);
    text[0] = '\0';
    enum phase phase = name_part(&old->waits, &new->waits, change, text);
    if (!text[0])
        phase = name_phase(&comparison, old, change, text);
    name_op(&comparison, phase, change_sign(change), text);
    comparison_free(&comparison);
}

struct trial_row *trial_add_row(struct trials *trials, const struct trial *trial, const char *words,
                                const struct trial *given, struct change change)
{
    struct trial_row *row = table_add(&trials->result.trials);
    bool is_served = trials->is_server || trials->has_load;
    TEXT_SET(row->words, words);
    row->users = is_served && trials->traffic.users ? trials->traffic.users : NAN;
    if (trial->failure[0]) {
        row->verdict = "failed";
        TEXT_SET(row->reason, trial->failure);
        return row;
    }
    row->requests = is_served ? (double)trial->answered : NAN;
    row->decode_per_s = phase_per_s(trial, PHASE_DECODE);
    row->prefill_per_s = phase_per_s(trial, PHASE_PREFILL);
    row->graphs_per_s = phase_per_s(trial, PHASE_GRAPH);
    row->user_per_s = percentile(trial, tokens_per_s, 50);
    row->user_p5_per_s = percentile(trial, tokens_per_s, 5);
    row->ttft_p50_ms = ttft_percentile(trial, 50, row->reason);
    row->ttft_p95_ms = ttft_percentile(trial, 95, row->reason);
    if (!given)
        return row;
    row->change_pct = change_pct(change);
    row->noise_pct = change_noise_pct(change);
    row->verdict = change_verdict(change);
    row->is_bound = change.is_bound;
    if (change_sign(change))
        explain(&given->summary, &trial->summary, change, row->reason);
    else if (!row->verdict)
        TEXT_SET(row->reason, "too little was done to compare it: give it more time with -n");
    return row;
}
