/* Causes around the engine, most of which need no probes. docs/findings.md states each rule.
 * A comparison with NAN is false, so each is written to be true only on known figures. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "findings/rules.h"
#include "util/clock.h"
#include "util/text.h"

#define THROTTLED_PCT 10
#define WAITING_PCT 20
#define LEAST_WAITING_PCT 2
#define TAKEN_CORES 0.4
#define PAGING_BYTES_PER_S 4e6
#define LITTLE_PCT 10
#define CLOCK_DROP_PCT 15
#define RATE_DROP_PCT 8
#define HOT_MC 80000
#define NEAR_TRIP_MC 5000

static const char *plural(double count)
{
    return count == 1 ? "" : "s";
}

/* A sum over the cores can pass the time that went by, and over a cgroup it has the others' too. */
static double throttled_pct(const struct period *period)
{
    if (!(period->throttled_periods > 0))
        return 0;
    return 100 * fmin(ratio(period->throttled_ns, period->throttled_ns + period->run_ns),
                      ratio(period->throttled_periods, period->quota_periods));
}

static double waiting_pct(const struct period *period)
{
    return 100 * ratio(period->wait_ns, period->wait_ns + period->run_ns);
}

/* Waiting for a core matters little to threads that mostly sleep. */
static bool wants_cores(const struct period *period)
{
    return period->run_ns + period->wait_ns >= 0.25 * period->elapsed_ns;
}

enum verdict judge_cpu_quota(const struct evidence *evidence, double bar, struct finding *finding)
{
    double pct = throttled_pct(&evidence->period), threads = evidence_threads(evidence);
    double cores = figure(evidence->machine.quota_permille) / 1000, fitting = fmax(floor(cores), 1);
    if (!(pct >= THROTTLED_PCT * bar && cores > 0))
        return ABSENT;
    char advice[96];
    if (threads > fitting)
        TEXT_FORMAT(advice, ", the engine runs %.0f threads: use -t %.0f%s", threads, fitting,
                    cores < 1 ? " and raise the limit" : "");
    else
        TEXT_SET(advice, cores < 1 ? ": raise it" : ", shared with other work: raise it");
    return found(finding, pct, "CPU quota: throttled %.0f%% of the time. The limit is %g core%s%s.",
                 pct, cores, plural(cores), advice);
}

enum verdict judge_oversubscribed(const struct evidence *evidence, double bar,
                                  struct finding *finding)
{
    const struct period *period = &evidence->period;
    double threads = evidence_threads(evidence), cores = figure(evidence->machine.usable_cpus);
    /* One thread too many on many cores waits little, but the others wait for it. */
    double expected_pct = 100 * (1 - cores / threads), pct = waiting_pct(period);
    if (!(threads > cores && cores > 0 && wants_cores(period) &&
          pct >= fmin(WAITING_PCT, expected_pct / 2) * bar))
        return ABSENT;
    return found(finding, fmax(pct, 50),
                 "Too many threads: %.0f on %.0f core%s, waiting for a turn %.0f%% of the time: "
                 "use -t %.0f.",
                 threads, cores, plural(cores), pct, cores);
}

enum verdict judge_contention(const struct evidence *evidence, double bar, struct finding *finding)
{
    const struct period *period = &evidence->period;
    double threads = fmax(evidence_threads(evidence), evidence_busy_threads(evidence));
    double cores = figure(evidence->machine.usable_cpus);
    /* Throttled time counts as waiting too, as does the time that its own threads have a core. */
    double explained_ns = period->throttled_ns * fmax(threads / cores, 1) +
                          period->run_ns * fmax(threads / cores - 1, 0);
    double pct = 100 * ratio(period->wait_ns - explained_ns, period->wait_ns + period->run_ns);
    double spare_pct = 100 * (1 - period->run_ns / (cores * period->elapsed_ns));
    /* All threads wait for the slowest, so one core that is taken matters however many there are.
     */
    double enough_pct = CLAMP(100 * TAKEN_CORES / threads, LEAST_WAITING_PCT, WAITING_PCT) * bar;
    if (!(wants_cores(period) && pct >= enough_pct && spare_pct >= enough_pct / 2) ||
        throttled_pct(period) >= THROTTLED_PCT)
        return ABSENT;
    char loss[80], fewer[32] = "";
    double taken = pct / 100 * threads;
    if (pct >= WAITING_PCT)
        TEXT_FORMAT(loss, "keep it off the cores %.0f%% of the time", pct);
    else
        TEXT_FORMAT(loss, "take %.1f of its cores, which holds up every op", taken);
    double fitting = fmax(floor(fmin(threads, cores) - taken), 1);
    if (fitting < evidence_threads(evidence))
        TEXT_FORMAT(fewer, ", or use -t %.0f", fitting);
    return found(finding, fmax(pct, 25 * fmin(taken, 1)),
                 "Contention: other processes %s: stop or renice them%s.", loss, fewer);
}

static bool has_word(const char *words, const char *word)
{
    for (size_t length; *words; words += length + !!words[length]) {
        length = strcspn(words, " ");
        if (length == strlen(word) && strncmp(words, word, length) == 0)
            return true;
    }
    return false;
}

#define ALL_ON_GPU 0.9

enum verdict judge_no_simd(const struct evidence *evidence, double bar, struct finding *finding)
{
    /* The gravest first. AVX-512 and SVE gain too little to be worth an alarm. */
    static const struct {
        const char *word, *name, *effect;
        double cost_pct;
    } sets[] = {
        { "avx", "AVX", "several times", 85 },
        { "neon", "NEON", "several times", 85 },
        { "avx2", "AVX2", "markedly", 35 },
        { "dotprod", "DOTPROD", "markedly", 35 },
    };
    (void)bar;
    const char *built = evidence->run.simd, *offered = evidence->machine.simd;
    /* Until its ops show where the work is done, an engine with a GPU gets the benefit of the
     * doubt. */
    if (evidence->gpu_share > ALL_ON_GPU ||
        (evidence->run.has_gpu_code == true && evidence_has_steps(evidence) &&
         !evidence->has_had_ops))
        return ABSENT;
    for (size_t i = 0; built[0] && i < COUNT_OF(sets); i++) {
        if (!has_word(offered, sets[i].word) || has_word(built, sets[i].word))
            continue;
        return found(finding, sets[i].cost_pct * (1 - evidence->gpu_share),
                     "No SIMD: built without this CPU's %s, so %s slower: rebuild with "
                     "-DGGML_NATIVE=ON.",
                     i == 0 && has_word(offered, "avx2") ? "AVX2" : sets[i].name, sets[i].effect);
    }
    return ABSENT;
}

static const char *format_bytes(char text[16], double bytes)
{
    if (bytes < 1e9)
        snprintf(text, 16, "%.0f MB", bytes / 1e6);
    else
        snprintf(text, 16, "%.1f GB", bytes / 1e9);
    return text;
}

enum verdict judge_paging(const struct evidence *evidence, double bar, struct finding *finding)
{
    const struct period *period = &evidence->period;
    const struct machine *machine = &evidence->machine;
    double per_s = period->disk_bytes / period->elapsed_ns * NS_PER_S;
    double model = figure(evidence->run.model_bytes), limit = figure(machine->memory_limit_bytes);
    /* What is read for the first time stays, and reading other files causes no faults. */
    bool is_dropped = period->resident_growth < period->disk_bytes / 4;
    bool is_again = figure(machine->lifetime_disk_bytes) >
                    1.2 * (model > 0 ? model : 2 * figure(machine->resident_bytes));
    bool is_weights = period->major_faults > 0 || model > limit;
    /* Swapped weights are read without the file, and the steps tell that from loading. */
    if (!(per_s >= PAGING_BYTES_PER_S * bar && is_dropped && is_weights &&
          (is_again || (evidence_has_steps(evidence) && evidence->usual_step_ns > 0))))
        return ABSENT;
    char rate[16], size[16], room[16], sizes[64] = "The model does not fit in memory";
    if (model > 0 && limit < 2 * model)
        TEXT_FORMAT(sizes, "The model is %s, the limit %s", format_bytes(size, model),
                    format_bytes(room, limit));
    double awake_pct = 100 * (period->run_ns + period->wait_ns) /
                       (evidence_threads(evidence) * period->elapsed_ns);
    return found(finding, fmax(100 - awake_pct, 50),
                 "Paging: reading %s/s from disk. %s: add memory or use a smaller quantization.",
                 format_bytes(rate, per_s), sizes);
}

enum verdict judge_little_cores(const struct evidence *evidence, double bar,
                                struct finding *finding)
{
    const struct machine *machine = &evidence->machine;
    double share = evidence->period.on_little_ns / evidence->period.elapsed_ns;
    if (!(share >= 0.5 * bar) || machine->big_cores == UNKNOWN)
        return ABSENT;
    /* Enough slow cores do outrun a few fast ones. */
    double threads = evidence_threads(evidence), speed_pct = figure(machine->little_capacity_pct);
    double fitting = fmin(threads, __builtin_popcountll(machine->big_cores));
    double pct = 100 - ratio(threads * speed_pct, fitting);
    if (!(pct >= LITTLE_PCT * bar))
        return ABSENT;
    /* A mask is the one form that Android's taskset takes too. */
    return found(finding, pct,
                 "Little cores: a thread runs on a core with %.0f%% of the speed: use taskset "
                 "%" PRIx64 " and -t %.0f.",
                 speed_pct, machine->big_cores, fitting);
}

enum verdict judge_thermal(const struct evidence *evidence, double bar, struct finding *finding)
{
    const struct machine *machine = &evidence->machine;
    double mc = figure(machine->temperature_mc), top = figure(machine->clock_top_khz);
    if (!(mc >= fmin(HOT_MC, figure(machine->trip_mc) - NEAR_TRIP_MC) - (bar < 1) * NEAR_TRIP_MC))
        return ABSENT;
    /* The kernel's throttling lowers the cap. The CPU's own shows only in the clock, which also
     * moves for other reasons, so there the tokens must have slowed with it. */
    double rate = evidence_decode_per_s(evidence), best_rate = evidence->decode_per_s_at_best_clock;
    bool is_capped = 100 * (1 - figure(machine->clock_cap_khz) / top) >= CLOCK_DROP_PCT * bar;
    bool has_slowed = 100 * (1 - ratio(rate, best_rate)) >= RATE_DROP_PCT * bar;
    double best_pct = is_capped ? 100 : evidence->best_clock_pct;
    double pct = 100 * (1 - ratio(evidence_clock_pct(evidence), best_pct));
    if (!(pct >= CLOCK_DROP_PCT * bar))
        return ABSENT;
    if (!is_capped && !has_slowed && evidence_has_steps(evidence))
        return isnan(rate) ? UNSURE : ABSENT;
    char tokens[48] = "";
    if (has_slowed)
        TEXT_FORMAT(tokens, ", and %.1f tok/s from %.1f", rate, best_rate);
    return found(finding, pct,
                 "Thermal: at %.0f C the clock is down to %.2f GHz from %.2f%s: cool the device.",
                 mc / 1000, figure(machine->clock_khz) / 1e6, top * best_pct / 100 / 1e6, tokens);
}
