/* --tune: each proposal meets the best so far, and the winner then meets the command as given, both
 * started afresh. A choice among noisy figures flatters the winner, so only that meeting counts. */
#include <stdlib.h>
#include <string.h>

#include "trial/proposals.h"
#include "trial/round.h"
#include "util/clock.h"
#include "util/text.h"

#define CHAT_ROUND_NS (4 * NS_PER_S)
#define LONG_ROUND_NS (10 * NS_PER_S) /* a program's or a recording's later work may differ */
#define LEADING_SHARE 0.6    /* of the noise, by which a proposal must lead to be built on */
#define LEADING_PCT 5        /* or by so much, whatever the noise */
enum { MOST_PROPOSALS = 5 }; /* eight loads in all */
enum { MOST_RECORDED_USERS = 16 };

struct tuning {
    struct trials *trials;
    struct trial all[1 + MOST_PROPOSALS];      /* the first is the command as given */
    struct change changes[1 + MOST_PROPOSALS]; /* against that */
    size_t count, best;
    size_t defaults;                   /* the trial that has them */
    struct trial_run runs[2], *leader; /* the best's, which stays loaded if there is room */
    uint64_t round_ns;
    uint64_t trial_ns; /* that one is expected to take, for the time left */
};

static void tell(struct tuning *tuning, const char *what, const char *words)
{
    uint64_t left = COUNT_OF(tuning->all) - tuning->count + 2;
    progress_tell(&tuning->trials->progress, clock_now() + left * tuning->trial_ns, "%s%s", what,
                  words);
}

static uint64_t round_ns_of(const struct trials *trials)
{
    if (trials->limit_ns)
        return trials->limit_ns / 2;
    return trials->is_server && trials->traffic.users ? CHAT_ROUND_NS : LONG_ROUND_NS;
}

/* It runs alone, so that the findings see the machine as it is. */
static bool measure_given(struct tuning *tuning)
{
    struct trials *trials = tuning->trials;
    struct trial *given = tuning->all;
    uint64_t start_ns = clock_now();
    command_copy(&given->command, &trials->given);
    tell(tuning, "measuring the command as given", "");
    tuning->count = 1;
    if (!run_start(tuning->leader, trials, given))
        return false;
    tuning->round_ns = round_ns_of(trials);
    tuning->trial_ns = clock_now() - start_ns + 2 * tuning->round_ns;
    round_renew(trials);
    /* If it cannot stay loaded, this round is what the others are held against. */
    round_play(tuning->leader, NULL, tuning->round_ns,
               !run_has_room_for(tuning->leader, &given->total));
    /* A script hides whose flags it passes on. */
    if (!given->command.dialect && strcmp(given->total.run.engine, "ollama") != 0)
        given->command.dialect = dialect_of(given->total.run.name, NULL, NULL);
    return !given->failure[0] && !trials->is_interrupted;
}

static void check_context(const struct trial *given, struct trial *trial)
{
    if (!trial->failure[0] && trial->context < given->context)
        TEXT_FORMAT(trial->failure, "it would cut a request's context from %.0f to %.0f tokens",
                    (double)given->context, (double)trial->context);
}

/* A leader that is not loaded any more is judged by its last round, whose requests are used again.
 */
static void challenge(struct tuning *tuning, struct trial *trial)
{
    struct trials *trials = tuning->trials;
    struct trial *best = &tuning->all[tuning->best];
    struct trial_run *leader = tuning->leader, *run = &tuning->runs[leader == tuning->runs];
    bool is_together = trials->is_server && run_can_go_on(leader) && run_warm_up(leader) &&
                       run_has_room_for(leader, &best->total) &&
                       proposal_fits_beside(best, &trial->command);
    trials->ran_in_sequence |= !is_together && trials->is_server && !trials->is_interrupted;
    trials->round_seed = leader->seed;
    if (is_together)
        round_renew(trials);
    else
        run_end(leader);
    if (run_start(run, trials, trial))
        check_context(tuning->all, trial);
    struct change change = NO_CHANGE_KNOWN;
    if (!trial->failure[0] && !trials->is_interrupted) {
        unsigned turns = round_play(run, is_together ? leader : NULL, tuning->round_ns, true);
        if (!trial->failure[0] && !best->failure[0] && (is_together || !trials->is_interrupted))
            change = round_change(trials, leader, run, PHASES, turns);
    }
    tuning->changes[trial - tuning->all] = change_chained(tuning->changes[tuning->best], change);
    bool leads = change_pct(change) > fmin(LEADING_SHARE * change_noise_pct(change), LEADING_PCT);
    run_free(leads ? leader : run);
    tuning->leader = leads ? run : leader;
    tuning->best = leads ? (size_t)(trial - tuning->all) : tuning->best;
}

static bool has_been_tried(const struct tuning *tuning, const struct command *command)
{
    bool has_been = false;
    for (size_t i = 0; i < tuning->count; i++)
        has_been |= command_is_same(&tuning->all[i].command, command);
    return has_been;
}

/* Of a recording, as far as the command as given has got. A queue that grows has no end. */
static unsigned users_at_once(const struct tuning *tuning)
{
    unsigned most = tuning->trials->is_server ? tuning->trials->most_users : 0;
    FOR_EACH (answer, tuning->all->answers) {
        unsigned open = 0;
        FOR_EACH (other, tuning->all->answers)
            open += other->sent_ns <= answer->sent_ns &&
                    (!other->ended_ns || other->ended_ns > answer->sent_ns);
        most = tuning->trials->traffic.users ? most : MAX(most, MIN(open, MOST_RECORDED_USERS));
    }
    return most;
}

static void search(struct tuning *tuning)
{
    struct trials *trials = tuning->trials;
    struct tuning_state state = { tuning->all, .users = users_at_once(tuning) };
    struct command command = { 0 };
    propose_defaults(tuning->all, &command);
    tuning->defaults = !has_been_tried(tuning, &command);
    do {
        if (!has_been_tried(tuning, &command)) {
            struct trial *trial = &tuning->all[tuning->count];
            command_copy(&trial->command, &command);
            tell(tuning, tuning->count == tuning->defaults ? "trying the defaults " : "trying ",
                 proposal_words(&command).text);
            tuning->count++;
            uint64_t start_ns = clock_now();
            challenge(tuning, trial);
            tuning->trial_ns = (tuning->trial_ns + clock_now() - start_ns) / 2;
        }
        state.best = &tuning->all[tuning->best];
    } while (tuning->count < COUNT_OF(tuning->all) && !trials->is_interrupted &&
             !state.best->failure[0] && propose_next(&state, &command));
    command_free(&command);
}

/* The winner started second when it won, so now it starts first. */
static struct change confirm(struct tuning *tuning, struct trial *winner, struct trial *given)
{
    struct trials *trials = tuning->trials;
    struct trial_run *new = &tuning->runs[0], *old = &tuning->runs[1];
    uint64_t ns = tuning->round_ns * 3 / 2;
    progress_tell(&trials->progress, clock_now() + tuning->trial_ns * 3 / 2, "confirming %s",
                  proposal_words(&winner->command).text);
    run_free(old);
    round_renew(trials);
    if (!run_start(new, trials, winner))
        return NO_CHANGE_KNOWN;
    bool is_together = run_has_room_for(new, &tuning->all->total);
    if (!is_together) {
        round_play(new, NULL, ns, true);
        run_end(new);
    }
    if (!run_start(old, trials, given))
        return NO_CHANGE_KNOWN;
    unsigned turns = round_play(old, is_together ? new : NULL, ns, true);
    return winner->failure[0] || given->failure[0] || trials->is_interrupted
               ? NO_CHANGE_KNOWN
               : round_change(trials, old, new, PHASES, turns);
}

static void add_rows(struct tuning *tuning)
{
    for (size_t i = 0; i < tuning->count; i++) {
        const struct trial *trial = &tuning->all[i];
        struct trial_row *row =
            trial_add_row(tuning->trials, trial, i ? proposal_words(&trial->command).text : "",
                          i ? tuning->all : NULL, tuning->changes[i]);
        TEXT_SET(row->note, !i ? "as given" : i == tuning->defaults ? "defaults" : "");
    }
}

/* One that has led may fail in a later round. */
static size_t best_that_works(const struct tuning *tuning)
{
    size_t best = 0;
    for (size_t i = 1; i < tuning->count; i++)
        if (!tuning->all[i].failure[0] &&
            tuning->changes[i].log_speed > tuning->changes[best].log_speed)
            best = i;
    return best;
}

static void conclude(struct tuning *tuning)
{
    struct trials *trials = tuning->trials;
    if (tuning->all[tuning->best].failure[0])
        tuning->best = best_that_works(tuning);
    const struct command *best = &tuning->all[tuning->best].command;
    struct change gain = tuning->changes[tuning->best];
    struct trial winner = { 0 }, given = { 0 };
    bool was_interrupted = trials->is_interrupted;
    command_copy(&winner.command, best);
    command_copy(&given.command, &tuning->all->command);
    if (tuning->best && !was_interrupted) {
        const struct change fresh = confirm(tuning, &winner, &given);
        was_interrupted = trials->is_interrupted;
        gain = was_interrupted ? gain : fresh;
        if (!was_interrupted)
            TEXT_SET(trial_add_row(trials, &winner, proposal_words(best).text, &given, gain)->note,
                     "confirmation");
    }
    if (change_sign(gain) > 0) {
        words_free(&trials->result.best);
        command_mask(best, &trials->result.best);
        trials_say(trials,
                   was_interrupted ? "The best so far was %s, which no fresh trial has confirmed."
                                   : "The command below is %s, in a fresh trial against yours.",
                   change_phrase(gain).text);
    } else if (tuning->best && !was_interrupted && change_pct(gain) > 0) {
        trials_say(trials,
                   "Nothing was surely better than the command as given: the best gained %.0f%% in "
                   "a fresh trial, but the noise was %.0f%%. --try can give it more rounds.",
                   change_pct(gain), change_noise_pct(gain));
    } else {
        trials_say(trials, "Nothing was better than the command as given%s.",
                   was_interrupted ? ", so far" : "");
    }
    if (!tuning->defaults)
        trials_say(trials, "The command as given stood for llama.cpp's defaults, as it has no flag "
                           "for speed that is safe to take out.");
    FOR_EACH (variable, trials->given.variables) {
        bool is_kept = change_sign(gain) <= 0;
        FOR_EACH (kept, best->variables)
            is_kept |= strcmp(*kept, *variable) == 0;
        if (!is_kept)
            trials_say(trials, "The best ran without %.*s, so unset that.",
                       (int)strcspn(*variable, "="), *variable);
    }
    run_free(&tuning->runs[0]);
    run_free(&tuning->runs[1]);
    trial_free(&winner);
    trial_free(&given);
}

bool trials_tune(struct trials *trials)
{
    struct tuning *tuning = xcalloc(1, sizeof *tuning);
    *tuning = (struct tuning){ trials, .leader = tuning->runs, .round_ns = CHAT_ROUND_NS,
                               .trial_ns = 3 * CHAT_ROUND_NS };
    bool is_measured = measure_given(tuning),
         is_known = tuning->all->command.dialect & (LLAMA | BENCH);
    if (is_measured && is_known)
        search(tuning);
    add_rows(tuning);
    if (is_measured && is_known)
        conclude(tuning);
    else if (is_measured)
        trials_say(trials, "--tune knows only llama.cpp's flags. Compare your own with --try, as "
                           "in --try 'OLLAMA_NUM_PARALLEL=4' or --try '-t 2'.");
    if (trials->has_drafts || command_value(&tuning->all->command, DRAFTS))
        trials_say(
            trials,
            "The settings for drafts were left alone, as made-up text says nothing about them.");
    run_free(&tuning->runs[0]);
    run_free(&tuning->runs[1]);
    for (size_t i = 0; i < tuning->count; i++)
        trial_free(&tuning->all[i]);
    free(tuning);
    return is_known || !is_measured;
}
