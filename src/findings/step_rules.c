/* Causes that show in the steps and their ops. docs/findings.md states each rule.
 * A comparison with NAN is false, so each is written to be true only on known figures. */
#include <string.h>

#include "findings/rules.h"
#include "util/clock.h"
#include "util/text.h"

#define OUTSIDE_PCT 30
#define GAP_NS (1.0 * NS_PER_MS)
#define ATTENTION_PCT 50
#define HOLD_UP_NS (500.0 * NS_PER_MS)
#define HOLD_UP_FACTOR 5
/* With less, a prompt's share of a step can miss ggml's tiled kernels and take ten times as long.
 */
#define LEAST_BATCH 128
#define PROMPT_TOKENS (2 * LEAST_BATCH)
#define FALLBACK_PCT 15
#define FALLBACK_MATMUL_PCT 2
#define STALL_NS (3.0 * NS_PER_S)
#define STALL_FACTOR 10
#define STALL_UNEXPLAINED_NS (30.0 * NS_PER_S)

/* What a time would have been with the cores to itself: a lack of CPU has findings of its own. */
static double unhindered_ns(const struct period *period, double ns)
{
    double starved_ns = fmax(period->wait_ns, period->throttled_ns);
    return ns * fmin(ratio(period->run_ns, period->run_ns + starved_ns), 1);
}

enum verdict judge_outside_model(const struct evidence *evidence, double bar,
                                 struct finding *finding)
{
    const struct period *period = &evidence->period;
    double steps = period->decode_steps + period->mixed_steps;
    if (!(steps > 0))
        return UNSURE;
    double pct = 100 * ratio(period->between_ns, period->between_ns + period->decode_ns);
    /* Any engine needs a moment between steps. */
    double gap_ns = period->between_ns / steps;
    if (!(pct >= OUTSIDE_PCT * bar && unhindered_ns(period, gap_ns) >= GAP_NS * bar))
        return ABSENT;
    return found(finding, pct,
                 "Outside the model: %.0f%% of the time, %.1f ms a step, goes between steps: "
                 "simplify the grammar, the samplers or the application.",
                 pct, gap_ns / NS_PER_MS);
}

enum verdict judge_long_context(const struct evidence *evidence, double bar,
                                struct finding *finding)
{
    double pct = evidence_attention_pct(evidence), least = evidence->least_attention_pct;
    if (isnan(pct))
        return UNSURE;
    if (pct < ATTENTION_PCT * bar)
        return ABSENT;
    char rise[32] = "";
    if (least > 0 && least + 5 <= pct)
        TEXT_FORMAT(rise, ", up from %.0f%%", least);
    return found(finding, pct,
                 "Long context: attention takes %.0f%% of each token%s: shorten the prompt or the "
                 "history.",
                 pct, rise);
}

enum verdict judge_prefill_stall(const struct evidence *evidence, double bar,
                                 struct finding *finding)
{
    const struct period *period = &evidence->period;
    double ns = ratio(period->mixed_ns, period->mixed_steps);
    /* The longest step with a prompt was a mixed one if the others together are shorter. */
    if (period->prefill_ns - period->mixed_ns < period->longest_prefill_ns / 2)
        ns = fmax(ns, fmin(period->longest_prefill_ns, period->mixed_ns));
    double prompt = period->prefill_tokens * ratio(ns, period->prefill_ns);
    double pct = 100 * period->mixed_ns / period->elapsed_ns;
    /* The step may take a minute, so do not wait for its end. */
    double open_ns = evidence->open_step_ns, most = INFINITY;
    if (evidence->open_decode > 0 && evidence->open_prefill > 0 && open_ns > fmax(ns, 0)) {
        ns = open_ns;
        most = LEAST_BATCH; /* its length is not known yet */
        prompt = evidence->open_prefill;
        pct += 100 * open_ns / period->elapsed_ns;
    }
    if (!(unhindered_ns(period, ns) >= HOLD_UP_NS * bar &&
          ns >= HOLD_UP_FACTOR * evidence->usual_decode_step_ns * bar && prompt >= PROMPT_TOKENS))
        return ABSENT;
    /* With room to spare, as a prompt's last batch takes up to twice the mean. */
    double batch = fmax(LEAST_BATCH, exp2(floor(log2(fmin(prompt * HOLD_UP_NS / 4 / ns, most)))));
    /* The others wait, but the engine is not stuck, so this ranks below `stalled`. */
    return found(finding, fmin(pct, 90),
                 "Prefill stall: %s %.0f prompt tokens held up the other clients for %.1f s: "
                 "use -b %.0f.",
                 isinf(most) ? "about" : "at least", prompt, ns / NS_PER_S, batch);
}

enum verdict judge_cpu_fallback(const struct evidence *evidence, double bar,
                                struct finding *finding)
{
    const struct period *period = &evidence->period;
    if (!(period->op_ns > 0))
        return UNSURE;
    double all_ns = period->gpu_ns + period->fallback_ns;
    double pct = 100 * ratio(period->fallback_ns, all_ns);
    if (100 * ratio(period->fallback_matmul_ns, all_ns) >= FALLBACK_MATMUL_PCT * bar)
        return found(finding, pct,
                     "CPU fallback: %.0f%% of each step runs on the CPU, not on %s: offload more "
                     "layers with -ngl 99.",
                     pct, evidence->gpu);
    if (pct >= FALLBACK_PCT * bar)
        return found(finding, pct,
                     "CPU fallback: %.0f%% of each step runs on the CPU, mostly %s, which %s did "
                     "not take: try a newer build or another type.",
                     pct, evidence->fallback_op, evidence->gpu);
    return ABSENT;
}

/* Generous: each token that is decoded gets a step's time, and no step takes less. 0 if unknown. */
static double expected_step_ns(const struct evidence *evidence)
{
    if (!(evidence->open_decode + evidence->open_prefill > 0))
        return evidence->has_tokens ? 0 : evidence->longest_step_ns;
    double step_ns = evidence->usual_decode_step_ns > 0 ? evidence->usual_decode_step_ns
                                                        : evidence->usual_step_ns;
    double token_ns =
        evidence->usual_prefill_token_ns > 0 ? evidence->usual_prefill_token_ns : step_ns;
    return fmax(evidence->open_decode, 1) * step_ns + evidence->open_prefill * token_ns;
}

enum verdict judge_stalled(const struct evidence *evidence, double bar, struct finding *finding)
{
    (void)bar;
    double open_ns = evidence->open_step_ns;
    if (evidence->run.state != RUN_RUNNING || !(open_ns >= STALL_NS))
        return ABSENT;
    double cores = evidence->last_cores_used, expected_ns = expected_step_ns(evidence);
    bool is_asleep = cores < 0.05;
    if (evidence->last_disk_bytes > 1e6)
        return ABSENT; /* slow, but moving */
    /* With nothing to go by, a prompt on a GPU may well keep the threads asleep for a while. */
    bool only_decodes = evidence->open_decode > 0 && evidence->open_prefill == 0;
    if (expected_ns > 0 ? open_ns < STALL_FACTOR * expected_ns
                        : !is_asleep || (!only_decodes && open_ns < STALL_UNEXPLAINED_NS))
        return ABSENT;
    char usual[48] = "", where[64] = "asleep";
    if (expected_ns > 0)
        TEXT_FORMAT(usual, " instead of %.1f ms", expected_ns / NS_PER_MS);
    if (!is_asleep)
        TEXT_FORMAT(where, "busy on %.1f cores", cores);
    else if (evidence->blocked_in[0])
        TEXT_FORMAT(where, "blocked in %s", evidence->blocked_in);
    return found(finding, 100,
                 "Stalled: a step has run for %.0f s%s, with its threads %s: take a backtrace "
                 "with gdb, and restart it.",
                 open_ns / NS_PER_S, usual, where);
}
