#include "trial/round.h"

#include "util/clock.h"

/* A machine's speed drifts by 10% and more within seconds, and turns this short share that out. */
#define TURN_NS (100 * NS_PER_MS)
#define GPU_TURN_NS NS_PER_S /* a GPU finishes its graph in the other's turn */
#define LONE_TURN_NS (500 * NS_PER_MS)
/* Of a round in which a server has answered too few requests: to get enough, and to get any. */
#define USUAL_STRETCH 2
#define LONGEST_STRETCH 16
#define FEW_STEPS 4 /* of a program, whose first is a warm-up */
#define FAR_AHEAD 3 /* so many times the other's answers leave no doubt */

void round_renew(struct trials *trials)
{
    trials->round_seed = ++trials->seed;
}

static bool has_enough(struct trial_run *const *runs, size_t count, double stretch,
                       bool may_stretch)
{
    const struct trials *trials = runs[0]->trials;
    if (stretch < 1)
        return false;
    if (!may_stretch || trials->limit_ns || stretch >= LONGEST_STRETCH)
        return true;
    if (!trials->is_server)
        return MIN(runs[0]->steps, runs[count - 1]->steps) >= FEW_STEPS;
    size_t users = MAX(trials->traffic.users, 2), one = run_answered(runs[0]),
           other = run_answered(runs[count - 1]);
    /* Each user's first request counts for nothing, as those all come at once. */
    if (stretch >= USUAL_STRETCH)
        return MAX(one, other) >= 2 * users;
    return MIN(one, other) >= 3 * users ||
           MAX(one, other) >= MAX(2 * users, FAR_AHEAD * MIN(one, other));
}

unsigned round_play(struct trial_run *one, struct trial_run *other, uint64_t ns, bool may_stretch)
{
    struct trial_run *const runs[] = { one, other };
    struct trials *trials = one->trials;
    size_t count = other ? 2 : 1;
    unsigned shared_turns = 0;
    for (uint64_t turn = 0; !trials->is_interrupted; turn++) {
        struct trial_run *next = NULL;
        size_t working = 0;
        bool has_failed = false;
        for (size_t i = 0; i < count; i++) {
            has_failed |= runs[i]->trial->failure[0] != '\0';
            if (!run_has_work_left(runs[i]))
                continue;
            working++;
            next = next && run_round_ns(next) <= run_round_ns(runs[i]) ? next : runs[i];
        }
        if (!next || has_failed ||
            has_enough(runs, count, (double)run_round_ns(next) / (double)ns, may_stretch))
            break;
        /* Of unequal lengths, so that nothing periodic falls into the turns of one. */
        uint64_t turn_ns =
            (next->trial->total.gpus.count ? GPU_TURN_NS : TURN_NS) * (80 + turn * 17 % 41) / 100;
        run_take_turn(next, working > 1 ? turn_ns : MIN(LONE_TURN_NS, ns));
        shared_turns += working > 1;
    }
    for (size_t i = 0; i < count; i++) {
        bool is_endless = trials->is_server && trials->traffic.users;
        trials->was_cut_off |= may_stretch && !is_endless && run_has_work_left(runs[i]);
        run_end_round(runs[i]);
    }
    return shared_turns / 2;
}

struct change round_change(const struct trials *trials, const struct trial_run *old,
                           const struct trial_run *new, enum phase phase, unsigned turns)
{
    if (!trials->is_server)
        return change_in_steps(&old->work.summary, &new->work.summary, phase, turns);
    return phase == PHASES ? change_in_waits(&old->work, &new->work, trials->traffic.users, turns)
                           : NO_CHANGE_KNOWN;
}
