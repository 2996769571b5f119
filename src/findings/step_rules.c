/* Causes that show in the steps and their ops. */
#include "findings/rules.h"
#include "util/clock.h"
#include "util/text.h"

#define OUTSIDE_PCT 30
#define GAP_NS (1.0 * NS_PER_MS)
#define ATTENTION_PCT 50
#define LONG_DEPTH 2048                     /* with less, there is little to shorten */
#define LONG_ATTENTION_NS (2.0 * NS_PER_MS) /* of a step */
#define BATCH_BUFFER_BYTES 512e6            /* for 512 tokens' activations and logits */
#define SMALL_BATCH_PCT 25
#define DRAFT_LOSS_PCT 15
#define LEAST_DRAFTED 8
#define STALL_NS (3.0 * NS_PER_S)
#define STALL_FACTOR 10
#define STALL_UNEXPLAINED_NS (30.0 * NS_PER_S)

RULE(outside_model, "outside-model", LASTING,
     "Between two steps the engine picks the next token and hands it on, on one thread, while "
     "the model waits. A grammar or JSON schema, costly samplers on a large vocabulary, or a "
     "slow application can take longer than the model itself. The hot functions show which.")
{
    const struct period *period = &evidence->period;
    double steps = period->decode_steps + period->mixed_steps;
    if (!(steps > 0))
        return UNSURE;
    double pct = 100 * ratio(period->between_ns, period->between_ns + period->decode_ns);
    /* Any engine needs a moment between steps. */
    double gap_ns = period->between_ns / steps;
    if (!(pct >= OUTSIDE_PCT * threshold_scale &&
          evidence_unhindered_ns(evidence, gap_ns) >= GAP_NS * threshold_scale))
        return ABSENT;
    return found(evidence, finding, pct,
                 "Outside the model: %.0f%% of the time, %.1f ms a step, goes between steps: "
                 "simplify the grammar, the samplers or the application.",
                 pct, gap_ns / NS_PER_MS);
}

RULE(long_context, "long-context", LASTING,
     "Each new token attends to all the tokens before it, so attention takes longer as the "
     "context fills, while the rest of the model stays the same. A shorter prompt or history "
     "brings the speed back.")
{
    const struct period *period = &evidence->period;
    double depth = evidence_depth(evidence);
    double step_ns = ratio(period->decode_step_ns, period->decode_steps);
    double pct = 100 * ratio(period->attention_ns, period->decode_op_ns);
    /* Attention has a fixed part too, which only the steps at a small depth tell. */
    double slowdown = ratio(period->compared_ns, period->shallow_ns);
    if (depth < LONG_DEPTH * threshold_scale || cost_of(slowdown) < ATTENTION_PCT * threshold_scale)
        return ABSENT;
    if (isnan(pct + depth + step_ns))
        return UNSURE;
    if (!(pct >= ATTENTION_PCT * threshold_scale &&
          evidence_unhindered_ns(evidence, step_ns) * pct / 100 >=
              LONG_ATTENTION_NS * threshold_scale))
        return ABSENT;
    char rise[64] = "";
    if (slowdown > 0)
        TEXT_FORMAT(rise, ", which takes %.1f times as long as at the start", slowdown);
    return found(evidence, finding, fmin(fmin(pct, cost_of(slowdown)), 99),
                 "Long context: at %.0f tokens attention takes %.0f%% of each token%s: shorten the "
                 "prompt or the history.",
                 depth, pct, rise);
}

/* What one more token of a prompt adds to a step of one, on most machines with such a device. */
static double usual_extra_share(const struct evidence *evidence)
{
    return evidence->gpu_share > 0.5 ? 0.03 : 0.2;
}

/* A few tokens miss the kernels for large batches, and each has its own attention and output. So
 * each adds about half of the time that is not spent reading at the limit. */
static double decode_extra_share(const struct evidence *evidence)
{
    double reading = ratio(evidence->period.limit_ns, evidence->period.decode_ns);
    if (evidence->gpu_share > 0.5)
        return usual_extra_share(evidence);
    return reading > 0 ? fmax((1 - reading) / 2, 0.1) : 0.35;
}

/* What a step that took `ns` with `tokens` would take with `other_tokens`. The weights are read
 * once, and each token adds what it takes in a large batch. */
static double resized_step_ns(const struct evidence *evidence, double ns, double tokens,
                              double other_tokens)
{
    double share = decode_extra_share(evidence), extra_ns = evidence->batched_token_ns;
    if (!(extra_ns > 0))
        extra_ns = ns * share / (1 + (tokens - 1) * share);
    return ns + (other_tokens - tokens) * fmin(extra_ns, ratio(ns, tokens));
}

RULE(small_batch, "small-batch", LASTING,
     "A prompt is read in batches, and each batch reads all the weights once. With a few tokens "
     "to a batch, a prompt is hardly faster than generation. Some bindings pass a batch size of 8 "
     "unless they are told otherwise.")
{
    const struct period *period = &evidence->period;
    double size = ratio(period->small_batch_tokens, period->small_batches);
    if (isnan(size))
        return period->prefill_tokens > 0 ? ABSENT : UNSURE;
    double extra = usual_extra_share(evidence);
    double speedup = (1 + (size - 1) * extra) / (size * extra);
    if (!(100 * (speedup - 1) >= SMALL_BATCH_PCT * threshold_scale))
        return ABSENT;
    return found(evidence, finding, cost_of(speedup),
                 "Small batch: prompts are read %.0f token%s at a time: use {-b 512 -ub 512}%s.",
                 size, plural(round(size)),
                 evidence_room_bytes(evidence) >= BATCH_BUFFER_BYTES ? "" : " if memory allows");
}

RULE(bad_draft, "bad-draft", LASTING,
     "Each drafted token takes time to make and to check, and pays only if it is kept. Drafting "
     "needs a much smaller model that mostly agrees with the served one, or text that repeats "
     "itself.")
{
    const struct period *period = &evidence->period;
    if (!(period->drafted >= LEAST_DRAFTED && period->decode_steps > 0))
        return period->decode_tokens >= LEAST_DRAFTED && !(period->drafted > 0) ? ABSENT : UNSURE;
    /* Without drafts, each step would give only its first tokens, and be shorter. */
    double plain = period->decode_tokens - period->accepted;
    double step_ns = period->decode_step_ns / period->decode_steps;
    double plain_ns =
        resized_step_ns(evidence, step_ns, (plain + period->drafted) / period->decode_steps,
                        plain / period->decode_steps);
    double speedup = ratio(period->decode_step_ns + period->draft_ns, period->decode_tokens) /
                     ratio(plain_ns * period->decode_steps, plain);
    if (!(100 * (speedup - 1) >= DRAFT_LOSS_PCT * threshold_scale))
        return ABSENT;
    return found(evidence, finding, cost_of(speedup),
                 "Bad draft: %.0f%% of drafted tokens are kept, too few to pay for them: "
                 "{leave out -md and --spec-type}.",
                 fmin(100 * period->accepted / period->drafted, 100));
}

/* Generous: each token that is decoded gets a step's time, and no step takes less. 0 if unknown. */
static double expected_step_ns(const struct evidence *evidence)
{
    if (!(evidence->open_decode + evidence->open_prefill > 0))
        return 0; /* one graph may be a thousand times the one before, as in whisper */
    double step_ns = evidence->usual_decode_step_ns > 0 ? evidence->usual_decode_step_ns
                                                        : evidence->usual_step_ns;
    double token_ns =
        evidence->usual_prefill_token_ns > 0 ? evidence->usual_prefill_token_ns : step_ns;
    return fmax(evidence->open_decode, 1) * step_ns + evidence->open_prefill * token_ns;
}

RULE(stalled, "stalled", INSTANT,
     "A step has lasted far longer than its tokens can explain. Threads that sleep wait for a "
     "lock, a device or a disk; threads that spin wait at a barrier for one that never comes. "
     "The thread and syscall panels and the hot functions show where each one is.")
{
    double open_ns = evidence->open_step_ns;
    if (evidence->run.state != RUN_RUNNING || !(open_ns >= STALL_NS))
        return ABSENT;
    double cores = evidence->last_cores_used, expected_ns = expected_step_ns(evidence);
    /* Threads that are starved of a core are not hung, and a restart would not help them. */
    if (evidence->last_cores_awaited > 0.25)
        expected_ns *= 1 + evidence->last_cores_awaited / cores;
    bool is_asleep = cores + evidence->last_cores_awaited < 0.05;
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
    return found(evidence, finding, 100,
                 "Stalled: a step has run for %.0f s%s, with its threads %s: take a backtrace "
                 "with gdb, and restart it.",
                 open_ns / NS_PER_S, usual, where);
}
