#include "trial/change.h"

/* The least noise that is assumed, as standard deviations of the log of one round's ratio. */
#define START_NOISE 0.015 /* two starts of one command differ in where their memory lies */
#define TURN_NOISE 0.09   /* the machine's speed, from one turn or run to the next */
#define BLOCK_NOISE 0.03  /* for rounds with too few blocks of requests to show their spread */
/* More than the usual two, as the verdict is looked at after every other round. */
#define SURE_DEVIATIONS 2.5
#define LEAST_CHANGE 0.02

enum { OLD, NEW };
enum { MOST_BLOCKS = 8 };

void round_work_free(struct round_work *work)
{
    LIST_FREE(work->answers);
    run_summary_free(&work->summary);
    *work = (struct round_work){ 0 };
}

static double machine_variance(unsigned turns)
{
    return START_NOISE * START_NOISE + TURN_NOISE * TURN_NOISE / MAX(turns, 1);
}

struct pair_of_waits {
    double ns[2];
};

typedef LIST_OF(struct pair_of_waits) wait_list;

/* Up to so many of its tokens, as a server that takes text may end an answer early. */
static double wait_ns(const struct answer *answer, uint32_t tokens)
{
    if (tokens == answer->tokens && answer->ended_ns)
        return (double)(answer->ended_ns - answer->sent_ns);
    return (double)(answer->first_ns - answer->sent_ns) +
           (double)(answer->latest_ns - answer->first_ns) * (tokens - 1) /
               MAX(answer->tokens - 1, 1);
}

/* The waits for the requests that both were sent. */
struct waits_in_common {
    wait_list whole; /* those that both have answered */
    wait_list all;   /* with the others, as far as they had got */
    bool is_cut[2];  /* that side has left one open */
};

static void add_pair(struct waits_in_common *common, const struct round_work *const works[2],
                     const struct answer *const answers[2])
{
    uint32_t tokens = MIN(answers[OLD]->tokens, answers[NEW]->tokens);
    bool is_whole = answers[OLD]->ended_ns && answers[NEW]->ended_ns;
    if (answers[OLD]->has_failed || answers[NEW]->has_failed || (is_whole && !tokens))
        return;
    struct pair_of_waits pair;
    for (int i = OLD; i <= NEW; i++) {
        uint64_t until_ns = answers[i]->ended_ns ? answers[i]->ended_ns : works[i]->ended_ns;
        pair.ns[i] =
            is_whole ? wait_ns(answers[i], tokens) : (double)until_ns - (double)answers[i]->sent_ns;
        common->is_cut[i] |= !answers[i]->ended_ns;
    }
    *LIST_ADD(common->all) = pair;
    if (is_whole)
        *LIST_ADD(common->whole) = pair;
}

/* Requests that run together meet the same delays, so the spread is taken over blocks of them. */
static struct change change_of_pairs(const struct pair_of_waits *pairs, size_t count,
                                     unsigned users)
{
    size_t blocks = CLAMP(count / MAX(users, 1), 1, MOST_BLOCKS);
    double sums[2] = { 0 }, block_ns[MOST_BLOCKS][2] = { 0 }, squares = BLOCK_NOISE * BLOCK_NOISE;
    for (size_t i = 0; i < count; i++) {
        for (int side = OLD; side <= NEW; side++) {
            block_ns[i * blocks / count][side] += pairs[i].ns[side];
            sums[side] += pairs[i].ns[side];
        }
    }
    for (size_t i = 0; i < blocks; i++)
        squares +=
            pow((double)blocks * (block_ns[i][OLD] / sums[OLD] - block_ns[i][NEW] / sums[NEW]), 2);
    return (struct change){ log(ratio(sums[OLD], sums[NEW])), squares / (double)(blocks * blocks),
                            false };
}

struct change change_in_waits(const struct round_work *old, const struct round_work *new,
                              unsigned users, unsigned turns)
{
    const struct round_work *const works[2] = { old, new };
    struct waits_in_common common = { 0 };
    FOR_EACH (was, old->answers)
        FOR_EACH (is, new->answers)
            if (was->id == is->id)
                add_pair(&common, works, (const struct answer *[]){ was, is });
    /* A few that were answered first say nothing of those that were left in the queue. */
    size_t whole = common.whole.count;
    bool is_steady = whole && 2 * whole >= common.all.count;
    size_t left_out = is_steady && whole >= 2 * (size_t)users ? users : 0;
    const wait_list *pairs = is_steady ? &common.whole : &common.all;
    struct change change = NO_CHANGE_KNOWN;
    if (pairs->count)
        change = change_of_pairs(pairs->at + left_out, pairs->count - left_out, users);
    change.variance += machine_variance(turns);
    change.is_bound = !is_steady;
    LIST_FREE(common.whole);
    LIST_FREE(common.all);
    /* One that is open may take any time yet, so its side can only be shown to be slower. */
    int sign = change_sign(change);
    return is_steady || (sign && !common.is_cut[sign > 0 ? NEW : OLD]) ? change : NO_CHANGE_KNOWN;
}

struct change change_in_steps(const struct run_summary *old, const struct run_summary *new,
                              enum phase phase, unsigned turns)
{
    double ns[2] = { 0 }, variance = 0;
    for (enum phase each = 0; each < PHASES; each++) {
        const struct phase_summary *was = &old->phases[each];
        /* What a change does to the steps' sizes is part of what is asked. */
        const struct work_change work = work_compare(&was->work, &new->phases[each].work, true);
        if ((phase != PHASES && each != phase) || !(work.means[OLD].ns + work.means[NEW].ns > 0))
            continue;
        ns[OLD] += was->tokens * work.means[OLD].ns;
        ns[NEW] += was->tokens * work.means[NEW].ns;
        /* Most of what the steps vary by is the machine's, which turns cancel. */
        for (int i = OLD; i <= NEW && !turns; i++)
            variance += pow(was->tokens / work.means[i].ns * work.means[OLD].ns, 2) *
                        work.means[i].variance;
    }
    return (struct change){ log(ratio(ns[OLD], ns[NEW])),
                            machine_variance(turns) + fmax(ratio(variance, ns[OLD] * ns[OLD]), 0),
                            false };
}

static struct change join(const struct change *changes, size_t count, bool of_bounds)
{
    double used = 0, weights = 0, sum = 0, squares = 0;
    for (const struct change *change = changes; change < changes + count; change++) {
        if (isnan(change->log_speed) || change->is_bound != of_bounds)
            continue;
        used++;
        weights += 1 / change->variance;
        sum += change->log_speed / change->variance;
        squares += change->log_speed * change->log_speed / change->variance;
    }
    double mean = ratio(sum, weights), excess = ratio(squares - sum * mean, used - 1);
    return (struct change){ mean, ratio(fmax(excess, 1), weights), of_bounds && used };
}

struct change change_joined(const struct change *changes, size_t count)
{
    const struct change exact = join(changes, count, false);
    return isnan(exact.log_speed) ? join(changes, count, true) : exact;
}

struct change change_chained(struct change first, struct change second)
{
    const struct change both = { first.log_speed + second.log_speed,
                                 first.variance + second.variance,
                                 first.is_bound || second.is_bound };
    /* A bound holds only in its own direction. */
    bool is_void = (first.is_bound && first.log_speed * both.log_speed <= 0) ||
                   (second.is_bound && second.log_speed * both.log_speed <= 0) ||
                   (first.is_bound && second.is_bound && first.log_speed * second.log_speed < 0);
    return is_void ? NO_CHANGE_KNOWN : both;
}

static double noise_of(struct change change)
{
    return isnan(change.log_speed) ? NAN
                                   : fmax(SURE_DEVIATIONS * sqrt(change.variance), LEAST_CHANGE);
}

double change_pct(struct change change)
{
    return 100 * expm1(change.log_speed);
}

/* On the side that the change is on, so that the two figures agree with the verdict. */
double change_noise_pct(struct change change)
{
    return 100 * fabs(expm1(copysign(noise_of(change), change.log_speed)));
}

int change_sign(struct change change)
{
    return (change.log_speed > noise_of(change)) - (change.log_speed < -noise_of(change));
}

const char *change_verdict(struct change change)
{
    static const char *const verdicts[] = { "slower", "noise", "faster" };
    return isnan(change.log_speed) ? NULL : verdicts[1 + change_sign(change)];
}
