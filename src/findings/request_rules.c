/* Causes in what becomes of a request's tokens: they are read again, dropped or never wanted. */
#include <inttypes.h>

#include "findings/rules.h"
#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"

#define CACHED_PROMPT 256
#define WASTED_NS (1.0 * NS_PER_S)
#define WASTED_PCT 50
enum { LATEST_OUTCOMES = 8, LEAST_CANCELLED = 2 };

/* llama.cpp refuses to start on a flag that it does not know. */
enum { FIRST_BUILD_WITH_CMS = 10000 };

/* Of the prompts that have not been judged, the one that read most again. They need not end in the
 * order in which they began. */
static const struct request *new_prompt(const struct evidence *evidence)
{
    const struct request *worst = NULL;
    FOR_EACH (request, evidence->delta->requests) {
        bool is_worst = figure(request->reprocessed) >= (worst ? figure(worst->reprocessed) : 0);
        for (size_t i = 0; is_worst && i < evidence->judged.count; i++)
            is_worst = request->id != evidence->judged.at[i];
        if (is_worst)
            worst = request;
    }
    return worst;
}

static bool extends_a_prompt(const struct request *request, const struct snapshot *delta)
{
    FOR_EACH (earlier, delta->requests)
        if (earlier != request && !(figure(earlier->began_ns) > figure(request->began_ns)) &&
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
    if (!(request_was_reprocessed(request) && same >= cached))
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
    bool can_keep_all =
        !is_recurrent &&
        memory_would_fit(evidence->delta, (struct memory_change){ .stops_sliding = true });
    finding->remedy.swa_full = can_keep_all;
    return found(evidence, finding, loss,
                 "Prompt reprocessed: %.0f tokens were read again, as a %s cannot go back to token "
                 "%.0f: leave the history as it was%s%s.",
                 again, is_recurrent ? "recurrent state" : "sliding window", same,
                 can_keep_all ? "{, or use --swa-full}" : "",
                 figure(setup->build) >= FIRST_BUILD_WITH_CMS
                     ? "{, or keep closer checkpoints (-cms, -ctxcp)}"
                     : "");
}

/* Advice for a context of `size` that `tokens` have outgrown, which leads up to an alternative. */
static void word_context(const struct evidence *evidence, double size, double tokens, char text[64],
                         struct remedy *remedy)
{
    double trained = figure(evidence->delta->setup.trained_context);
    double wanted = fmin(exp2(ceil(log2(2 * fmax(tokens, size)))), trained);
    double caches = fmax(round(figure(evidence->delta->setup.context) / size), 1);
    while (wanted > size &&
           !memory_would_fit(evidence->delta,
                             (struct memory_change){ .tokens = (wanted - size) * caches }))
        wanted /= 2;
    remedy->context = wanted > size ? remedy_count(wanted * caches) : 0;
    /* llama.cpp's size is of all slots together, and ollama's of each. */
    if (wanted > size)
        text_format(text, 64, "use {-c }%.0f, or", is_ollama(evidence) ? wanted : wanted * caches);
    else
        text_format(text, 64, "%s, so",
                    size >= trained ? "the model was trained for no more"
                                    : "a larger {-c} may not fit in memory");
}

/* Of those that ran in the period, or null. */
static const struct request *longest_answer(const struct snapshot *delta)
{
    const struct request *longest = NULL;
    FOR_EACH (request, delta->requests)
        if ((request_is_running(request) || request->ended == 1) &&
            request->context_size != UNKNOWN &&
            (!longest || or_zero(request->decode_tokens) > or_zero(longest->decode_tokens)))
            longest = request;
    return longest;
}

RULE(context_shift, "context-shift", EVENT,
     "Generation has run on past a full context. The engine then drops the older half and moves "
     "the rest, so the model loses what was said, and the cache is of no use to the next turn. "
     "An answer that never ends is a common reason.")
{
    const struct request *request = longest_answer(evidence->delta);
    double size = request ? figure(request->context_size) : NAN,
           shifts = figure(evidence->delta->tokens.shifts);
    if (!(request && shifts > 0 && size > 0))
        return UNSURE;
    char advice[64];
    word_context(evidence, size, or_zero(request->decode_tokens) + or_zero(request->prompt_tokens),
                 advice, &finding->remedy);
    double lost_ns = figure(evidence->delta->tokens.shift_ns) - shifts * evidence_step_ns(evidence);
    return found(evidence, finding,
                 loss_of_part(100 * ratio(lost_ns, rate_busy_ns(evidence->delta))),
                 "Context shift: an answer ran past its context of %.0f tokens, and half was "
                 "dropped: %s end it sooner with {-n}.",
                 size, advice);
}

RULE(truncated, "truncated", RECENT,
     "A prompt was longer than its context, and the server cut it down without telling the client. "
     "The model answers as if the rest had never been written. ollama does that by default, with a "
     "context that is far smaller than most models allow.")
{
    const struct snapshot *delta = evidence->delta;
    const struct request *worst = NULL;
    FOR_EACH (request, delta->requests)
        if (figure(request->truncated_tokens) > (worst ? figure(worst->truncated_tokens) : 0) &&
            figure(request->sent_tokens) > 0 && request_is_recent(delta, request))
            worst = request;
    /* The next prompt may fit, but this answer is no better for that. */
    if (!worst)
        return UNSURE;
    double dropped = figure(worst->truncated_tokens), sent = figure(worst->sent_tokens);
    double size = figure(worst->context_size);
    char advice[64] = "raise {-c} if memory allows, or";
    if (size > 0)
        word_context(evidence, size, sent, advice, &finding->remedy);
    return found(evidence, finding, loss_unbounded(100 * dropped / sent),
                 "Truncated: %.0f of the %.0f tokens of request %" PRIu64
                 " were dropped before the model saw them: %s send less.",
                 dropped, sent, worst->id, advice);
}

RULE(
    cancelled, "cancelled", RECENT,
    "Clients close their connections before the answer is complete, usually at a timeout, and "
    "often ask again. The model's work for them is lost. The engine notices only between steps, so "
    "the next attempt may have to wait for the one that was given up.")
{
    const struct snapshot *delta = evidence->delta;
    const struct request *latest = NULL;
    double outcomes = 0, cancelled = 0, model_ns = 0, wasted_ns = 0;
    /* By number and not by time, as a timeout may be many minutes. */
    for (size_t i = delta->requests.count; i-- && outcomes < LATEST_OUTCOMES;) {
        const struct request *request = &delta->requests.at[i];
        if (request->outcome == UNKNOWN)
            continue;
        outcomes++;
        model_ns += or_zero(request->model_ns);
        if (request->outcome != OUTCOME_CANCELLED)
            continue;
        cancelled++;
        wasted_ns += or_zero(request->model_ns);
        if (!latest && request->total_ns != UNKNOWN && request_is_recent(delta, request))
            latest = request;
    }
    double pct = 100 * ratio(wasted_ns, model_ns);
    if (!(latest && cancelled >= LEAST_CANCELLED && wasted_ns >= WASTED_NS &&
          pct >= WASTED_PCT * threshold_scale))
        return UNSURE;
    return found(
        evidence, finding, loss_unbounded(pct),
        "Cancelled: clients gave up on %.0f of the last %.0f requests, on request %" PRIu64
        " after %s, and %s of the model's time was wasted: raise their timeout, or ask for "
        "less.",
        cancelled, outcomes, latest->id, duration_of(figure(latest->total_ns)).text,
        duration_of(wasted_ns).text);
}
