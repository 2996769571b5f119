/* --load with several numbers: one server, and a round for each. */
#include "trial/round.h"
#include "util/clock.h"
#include "util/text.h"

#define ROUND_NS (12 * NS_PER_S)
/* What is commonly asked of a chat: no long silence, and text that outruns its reader. */
#define GOOD_TTFT_MS 2000
#define GOOD_PER_S 10

static void conclude(struct trials *trials)
{
    const struct table *rows = &trials->result.trials;
    double fitting = 0, failing = INFINITY;
    for (size_t i = 0; i < rows->rows.count; i++) {
        const struct trial_row *row = table_row(rows, i);
        if (!(row->ttft_p95_ms <= GOOD_TTFT_MS && row->user_per_s >= GOOD_PER_S))
            failing = fmin(failing, row->users);
    }
    for (size_t i = 0; i < rows->rows.count; i++) {
        const struct trial_row *row = table_row(rows, i);
        fitting = row->users < failing ? fmax(fitting, row->users) : fitting;
    }
    char terms[96], rest[64] = "; no more were tried";
    TEXT_FORMAT(terms, "a first token within %d s (p95) and %d tokens/s", GOOD_TTFT_MS / 1000,
                GOOD_PER_S);
    if (isfinite(failing))
        TEXT_FORMAT(rest, ", and %.0f do not", failing);
    if (fitting > 0)
        trials_say(trials, "%.0f user%s %s%s.", fitting, fitting == 1 ? " gets" : "s each get",
                   terms, rest);
    else if (isfinite(failing) && trials->is_server)
        trials_say(trials, "Even %.0f user%s not get %s.", failing, failing == 1 ? " does" : "s do",
                   terms);
    if (fitting > 0 || (isfinite(failing) && trials->is_server))
        trials_say(trials,
                   "These users ask again at once. People pause to read, so more of them fit.");
}

void trials_of_users(struct trials *trials, const unsigned *users, size_t count)
{
    uint64_t round_ns = trials->limit_ns ? trials->limit_ns : ROUND_NS;
    struct trial trial = { 0 };
    struct trial_run run = { 0 };
    command_copy(&trial.command, &trials->given);
    for (size_t i = 0; i < count && !trials->is_interrupted; i++) {
        progress_tell(&trials->progress, clock_now() + (count - i) * round_ns,
                      "%u user%s, %zu of %zu", users[i], users[i] == 1 ? "" : "s", i + 1, count);
        trials->traffic.users = users[i];
        trial.failure[0] = '\0';
        trial_clear(&trial);
        bool is_ready = run.trial ? run_warm_up(&run) : run_start(&run, trials, &trial);
        round_renew(trials);
        if (is_ready)
            round_play(&run, NULL, round_ns, true);
        if (trial.failure[0] || trial.answered || !trials->is_interrupted)
            TEXT_SET(trial_add_row(trials, &trial, "", NULL, NO_CHANGE_KNOWN)->note, "as given");
        if (trial.failure[0])
            run_end(&run);
        if (!is_ready && !i)
            break;
    }
    run_free(&run);
    trial_free(&trial);
    conclude(trials);
}
