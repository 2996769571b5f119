/* Causes that show in the steps and their ops. */
#include "findings/rules.h"

#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"
#include <string.h>

#define OUTSIDE_PCT 30
#define GAP_NS (1.0 * NS_PER_MS)
#define ATTENTION_PCT 50
#define LONG_DEPTH 2048 /* with less, there is little to shorten */
#define NEAR_DEPTH 0.1
#define LONG_ATTENTION_NS (2.0 * NS_PER_MS) /* of a step */
#define BATCH_BUFFER_BYTES 512e6            /* for 512 tokens' activations and logits */
#define SMALL_BATCH_PCT 25
#define TINY_BATCH 8
#define GOOD_BATCH 512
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
    const struct snapshot *delta = evidence->delta;
    double steps =
        or_zero(snapshot_steps(delta, PHASE_DECODE)->steps) + or_zero(delta->tokens.mixed_steps);
    if (!(steps > 0))
        return UNSURE;
    /* A server that wakes another thread with each token loses its core just then, so all of its
     * wait for one may lie between the steps. And any engine needs a moment there. */
    double pct = rate_outside_pct(delta), between_ns = figure(delta->tokens.between_ns);
    double own_ns = between_ns - evidence->load.longest_wait_ns;
    double own_pct = 100 * ratio(own_ns, own_ns + figure(delta->tokens.decode_ns));
    if (!(own_pct >= OUTSIDE_PCT * threshold_scale && own_ns / steps >= GAP_NS * threshold_scale))
        return ABSENT;
    return found(evidence, finding, loss_of_part(pct),
                 "Outside the model: %.0f%% of the time, %.1f ms a step, goes between steps: "
                 "simplify the grammar, the samplers or the application.",
                 pct, between_ns / steps / NS_PER_MS);
}

/* How much longer the decode steps take than they did near the start of a context. */
static double slowdown_by_depth(const struct evidence *evidence)
{
    double ns = 0, shallow_ns = 0;
    FOR_EACH (group, evidence->delta->step_groups) {
        double step_ns = group->steps ? histogram_quantile_ns(&group->latency, 0.5) : NAN;
        if (group->phase == PHASE_DECODE && group->size < COMPARED_SIZES && !group->is_warm_up &&
            step_ns > 0 && evidence->shallow_step_ns[group->size] > 0) {
            ns += step_ns * figure(group->steps);
            shallow_ns += evidence->shallow_step_ns[group->size] * figure(group->steps);
        }
    }
    return ratio(ns, shallow_ns);
}

RULE(long_context, "long-context", LASTING,
     "Each new token attends to all the tokens before it, so attention takes longer as the "
     "context fills, while the rest of the model stays the same. A shorter prompt or history "
     "brings the speed back.")
{
    double depth = evidence_depth(evidence), step_ns = evidence_step_ns(evidence);
    /* Seconds may pass between two traced steps, and a share holds only near its own depth. */
    double pct = fabs(evidence->attention_depth - depth) <= NEAR_DEPTH * depth
                     ? evidence->attention_pct
                     : NAN;
    /* Attention has a fixed part too, which only the steps at a small depth tell. */
    double slowdown = slowdown_by_depth(evidence);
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
    return found(evidence, finding, loss_of_part(fmin(pct, cost_of(slowdown))),
                 "Long context: at %.0f tokens attention takes %.0f%% of each token%s: shorten the "
                 "prompt or the history.",
                 depth, pct, rise);
}

RULE(small_batch, "small-batch", LASTING,
     "A prompt is read in batches, and each batch reads all the weights once. With a few tokens "
     "to a batch, a prompt is hardly faster than generation. Some bindings pass a batch size of 8 "
     "unless they are told otherwise.")
{
    const struct tokens *tokens = &evidence->delta->tokens;
    double size = ratio(figure(tokens->small_batch_tokens), figure(tokens->small_batches));
    if (isnan(size))
        return figure(tokens->prefill) > 0 ? ABSENT : UNSURE;
    double token_ns = ratio(figure(tokens->prefill_ns), figure(tokens->prefill));
    double speedup =
        GOOD_BATCH * token_ns /
        evidence_resized_step_ns(evidence, PHASE_PREFILL, size * token_ns, size, GOOD_BATCH);
    /* With no figures for this machine, it is raised only where any machine would gain. */
    if (isnan(speedup) && token_ns > 0 && (size <= TINY_BATCH || evidence->gpu_share > 0))
        speedup = 1 + SMALL_BATCH_PCT / 100.0;
    if (!(100 * (speedup - 1) >= SMALL_BATCH_PCT * threshold_scale))
        return isnan(speedup) ? UNSURE : ABSENT;
    bool has_room =
        memory_would_fit(evidence->delta, (struct memory_change){ .bytes = BATCH_BUFFER_BYTES });
    if (has_room)
        finding->remedy = (struct remedy){ .batch = GOOD_BATCH,
                                           .micro_batch = GOOD_BATCH,
                                           .more_bytes = (uint64_t)BATCH_BUFFER_BYTES };
    return found(evidence, finding, loss_unbounded(cost_of(speedup)),
                 "Small batch: prompts are read %.0f token%s at a time: use {-b 512 -ub 512}%s.",
                 size, plural(round(size)), has_room ? "" : " if memory allows");
}

RULE(bad_draft, "bad-draft", LASTING,
     "Each drafted token takes time to make and to check, and pays only if it is kept. Drafting "
     "needs a much smaller model that mostly agrees with the served one, or text that repeats "
     "itself.")
{
    const struct tokens *tokens = &evidence->delta->tokens;
    double steps = or_zero(snapshot_steps(evidence->delta, PHASE_DECODE)->steps),
           drafted = or_zero(tokens->drafted);
    if (!(drafted >= LEAST_DRAFTED && steps > 0))
        return figure(tokens->decode) >= LEAST_DRAFTED && !drafted ? ABSENT : UNSURE;
    /* Without drafts, each step would give only its first tokens, and be shorter: at best in
     * proportion. */
    double step_ns = evidence_step_ns(evidence),
           draft_ns = or_zero(snapshot_steps(evidence->delta, PHASE_DRAFT)->ns);
    double token_ns = ratio(step_ns * steps + draft_ns, figure(tokens->decode));
    double plain = (figure(tokens->decode) - or_zero(tokens->accepted)) / steps,
           checked = plain + drafted / steps;
    double plain_ns = evidence_resized_step_ns(evidence, PHASE_DECODE, step_ns, checked, plain);
    double speedup = ratio(token_ns * plain, fmin(plain_ns, step_ns)); /* if unknown, no shorter */
    if (!(100 * (speedup - 1) >= DRAFT_LOSS_PCT * threshold_scale))
        return ABSENT;
    finding->remedy.no_drafts = true;
    return found(evidence, finding,
                 (struct loss){ cost_of(speedup), ratio(token_ns * checked, step_ns) },
                 "Bad draft: %.0f%% of drafted tokens are kept, too few to pay for them: "
                 "{leave out -md and --spec-type}.",
                 fmin(100 * or_zero(tokens->accepted) / drafted, 100));
}

/* Generous: each token that is decoded gets a step's time, and no step takes less. 0 if unknown. */
static double expected_step_ns(const struct evidence *evidence)
{
    double decode = figure(evidence->delta->tokens.open_decode),
           prefill = figure(evidence->delta->tokens.open_prefill);
    if (!(decode + prefill > 0))
        return 0; /* one graph may be a thousand times the one before, as in whisper */
    double step_ns = evidence->decode_step_ns > 0 ? evidence->decode_step_ns : evidence->step_ns;
    return fmax(decode, 1) * step_ns +
           prefill * (evidence->prefill_token_ns > 0 ? evidence->prefill_token_ns : step_ns);
}

/* The call in which most time was spent blocked, but for those in which a server waits for
 * requests. */
static const char *blocked_in(const struct snapshot *delta)
{
    static const char *const waits[] = { "accept",     "accept4", "poll",     "ppoll",
                                         "epoll_wait", "select",  "pselect6", "epoll_pwait" };
    const char *name = NULL;
    double most = 0;
    FOR_EACH (syscall, delta->syscalls) {
        double ns = syscall->tid == ALL_THREADS ? or_zero(syscall->blocked_ns) : 0;
        for (size_t i = 0; ns > 0 && i < COUNT_OF(waits); i++)
            ns = strcmp(syscall->name, waits[i]) == 0 ? 0 : ns;
        /* Threads that wait for one another are in futex, so anything else says more. */
        ns = strcmp(syscall->name, "futex") == 0 ? fmin(ns, 1) : ns;
        name = ns > most ? syscall->name : name;
        most = fmax(most, ns);
    }
    return name;
}

RULE(stalled, "stalled", INSTANT,
     "A step has lasted far longer than its tokens can explain. Threads that sleep wait for a "
     "lock, a device or a disk; threads that spin wait at a barrier for one that never comes. "
     "The thread and syscall panels and the hot functions show where each one is.")
{
    double open_ns = figure(evidence->delta->tokens.open_step_ns);
    if (evidence->delta->run.state != RUN_RUNNING || !(open_ns >= STALL_NS))
        return ABSENT;
    double cores = evidence->last_cores_used, expected_ns = expected_step_ns(evidence);
    /* Threads that are starved of a core are not hung, and a restart would not help them. */
    if (evidence->last_cores_awaited > 0.25)
        expected_ns *= 1 + evidence->last_cores_awaited / cores;
    bool is_asleep = cores + evidence->last_cores_awaited < 0.05;
    if (evidence->last_disk_bytes > 1e6)
        return ABSENT; /* slow, but moving */
    /* With nothing to go by, a prompt on a GPU may well keep the threads asleep for a while. */
    bool only_decodes = figure(evidence->delta->tokens.open_decode) > 0 &&
                        figure(evidence->delta->tokens.open_prefill) == 0;
    if (expected_ns > 0 ? open_ns < STALL_FACTOR * expected_ns
                        : !is_asleep || (!only_decodes && open_ns < STALL_UNEXPLAINED_NS))
        return ABSENT;
    char usual[48] = "", where[64] = "asleep";
    if (expected_ns > 0)
        TEXT_FORMAT(usual, " instead of %.1f ms", expected_ns / NS_PER_MS);
    if (!is_asleep)
        TEXT_FORMAT(where, "busy on %.1f cores", cores);
    else if (blocked_in(evidence->delta))
        TEXT_FORMAT(where, "blocked in %s", blocked_in(evidence->delta));
    return found(evidence, finding, loss_unbounded(100),
                 "Stalled: a step has run for %.0f s%s, with its threads %s: take a backtrace "
                 "with gdb, and restart it.",
                 open_ns / NS_PER_S, usual, where);
}
