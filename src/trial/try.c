/* --try: the command as given against each change, in rounds that start them in both orders. */
#include <stdlib.h>
#include <string.h>

#include "trial/round.h"
#include "util/clock.h"
#include "util/text.h"

#define USUAL_LIMIT_NS (55 * NS_PER_S)
#define SURE_NOISE_PCT 3.5 /* with less, no change is as good as an answer */
enum { MOST_ROUNDS = 65, OLD = 0, NEW = 1 };
/* The parts of the time that each run gets in a round. Chats are alike all the way, so more starts
 * tell more. A program's or a recording's later work may differ, so those get as much as can be. */
enum { FIRST_ROUND_PARTS = 55, CHAT_PARTS = 16, LONG_PARTS = 5 };

struct contest {
    struct trials *trials;
    struct trial *sides[2];
    struct change changes[PHASES + 1][MOST_ROUNDS]; /* by phase, and last in all */
    size_t rounds;
    double limit_pct;
};

static struct change change_so_far(const struct contest *contest, enum phase phase)
{
    /* The first round is too short to count, unless there is no other. */
    size_t first = contest->rounds > 1;
    return change_joined(contest->changes[phase] + first, contest->rounds - first);
}

/* The first is one after the other, as only that can tell whether memory holds both. */
static bool play(struct contest *contest, uint64_t ns)
{
    struct trials *trials = contest->trials;
    struct trial_run runs[2] = { 0 };
    size_t first = contest->rounds % 2, second = 1 - first;
    unsigned turns = 0;
    for (size_t i = 0; i < 2 && contest->rounds == 1; i++)
        trial_clear(contest->sides[i]);
    bool is_first = !contest->rounds,
         is_well = run_start(&runs[first], trials, contest->sides[first]);
    bool is_together = !is_first && run_has_room_for(&runs[first], &contest->sides[second]->total);
    trials->ran_in_sequence |= !is_first && !is_together && run_can_go_on(&runs[first]);
    round_renew(trials);
    for (size_t i = 0; i < 2 && is_well; i++) {
        struct trial_run *run = &runs[i ? second : first];
        is_well = !i || run_start(run, trials, contest->sides[second]);
        if (is_well && is_together && i)
            turns = round_play(&runs[first], run, ns, true);
        else if (is_well && !is_together)
            round_play(run, NULL, ns, !is_first);
        is_well &= !contest->sides[first]->failure[0] && !contest->sides[second]->failure[0];
        if (!is_together)
            run_end(run);
    }
    /* One that was interrupted alone may have done other work than the one before. */
    is_well &= is_together || !trials->is_interrupted;
    for (enum phase phase = 0; phase <= PHASES && is_well; phase++)
        contest->changes[phase][contest->rounds] =
            round_change(trials, &runs[OLD], &runs[NEW], phase, turns);
    contest->rounds += is_well;
    run_free(&runs[OLD]);
    run_free(&runs[NEW]);
    return is_well && !trials->is_interrupted;
}

/* The greatest loss that chance leaves open, or with -1 the least. */
static double loss_pct(struct change change, int side)
{
    return 100 - (100 + change_pct(change)) * (1 - side * change_noise_pct(change) / 100);
}

static bool is_sure(const struct contest *contest)
{
    const struct change all = change_so_far(contest, PHASES);
    bool is_open = !change_sign(all) && !(change_noise_pct(all) <= SURE_NOISE_PCT);
    for (enum phase phase = 0; phase <= PHASES; phase++) {
        const struct change change = change_so_far(contest, phase);
        is_open |=
            loss_pct(change, -1) < contest->limit_pct && loss_pct(change, 1) > contest->limit_pct;
    }
    return !is_open;
}

static void compare(struct contest *contest, const char *words, uint64_t later_ns)
{
    struct trials *trials = contest->trials;
    uint64_t limit_ns = trials->limit_ns ? trials->limit_ns : USUAL_LIMIT_NS;
    uint64_t *due_ns = &trials->progress.due_ns, pair_ns = clock_now();
    *due_ns = clock_now() + limit_ns + later_ns;
    for (bool goes_on = true; goes_on && contest->rounds < MOST_ROUNDS;) {
        progress_tell(&trials->progress, *due_ns, "trying %s, round %zu", words,
                      contest->rounds + 1);
        bool is_chat = trials->is_server && trials->traffic.users;
        goes_on = play(contest, limit_ns / (!contest->rounds ? FIRST_ROUND_PARTS
                                            : is_chat        ? CHAT_PARTS
                                                             : LONG_PARTS));
        /* After the first they come in pairs, one of each order. */
        if (contest->rounds % 2 == 0)
            continue;
        uint64_t now = clock_now();
        goes_on &= contest->rounds == 1 ||
                   (!is_sure(contest) && now + (now - pair_ns) + later_ns <= *due_ns);
        pair_ns = now;
    }
}

static enum gate judge(const struct contest *contest, const char *words)
{
    struct trials *trials = contest->trials;
    enum gate gate = GATE_PASSED;
    double worst_pct = 0;
    if (contest->sides[NEW]->failure[0] || !change_verdict(change_so_far(contest, PHASES)))
        return GATE_UNJUDGED;
    for (enum phase phase = PHASES + 1; phase-- && gate == GATE_PASSED;) {
        const struct change change = change_so_far(contest, phase);
        worst_pct = fmax(worst_pct, loss_pct(change, 1));
        if (change_sign(change) >= 0 || !(-change_pct(change) > contest->limit_pct))
            continue;
        gate = GATE_FAILED;
        trials_say(trials, "%s fails: %s is %s, and --max-slowdown allows %g%%.", words,
                   phase == PHASES ? "it" : phase_names[phase], change_phrase(change).text,
                   contest->limit_pct);
    }
    for (enum phase phase = 0; phase < PHASES && gate == GATE_PASSED && !trials->is_server; phase++)
        if (!contest->sides[OLD]->summary.phases[phase].tokens !=
            !contest->sides[NEW]->summary.phases[phase].tokens)
            trials_say(trials, "%s is not judged in %s: only one of the two got that far.", words,
                       phase_names[phase]);
    if (gate == GATE_PASSED && worst_pct > contest->limit_pct)
        trials_say(trials,
                   "%s passes, but it may be %.1f%% slower, and --max-slowdown allows %g%%: give "
                   "it more time with -n, or a quieter machine.",
                   words, worst_pct, contest->limit_pct);
    return trials->is_interrupted && gate == GATE_PASSED ? GATE_UNJUDGED : gate;
}

static void tell(struct trials *trials, const char *words, struct change change)
{
    char users[32] = "";
    if (trials->is_server && trials->traffic.users)
        TEXT_FORMAT(users, " for %u user%s", trials->traffic.users,
                    trials->traffic.users == 1 ? "" : "s");
    if (change_sign(change))
        trials_say(trials, "%s is %s%s.", words, change_phrase(change).text, users);
    else if (change_verdict(change))
        trials_say(trials, "%s changes the speed%s by no more than the noise, %.1f%%.", words,
                   users, change_noise_pct(change));
}

/* After sh -c SCRIPT, added words are only the script's arguments. */
static bool can_be_changed(const struct command *given, const struct command *changed)
{
    bool is_script = !given->dialect && given->first_flag > 1;
    return !is_script || changed->words.count == given->words.count ||
           (strchr(given->words.at[given->first_flag - 1], '$') &&
            given->words.count > given->first_flag);
}

struct tried {
    struct trial trial;
    struct change change;
    char *words;
};

enum gate trials_try(struct trials *trials, const char *const *changes, double max_slowdown_pct)
{
    struct trial given = { 0 };
    LIST_OF(struct tried) all = { 0 };
    enum gate gate = GATE_PASSED;
    size_t count = 0;
    while (changes[count])
        count++;
    command_copy(&given.command, &trials->given);
    while (all.count < count && !given.failure[0] && !trials->is_interrupted) {
        const char *change = changes[all.count];
        struct tried *tried = LIST_ADD(all);
        struct contest contest = { trials,
                                   { &given, &tried->trial },
                                   .limit_pct = max_slowdown_pct };
        tried->words = change_quote(trials->given.dialect, change);
        const char *name = tried->words[0] ? tried->words : "the same command";
        command_copy(&tried->trial.command, &trials->given);
        command_apply(&tried->trial.command, change);
        if (!can_be_changed(&trials->given, &tried->trial.command))
            TEXT_SET(tried->trial.failure, "the shell's script would not get these words: put "
                                           "\"$@\" in it, and a name after it");
        else
            compare(&contest, name,
                    (count - all.count) * (trials->limit_ns ? trials->limit_ns : USUAL_LIMIT_NS));
        tried->change = tried->trial.failure[0] ? NO_CHANGE_KNOWN : change_so_far(&contest, PHASES);
        tell(trials, name, tried->change);
        enum gate own = judge(&contest, name);
        gate = MAX(gate, own);
    }
    TEXT_SET(trial_add_row(trials, &given, "", NULL, NO_CHANGE_KNOWN)->note, "as given");
    const struct tried *best = NULL;
    FOR_EACH (tried, all) {
        if (!given.failure[0] || change_verdict(tried->change))
            trial_add_row(trials, &tried->trial, tried->words, &given, tried->change);
        if (change_sign(tried->change) > 0 &&
            (!best || tried->change.log_speed > best->change.log_speed))
            best = tried;
    }
    words_free(&trials->result.best);
    command_mask(best ? &best->trial.command : &given.command, &trials->result.best);
    FOR_EACH (tried, all) {
        trial_free(&tried->trial);
        free(tried->words);
    }
    gate = MAX(gate, all.count < count || given.failure[0] ? GATE_UNJUDGED : GATE_PASSED);
    LIST_FREE(all);
    trial_free(&given);
    return gate;
}
