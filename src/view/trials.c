#include "view/trials.h"

#include <string.h>

#include "util/text.h"

enum { ANY = COLUMN_OPTIONAL };

/* Text leaves out those with a rank, to make room for the changes. */
static const struct column columns[] = {
    COLUMN(trial_row, words, "TRIAL", UNIT_TEXT, 0, 0, ANY, "the change to the command"),
    DATA_COLUMN(trial_row, note, UNIT_TEXT, "as given, defaults or confirmation"),
    COLUMN(trial_row, users, "USERS", UNIT_COUNT, 0, 0, ANY, "who chat at once"),
    COLUMN(trial_row, requests, "REQUESTS", UNIT_COUNT, 0, 1, ANY, "answered in full"),
    COLUMN(trial_row, decode_per_s, "TOK/s", UNIT_NUMBER, 0, 0, ANY, "generated, for all users"),
    COLUMN(trial_row, prefill_per_s, "PREFILL", UNIT_NUMBER, 0, 0, ANY, "tokens/s of prompts"),
    COLUMN(trial_row, graphs_per_s, "GRAPHS/s", UNIT_NUMBER, 0, 0, ANY, "graphs computed"),
    COLUMN(trial_row, user_per_s, "USER/s", UNIT_NUMBER, 0, 0, ANY,
           "tokens/s of the median answer"),
    COLUMN(trial_row, user_p5_per_s, "USER P5", UNIT_NUMBER, 0, 1, ANY,
           "95% of answers were faster"),
    COLUMN(trial_row, ttft_p50_ms, "TTFT", UNIT_MILLIS, 0, 1, ANY,
           "the median time to first token"),
    COLUMN(trial_row, ttft_p95_ms, "TTFT P95", UNIT_MILLIS, 0, 0, ANY,
           "95% of answers began sooner"),
    COLUMN(trial_row, change_pct, "CHANGE", UNIT_PERCENT, 0, 0, ANY | COLUMN_SIGNED | COLUMN_BOUND,
           "in speed, against the command as given"),
    COLUMN(trial_row, noise_pct, "NOISE", UNIT_PERCENT, 0, 0, ANY, "a smaller change is noise"),
    COLUMN(trial_row, verdict, "VERDICT", UNIT_TEXT, 0, 0, ANY, "faster, slower, noise or failed"),
    DATA_COLUMN(trial_row, is_bound, UNIT_FLAG, "the change is at least so large"),
    DATA_COLUMN(trial_row, reason, UNIT_TEXT, "why it failed, or what explains the change"),
    { 0 },
};

const struct table_class trials_table = {
    .key = "trials",
    .panel = "trial",
    .name_key = "words",
    .heading = "Trials",
    .row_size = sizeof(struct trial_row),
    .columns = columns,
};

const struct trials_chart trials_charts[TRIALS_CHARTS] = {
    { "Time to first token, p95", "ttft_p95_ms", PHASE_PREFILL },
    { "Tokens/s for each user", "user_per_s", PHASE_DECODE },
};

void trials_result_free(struct trials_result *result)
{
    table_free(&result->trials);
    words_free(&result->given);
    words_free(&result->best);
    words_free(&result->sentences);
}

bool trials_offer_command(const struct trials_result *result)
{
    bool differs = result->best.count != result->given.count;
    for (size_t i = 0; !differs && i < result->best.count; i++)
        differs = strcmp(result->best.at[i], result->given.at[i]) != 0;
    /* The command as given has a verdict only if it has failed. */
    const struct trial_row *given =
        result->trials.rows.count ? table_row(&result->trials, 0) : NULL;
    return result->best.count && !(given && given->verdict) &&
           (differs || strcmp(result->option, "--tune") == 0);
}

bool trials_have_changes(const struct table *trials)
{
    for (size_t i = 0; i < trials->rows.count; i++) {
        const struct trial_row *row = table_row(trials, i);
        if (row->words[0] || isfinite(row->change_pct))
            return true;
    }
    return false;
}

struct table trials_for_people(const struct table *trials)
{
    struct table shown = { .class = &trials_table };
    bool has_changes = trials_have_changes(trials);
    for (size_t i = 0; i < trials->rows.count; i++) {
        const struct trial_row *from = table_row(trials, i);
        struct trial_row *row = table_add(&shown);
        *row = *from;
        if (from->words[0] && from->note[0])
            TEXT_FORMAT(row->words, "%s: %s", from->note, from->words);
        else if (!from->words[0] && has_changes)
            TEXT_SET(row->words, from->note[0] ? from->note : "no change");
        else
            TEXT_SET(row->words, from->words);
        if (row->decode_per_s > 0 || row->prefill_per_s > 0)
            row->graphs_per_s = NAN;
    }
    return shown;
}

struct table trials_by_users(const struct table *trials)
{
    struct table sorted = { .class = &trials_table };
    size_t numbers = 0;
    for (double last = 0;; numbers++) {
        double next = INFINITY;
        for (size_t i = 0; i < trials->rows.count; i++) {
            const struct trial_row *row = table_row(trials, i);
            if (row->users > last)
                next = fmin(next, row->users);
        }
        if (isinf(next))
            break;
        for (size_t i = 0; i < trials->rows.count; i++) {
            const struct trial_row *row = table_row(trials, i);
            if (row->users == next)
                *(struct trial_row *)table_add(&sorted) = *row;
        }
        last = next;
    }
    if (numbers < 2)
        table_free(&sorted);
    return sorted;
}
