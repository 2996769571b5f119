/* Causes in the cores that the engine gets, most of which need no probes. */
#include <inttypes.h>
#include <string.h>

#include "findings/rules.h"
#include "model/rates.h"
#include "util/text.h"

#define THROTTLED_PCT 10
#define WAITING_PCT 20
#define LEAST_WAITING_PCT 2
#define TAKEN_CORES 0.4
#define MORE_THREADS_FACTOR 1.5
#define FEW_THREADS_PCT 20
#define LITTLE_PCT 10
#define CLOCK_DROP_PCT 15
#define RATE_DROP_PCT 8
#define HOT_MC 80000
#define NEAR_TRIP_MC 5000

/* A sum over the cores can pass the time that went by, and over a cgroup it has the others' too. */
static double throttled_pct(const struct evidence *evidence)
{
    const struct machine *machine = &evidence->delta->machine;
    double ns = or_zero(machine->throttled_ns), periods = or_zero(machine->throttled_periods);
    return periods > 0 ? 100 * fmin(ratio(ns, ns + evidence->load.run_ns),
                                    ratio(periods, figure(machine->quota_periods)))
                       : 0;
}

/* Waiting for a core matters little to threads that mostly sleep. */
static bool wants_cores(const struct evidence *evidence)
{
    return evidence->load.run_ns + evidence->load.wait_ns >= 0.25 * evidence->elapsed_ns;
}

/* One thread's wait holds up all the others, so up to the sum of the waits is lost. Two that spin
 * for each other on one core lose far more, which only a like step from before the trouble tells.
 */
static struct loss starving_loss(const struct evidence *evidence, double waiting_pct, char text[48])
{
    double rate = rate_decode_per_s(evidence->delta),
           speedup = ratio(evidence_step_ns(evidence), evidence->free_step_ns);
    double most_pct =
        evidence->load.shares_a_core ? 100 : evidence_waiting_pct(evidence) * evidence->load.busy;
    text[0] = '\0';
    if (!(cost_of(speedup) > waiting_pct && rate > 0 &&
          evidence_step_tokens(evidence) == evidence->free_step_tokens))
        return (struct loss){ waiting_pct, loss_of_part(most_pct).most_speedup };
    text_format(text, 48, ", and %.*f tok/s fell to %.1f", rate * speedup < 10, rate * speedup,
                rate);
    return loss_of_part(fmin(cost_of(speedup), most_pct));
}

RULE(cpu_quota, "cpu-quota", LASTING,
     "The engine's cgroup may use only so much CPU time in each period, and the kernel stops all "
     "of its threads when that is spent. The engine sees every core of the host and not the "
     "limit, so it starts too many threads, and they spend the quota spinning. The limit comes "
     "from docker --cpus, a Kubernetes CPU limit or systemd's CPUQuota.")
{
    double pct = throttled_pct(evidence), threads = evidence_threads(evidence);
    double cores = figure(evidence->delta->machine.quota_permille) / 1000,
           fitting = fmax(floor(cores), 1);
    if (!(pct >= THROTTLED_PCT * threshold_scale && cores > 0))
        return ABSENT;
    char advice[96];
    finding->remedy.threads = threads > fitting ? remedy_count(fitting) : 0;
    if (threads > fitting)
        TEXT_FORMAT(advice, ", the engine runs %.0f threads: use {-t }%.0f%s", threads, fitting,
                    cores < 1 ? " and raise the limit" : "");
    else
        TEXT_SET(advice, cores < 1 ? ": raise it" : ", shared with other work: raise it");
    return found(evidence, finding, loss_of_part(pct),
                 "CPU quota: throttled %.0f%% of the time. The limit is %g core%s%s.", pct, cores,
                 plural(cores), advice);
}

RULE(oversubscribed, "oversubscribed", LASTING,
     "ggml's threads meet at a barrier after every op, and spin while they wait. With more "
     "threads than cores, one spins on the very core that another needs to finish its part. "
     "Fewer threads are faster, often many times over.")
{
    double threads = evidence_threads(evidence),
           cores = figure(evidence->delta->machine.usable_cpus);
    /* One thread too many on many cores waits little, but the others wait for it. */
    double expected_pct = 100 * (1 - cores / threads), pct = evidence_waiting_pct(evidence);
    if (!(threads > cores && cores > 0 && wants_cores(evidence) &&
          pct >= fmin(WAITING_PCT, expected_pct / 2) * threshold_scale))
        return ABSENT;
    char fall[48];
    finding->remedy.threads = remedy_count(cores);
    struct loss loss = starving_loss(evidence, pct, fall);
    return found(evidence, finding, loss,
                 "Too many threads: %.0f on %.0f core%s, waiting for a turn %.0f%% of the time%s: "
                 "use {-t }%.0f.",
                 threads, cores, plural(cores), pct, fall, cores);
}

RULE(contention, "contention", LASTING,
     "The engine's threads were ready to run, but other processes had the cores. Every op waits "
     "for its slowest thread, so one busy core holds up all of them. Two of them that end up on "
     "one core spin for each other, and can be a hundred times slower.")
{
    /* Go moves one job from thread to thread, so more can look busy than ever were at once. */
    double at_once = round((evidence->load.run_ns + evidence->load.wait_ns) / evidence->elapsed_ns);
    double threads = fmax(evidence_threads(evidence), fmin(evidence->load.busy, at_once));
    double cores = figure(evidence->delta->machine.usable_cpus);
    /* Throttled time counts as waiting too, as does the time that its own threads have a core. */
    double explained_ns =
        or_zero(evidence->delta->machine.throttled_ns) * fmax(threads / cores, 1) +
        evidence->load.run_ns * fmax(threads / cores - 1, 0);
    double pct = 100 * ratio(evidence->load.wait_ns - explained_ns,
                             evidence->load.wait_ns + evidence->load.run_ns);
    double spare_pct = 100 * (1 - evidence->load.run_ns / (cores * evidence->elapsed_ns));
    /* All threads wait for the slowest, so one core that is taken matters however many there are.
     */
    double enough_pct =
        CLAMP(100 * TAKEN_CORES / threads, LEAST_WAITING_PCT, WAITING_PCT) * threshold_scale;
    if (!(wants_cores(evidence) && pct >= enough_pct && spare_pct >= enough_pct / 2) ||
        throttled_pct(evidence) >= THROTTLED_PCT)
        return ABSENT;
    const struct machine *machine = &evidence->delta->machine;
    char who[80] = "other processes take", what[64], fall[48], fewer[32] = "";
    const char *remedy = machine->rival[0] ? "stop or renice it" : "stop or renice them";
    double taken = pct / 100 * threads, fitting = fmax(floor(fmin(threads, cores) - taken), 1);
    if (machine->rival[0] && machine->rival_pid != UNKNOWN)
        TEXT_FORMAT(who, "%s (pid %" PRIu64 ") takes", machine->rival, machine->rival_pid);
    if (machine->rival_model[0])
        TEXT_FORMAT(who, "the model %.40s takes", machine->rival_model);
    /* To stop ollama would stop this model too. */
    if (machine->rival_model[0] || (is_ollama(evidence) && strcmp(machine->rival, "ollama") == 0))
        remedy = "ask one model at a time";
    if (evidence->load.shares_a_core)
        TEXT_FORMAT(what, "a core, so two threads share core %" PRIu64, evidence->load.shared_core);
    else if (pct >= WAITING_PCT)
        TEXT_FORMAT(what, "its cores %.0f%% of the time", pct);
    else
        TEXT_FORMAT(what, "%.1f of its cores, which holds up every op", taken);
    if (fitting < evidence_threads(evidence)) {
        TEXT_FORMAT(fewer, ", or use {-t }%.0f", fitting);
        finding->remedy.threads = remedy_count(fitting);
    }
    struct loss loss = starving_loss(evidence, pct, fall);
    return found(evidence, finding, loss, "Contention: %s %s%s: %s%s.", who, what, fall, remedy,
                 fewer);
}

RULE(few_threads, "few-threads", LASTING,
     "The engine computes on fewer threads than it has cores, and the memory could deliver more "
     "than those ask for. Bindings and containers often choose too few. Up to one thread for each "
     "physical core helps, and more do not.")
{
    const struct machine *machine = &evidence->delta->machine;
    double threads = figure(evidence->delta->run.compute_threads);
    double siblings = figure(machine->usable_cpus) - figure(machine->usable_cores);
    double spare = floor(figure(machine->idle_permille) / 1000 - siblings + 0.3 / threshold_scale);
    if (!(threads >= 1 && spare >= 1 &&
          figure(evidence->delta->run.model_bytes) >= SHARED_MODEL_BYTES &&
          evidence->load.run_ns > threads * evidence->elapsed_ns / 4) ||
        evidence->gpu_share > 0)
        return ABSENT;
    double fitting = fmin(fmin(threads + spare, figure(machine->usable_cores)),
                          floor(figure(machine->quota_permille) / 1000));
    double speedup = fitting / threads, room = INFINITY;
    if (or_zero(evidence->delta->tokens.decode_ns) > or_zero(evidence->delta->tokens.prefill_ns)) {
        /* With no figure to go by, only one core is sure to fall short of the memory. */
        if (evidence->limit.kind == LIMIT_UNMEASURED && threads > 1)
            return ABSENT;
        /* More threads bring more arithmetic, so only the memory holds them back. */
        double memory_pct = 100 * evidence->limit.reading_ns / evidence->limit.taken_ns;
        room = fmin(room, 100 * (AT_LIMIT_PCT / memory_pct - 1));
    }
    if (!(speedup >= MORE_THREADS_FACTOR && room >= FEW_THREADS_PCT * threshold_scale))
        return rate_steps(evidence->delta) ? ABSENT : UNSURE;
    finding->remedy.threads = remedy_count(fitting);
    return found(evidence, finding,
                 (struct loss){ cost_of(fmin(speedup, 1 + room / 100)), speedup },
                 "Few threads: %.0f at work, while %.0f more core%s idle: use {-t }%.0f.", threads,
                 fitting - threads, fitting - threads == 1 ? " is" : "s are", fitting);
}

RULE(little_cores, "little-cores", LASTING,
     "This CPU has fast cores and slow ones. Every op ends when its slowest thread does, so one "
     "thread on a slow core sets the pace for all. Fewer threads, kept on the fast cores, are "
     "faster.")
{
    const struct machine *machine = &evidence->delta->machine;
    if (!evidence->load.is_on_little_core || machine->big_cores == UNKNOWN)
        return ABSENT;
    /* Enough slow cores do outrun a few fast ones. */
    double threads = evidence_threads(evidence), speed_pct = figure(machine->little_capacity_pct);
    double fitting = fmin(threads, __builtin_popcountll(machine->big_cores));
    double pct = 100 - ratio(threads * speed_pct, fitting);
    if (!(pct >= LITTLE_PCT * threshold_scale))
        return ABSENT;
    finding->remedy =
        (struct remedy){ .threads = remedy_count(fitting), .cores = machine->big_cores };
    /* A mask is the one form that Android's taskset takes too. */
    return found(evidence, finding, loss_unbounded(pct),
                 "Little cores: a thread runs on a core with %.0f%% of the speed: use taskset "
                 "%" PRIx64 " and {-t }%.0f.",
                 speed_pct, machine->big_cores, fitting);
}

RULE(thermal, "thermal", LASTING,
     "The device lowers its clock to keep from overheating, so a long run is slower than its "
     "first minute. Better cooling helps. So may fewer threads, as decoding is mostly bound by "
     "memory and the extra threads add little but heat.")
{
    const struct machine *machine = &evidence->delta->machine;
    double mc = figure(machine->temperature_mc), top = figure(machine->clock_top_khz);
    if (!(mc >= fmin(HOT_MC, figure(machine->trip_mc) - NEAR_TRIP_MC) -
                    (threshold_scale < 1) * NEAR_TRIP_MC))
        return ABSENT;
    /* The kernel's throttling lowers the cap. The CPU's own shows only in the clock, which also
     * moves for other reasons, so there the tokens must have slowed with it. */
    double rate = rate_decode_per_s(evidence->delta),
           best_rate = evidence->decode_per_s_at_best_clock;
    bool is_capped =
        100 * (1 - figure(machine->clock_cap_khz) / top) >= CLOCK_DROP_PCT * threshold_scale;
    bool has_slowed = 100 * (1 - ratio(rate, best_rate)) >= RATE_DROP_PCT * threshold_scale;
    double best_pct = is_capped ? 100 : evidence->best_clock_pct;
    double pct = 100 * (1 - ratio(evidence_clock_pct(evidence), best_pct));
    if (!(pct >= CLOCK_DROP_PCT * threshold_scale))
        return ABSENT;
    if (!is_capped && !has_slowed && evidence_has_steps(evidence))
        return isnan(rate) ? UNSURE : ABSENT;
    char tokens[48] = "";
    if (has_slowed)
        TEXT_FORMAT(tokens, ", and %.1f tok/s from %.1f", rate, best_rate);
    return found(evidence, finding, loss_of_part(pct),
                 "Thermal: at %.0f C the clock is down to %.2f GHz from %.2f%s: cool the device.",
                 mc / 1000, figure(machine->clock_khz) / 1e6, top * best_pct / 100 / 1e6, tokens);
}
