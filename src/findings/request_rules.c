/* Causes in how requests meet one another, the cache and the loading of the model. */
#include <inttypes.h>
#include <string.h>

#include "findings/rules.h"
#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"

#define HOLD_UP_NS (500.0 * NS_PER_MS)
#define HOLD_UP_FACTOR 5
/* With less, a prompt's share of a step can miss ggml's tiled kernels and take ten times as long.
 */
#define LEAST_BATCH 128
#define PROMPT_TOKENS (2 * LEAST_BATCH)
#define LONG_WAIT_NS (3.0 * NS_PER_S)
#define MOST_SLOTS 64
#define REPROCESSED_PCT 50
#define CACHED_PROMPT 256
#define STAYING_NS (60.0 * NS_PER_S) /* loaded for longer than a request or two take */

/* llama.cpp refuses to start on a flag that it does not know. */
enum { FIRST_BUILD_WITH_KVU = 5912, FIRST_BUILD_WITH_CMS = 10000 };

/* ollama's scheduler overrules OLLAMA_NUM_PARALLEL for these. */
static bool has_one_slot_only(const struct evidence *evidence)
{
    static const char *const families[] = { "mllama",    "qwen3vl", "qwen35",
                                            "qwen3next", "lfm2",    "nemotron_h" };
    bool is_among = evidence->delta->setup.has_pooling == true;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        is_among |= text_starts_with(evidence->delta->setup.architecture, families[i]);
    return is_among && is_ollama(evidence) && !(figure(evidence->delta->setup.slots) > 1);
}

/* These read an image in one batch, and abort if it does not fit. */
static bool needs_large_batch(const struct setup *setup)
{
    return text_starts_with(setup->architecture, "gemma3") ||
           text_starts_with(setup->architecture, "gemma4");
}

struct open_requests {
    double count;
    struct request prompt; /* the longest that is being read */
    struct request answer; /* the longest, also of those that ended in the period */
};

static struct open_requests open_requests(const struct snapshot *delta)
{
    struct open_requests open = { 0 };
    FOR_EACH (request, delta->requests) {
        if (request->state == REQUEST_DONE && request->ended != 1)
            continue;
        open.count += request->state != REQUEST_DONE;
        if (!open.answer.id || or_zero(request->decode_tokens) > or_zero(open.answer.decode_tokens))
            open.answer = *request;
        if (request->state == REQUEST_PREFILL &&
            figure(request->prompt_tokens) > figure(open.prompt.prompt_tokens))
            open.prompt = *request;
    }
    return open;
}

/* What is left once the batch is small. `gap_ns` is of clients that it holds up, or 0. */
static enum verdict judge_prompt_wait(const struct evidence *evidence, double threshold_scale,
                                      double gap_ns, struct finding *finding)
{
    const struct open_requests open = open_requests(evidence->delta);
    const struct request *prompt = &open.prompt;
    double ns = fmax(figure(prompt->latest_ns) - figure(prompt->began_ns),
                     figure(evidence->delta->tokens.open_step_ns));
    double waiting = figure(evidence->delta->tokens.waiting);
    bool is_in_the_way = waiting >= 1 && !(open.count >= figure(evidence->delta->setup.slots));
    if (!(figure(prompt->prompt_tokens) >= PROMPT_TOKENS && (is_in_the_way || gap_ns > 0) &&
          evidence_unhindered_ns(evidence, ns) >= LONG_WAIT_NS * threshold_scale))
        return ABSENT;
    char who[64];
    if (is_in_the_way)
        TEXT_FORMAT(who, "%.0f client%s wait%s for it", waiting, plural(waiting),
                    waiting == 1 ? "s" : "");
    else
        TEXT_FORMAT(who, "the other clients get a token every %.1f s", gap_ns / NS_PER_S);
    return found(evidence, finding, loss_unbounded(cost_of(HOLD_UP_FACTOR)),
                 "Prefill stall: a prompt has taken %.0f s so far, and %s: send less, or "
                 "give long prompts a server of their own.",
                 ns / NS_PER_S, who);
}

RULE(prefill_stall, "prefill-stall", SUDDEN,
     "The server puts a new prompt into the same step as the other clients' next tokens, and "
     "they wait until all of it is done. A smaller batch cuts the prompt into more steps, with a "
     "token for everybody in each. The prompt itself then takes slightly longer, and a new "
     "request still waits for all of it, even with a slot free.")
{
    const struct tokens *tokens = &evidence->delta->tokens;
    double mixed_ns = or_zero(tokens->mixed_ns), ns = ratio(mixed_ns, figure(tokens->mixed_steps));
    double longest_ns =
        histogram_quantile_ns(&snapshot_steps(evidence->delta, PHASE_PREFILL)->latency, 1);
    /* The longest step with a prompt was a mixed one if the others together are shorter. */
    if (figure(tokens->prefill_ns) - mixed_ns < longest_ns / 2)
        ns = fmax(ns, fmin(longest_ns, mixed_ns));
    double prompt = figure(tokens->prefill) * ratio(ns, figure(tokens->prefill_ns));
    /* The step may take a minute, so do not wait for its end. */
    double open_ns = figure(tokens->open_step_ns), most = INFINITY;
    if (figure(tokens->open_decode) > 0 && figure(tokens->open_prefill) > 0 &&
        open_ns > fmax(ns, 0)) {
        ns = open_ns;
        most = LEAST_BATCH; /* its length is not known yet */
        prompt = figure(tokens->open_prefill);
    }
    bool holds_up = evidence_unhindered_ns(evidence, ns) >= HOLD_UP_NS * threshold_scale &&
                    ns >= HOLD_UP_FACTOR * evidence->decode_step_ns * threshold_scale;
    if (!(holds_up && prompt >= PROMPT_TOKENS) ||
        figure(evidence->delta->setup.batch) <= LEAST_BATCH ||
        needs_large_batch(&evidence->delta->setup))
        return judge_prompt_wait(evidence, threshold_scale, holds_up ? ns : 0, finding);
    /* With room to spare, as a prompt's last batch takes up to twice the mean. */
    double batch = fmax(LEAST_BATCH, exp2(floor(log2(fmin(prompt * HOLD_UP_NS / 4 / ns, most)))));
    /* The same work is done, so nothing gets faster. */
    return found(evidence, finding, loss_unbounded(cost_of(prompt / batch)),
                 "Prefill stall: %s %.0f prompt tokens held up the other clients for %.1f s: "
                 "use {-b }%.0f for shorter gaps between their tokens. A new request still waits "
                 "for the whole prompt.",
                 isinf(most) ? "about" : "at least", prompt, ns / NS_PER_S, batch);
}

/* llama.cpp splits -c among the slots, unless they share one cache, which -np alone would end.
 * ollama multiplies the context itself. */
static void word_slots(const struct evidence *evidence, double slots, double wanted, char text[64])
{
    double context = figure(evidence->delta->setup.context);
    bool may_share = slots > 1 &&
                     !(figure(open_requests(evidence->delta).answer.context_size) < context) &&
                     !(figure(evidence->delta->setup.build) < FIRST_BUILD_WITH_KVU);
    if (is_ollama(evidence))
        text_format(text, 64, "{-np }%.0f", wanted);
    else
        text_format(text, 64, "{-np }%.0f -c %.0f%s", wanted, ceil(context / slots * wanted),
                    may_share ? " -kvu" : "");
}

RULE(queueing, "queueing", LASTING,
     "Every slot has a request, so new ones wait until one ends. Requests that run together share "
     "each reading of the weights, so more slots give more tokens in all, and a first token "
     "sooner. Each slot needs a context of its own, and so more memory.")
{
    double slots = figure(evidence->delta->setup.slots),
           waiting = figure(evidence->delta->tokens.waiting);
    if (isnan(slots))
        slots = evidence_step_tokens(evidence);
    /* While a prompt is read, a new request waits for the step, and not for a slot. */
    if (!(waiting >= 1 && open_requests(evidence->delta).count >= slots && slots >= 1))
        return waiting >= 1 && isnan(slots) ? UNSURE : ABSENT;
    char wait[32] = "", queue[96], advice[64];
    if (evidence->queue_ns >= NS_PER_S / 10.0)
        TEXT_FORMAT(wait, " %.1f s", evidence->queue_ns / NS_PER_S);
    TEXT_FORMAT(queue, "Queueing: %.0f client%s wait%s%s for %s%.0f slot%s", waiting,
                plural(waiting), waiting == 1 ? "s" : "", wait, slots == 1 ? "" : "one of ", slots,
                plural(slots));
    double waiting_pct = 100 * waiting / (waiting + slots);
    if (has_one_slot_only(evidence))
        return found(evidence, finding, loss_unbounded(waiting_pct),
                     "%s: ollama gives this model one slot, whatever is set. llama-server "
                     "can give it more.",
                     queue);
    double slot_tokens = figure(evidence->delta->setup.context) / slots;
    size_t more = (size_t)fmax(fmin(round(evidence->most_waiting), MOST_SLOTS - slots), 1);
    while (more && !evidence_has_room(evidence, (double)more * slot_tokens, (double)more))
        more--;
    if (!more)
        return found(evidence, finding, loss_unbounded(waiting_pct),
                     "%s: more slots ({-np, with -c raised in proportion}) would help, but "
                     "may not fit in memory.",
                     queue);
    double wanted = slots + (double)more;
    word_slots(evidence, slots, wanted, advice);
    double step_ns = evidence->decode_step_ns > 0 ? evidence->decode_step_ns : evidence->step_ns;
    double speedup =
        ratio(wanted / slots * step_ns, evidence_resized_step_ns(evidence, step_ns, slots, wanted));
    return found(evidence, finding,
                 (struct loss){ cost_of(speedup) *
                                    ratio(evidence->recent_decode_ns, evidence->recent_step_ns),
                                wanted / slots },
                 "%s: use %s.", queue, advice);
}

/* Of the prompts that have not been judged, the one that read most again. They need not end in the
 * order in which they began. */
static const struct request *new_prompt(const struct evidence *evidence)
{
    const struct request *worst = NULL;
    FOR_EACH (request, evidence->delta->requests) {
        bool is_new = request->id > evidence->newest_request;
        for (size_t i = 0; i < evidence->unjudged_count; i++)
            is_new |= request->id == evidence->unjudged[i];
        if (is_new && figure(request->reprocessed) >= (worst ? figure(worst->reprocessed) : 0))
            worst = request;
    }
    return worst;
}

static bool extends_a_prompt(const struct request *request, const struct snapshot *delta)
{
    FOR_EACH (earlier, delta->requests)
        if (earlier->id < request->id &&
            figure(earlier->cached_tokens) + figure(earlier->prompt_tokens) ==
                figure(request->same_until))
            return true;
    return false;
}

RULE(prompt_reprocessed, "prompt-reprocessed", EVENT,
     "The engine keeps a prompt only up to the first token that differs in the next, and only "
     "until another request takes its slot. A date, a counter or a dropped message near the start "
     "makes it read all the rest again, on every turn. A sliding window or a recurrent state "
     "cannot go back to a later token either, but only to a checkpoint.")
{
    const struct request *request = new_prompt(evidence);
    if (!request)
        return figure(evidence->delta->tokens.cached) >= CACHED_PROMPT ? ABSENT : UNSURE;
    double again = figure(request->reprocessed), read = figure(request->prompt_tokens);
    double same = figure(request->same_until), cached = figure(request->cached_tokens);
    if (!(100 * again >= REPROCESSED_PCT * read && read > 0 && same >= cached))
        return cached > read ? ABSENT : UNSURE;
    double prompt_ns = figure(request->first_token_ns);
    struct loss loss = loss_of_part(100 * ratio(prompt_ns, prompt_ns + evidence->answer_ns));
    loss.cost_pct *= fmin(again / read, 0.99);
    if (!(same - cached > again / 2))
        return found(
            evidence, finding, loss,
            "Prompt reprocessed: %.0f tokens were read again, as it first differed at token "
            "%.0f: keep its start the same, and put what changes last.",
            again, same + 1);
    const struct setup *setup = &evidence->delta->setup;
    bool is_recurrent = figure(setup->state_bytes) > 0;
    if (extends_a_prompt(request, evidence->delta) ||
        !(is_recurrent || figure(setup->sliding_cells) > 0))
        return found(evidence, finding, loss,
                     "Prompt reprocessed: %.0f tokens were read again, though it was the same up "
                     "to token %.0f: %s.",
                     again, same,
                     has_one_slot_only(evidence)
                         ? "ollama gives this model one slot, so send nothing else between turns"
                         : "{raise --cache-ram if memory allows, and keep cache_prompt on}");
    bool can_keep_all = !is_recurrent && evidence_has_room(evidence, figure(setup->context), 0);
    return found(evidence, finding, loss,
                 "Prompt reprocessed: %.0f tokens were read again, as a %s cannot go back to token "
                 "%.0f: leave the history as it was%s%s.",
                 again, is_recurrent ? "recurrent state" : "sliding window", same,
                 can_keep_all ? "{, or use --swa-full}" : "",
                 figure(setup->build) >= FIRST_BUILD_WITH_CMS
                     ? "{, or keep closer checkpoints (-cms, -ctxcp)}"
                     : "");
}

RULE(context_shift, "context-shift", EVENT,
     "Generation has run on past a full context. The engine then drops the older half and moves "
     "the rest, so the model loses what was said, and the cache is of no use to the next turn. "
     "An answer that never ends is a common reason.")
{
    const struct open_requests open = open_requests(evidence->delta);
    const struct request *request = &open.answer;
    double size = figure(request->context_size), shifts = figure(evidence->delta->tokens.shifts);
    if (!(shifts > 0 && size > 0))
        return UNSURE;
    double tokens =
        fmax(figure(request->decode_tokens), 0) + fmax(figure(request->prompt_tokens), 0);
    double trained = figure(evidence->delta->setup.trained_context);
    double wanted = fmin(exp2(ceil(log2(2 * fmax(tokens, size)))), trained);
    double caches = fmax(round(figure(evidence->delta->setup.context) / size), 1);
    while (wanted > size && !evidence_has_room(evidence, (wanted - size) * caches, 0))
        wanted /= 2;
    char advice[64] = "a larger {-c} may not fit in memory, so";
    /* llama.cpp's size is of all slots together, and ollama's of each. */
    if (wanted > size)
        TEXT_FORMAT(advice, "use {-c }%.0f, or", is_ollama(evidence) ? wanted : wanted * caches);
    else if (size >= trained)
        TEXT_SET(advice, "the model was trained for no more, so");
    double lost_ns = figure(evidence->delta->tokens.shift_ns) - shifts * evidence_step_ns(evidence);
    return found(evidence, finding,
                 loss_of_part(100 * ratio(lost_ns, rate_busy_ns(evidence->delta))),
                 "Context shift: an answer ran past its context of %.0f tokens, and half was "
                 "dropped: %s end it sooner with {-n}.",
                 size, advice);
}

RULE(reloading, "reloading", INSTANT,
     "The model was unloaded after a request or two, and had to be loaded again for the next. "
     "ollama does that when requests differ in num_ctx or another setting of the runner, when "
     "keep_alive is short, or when models take turns in too little room.")
{
    const struct reload *reload = &evidence->delta->reload;
    if (reload->count == UNKNOWN || evidence->requests > FEW_REQUESTS ||
        evidence->age_ns > STAYING_NS + or_zero(evidence->delta->run.load_ns))
        return ABSENT;
    double load_ns = figure(evidence->delta->run.load_ns),
           context = figure(evidence->delta->setup.context);
    char took[32] = "", advice[112] = "raise {--sleep-idle-seconds}";
    if (load_ns > 0)
        TEXT_FORMAT(took, " in %.1f s", load_ns / NS_PER_S);
    if (fabs(context - figure(reload->context)) > 0)
        TEXT_FORMAT(advice,
                    "its context was %" PRIu64
                    " and is %.0f, so use one {-c} throughout, the larger",
                    reload->context, context);
    else if (reload->was_displaced == true)
        TEXT_SET(advice, "another took its place, so raise {--models-max} if memory holds both");
    return found(evidence, finding,
                 loss_unbounded(100 * ratio(load_ns, load_ns + figure(reload->busy_ns))),
                 "Reloading: the model was loaded again%s, %" PRIu64 " time%s in a row: %s.", took,
                 reload->count, plural(figure(reload->count)), advice);
}
