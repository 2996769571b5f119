/* A row for each part of a client's wait that has a remedy. */
#include <inttypes.h>

#include "findings/rules.h"
#include "util/text.h"

/* With less, a prompt's share of a step can miss ggml's tiled kernels and take ten times as long.
 */
#define LEAST_BATCH 128
#define MOST_SLOTS 64
#define STAYING_NS (60.0 * NS_PER_S) /* loaded for longer than a request or two take */
/* Short waits count only if they are the rule, as a busy server always has a few. */
#define SHORT_WAIT_NS (1.0 * NS_PER_S)
#define USUAL_SHARE 0.25

/* llama.cpp refuses to start on a flag that it does not know. */
enum { FIRST_BUILD_WITH_KVU = 5912 };

/* A cause that is to be put in words. */
struct blame {
    const struct wait_sum *sum;
    struct loss loss;
    char story[96]; /* "request 7 spent 1.4 s of 1.7 s" */
};

/* Whether ollama or the router has just loaded it again, which shows even with no arrival seen. */
static bool was_reloaded(const struct evidence *evidence)
{
    return evidence->delta->reload.count != UNKNOWN && evidence->requests <= FEW_REQUESTS &&
           evidence->age_ns <= STAYING_NS + or_zero(evidence->delta->run.load_ns);
}

static enum verdict mend_reload(const struct evidence *evidence, const struct blame *blame,
                                struct finding *finding)
{
    const struct reload *reload = &evidence->delta->reload;
    double load_ns = figure(evidence->delta->run.load_ns),
           context = figure(evidence->delta->setup.context);
    char times[48] = "", advice[112] = "raise {--sleep-idle-seconds}";
    if (reload->count != UNKNOWN)
        TEXT_FORMAT(times, ", %" PRIu64 " time%s in a row", reload->count,
                    plural(figure(reload->count)));
    if (fabs(context - figure(reload->context)) > 0)
        TEXT_FORMAT(advice,
                    "its context was %" PRIu64
                    " and is %.0f, so use one {-c} throughout, the larger",
                    reload->context, context);
    else if (reload->was_displaced == true)
        TEXT_SET(advice, "another took its place, so raise {--models-max} if memory holds both");
    /* The prompt cache went with the model, so keeping it can win more than this part. */
    if (blame->sum->worst)
        return found(evidence, finding, loss_unbounded(blame->loss.cost_pct),
                     "Reloading: %s while the model was loaded again%s: %s.", blame->story, times,
                     advice);
    return found(evidence, finding,
                 loss_unbounded(100 * ratio(load_ns, load_ns + figure(reload->busy_ns))),
                 "Reloading: the model was loaded again%s%s%s: %s.", load_ns > 0 ? " in " : "",
                 load_ns > 0 ? duration_of(load_ns).text : "", times, advice);
}

static enum verdict mend_front(const struct evidence *evidence, const struct blame *blame,
                               struct finding *finding)
{
    return found(evidence, finding, blame->loss, "Slow front: %s before it reached the model: %s.",
                 blame->story,
                 is_ollama(evidence)
                     ? "send fewer and larger requests, or use llama-server"
                     : "send less text, smaller images, or fewer tools and schemas");
}

/* llama.cpp splits -c among the slots, unless they share one cache, which -np alone would end.
 * ollama multiplies the context itself. */
static void word_slots(const struct evidence *evidence, double slots, double wanted, char text[64],
                       struct remedy *remedy)
{
    double context = figure(evidence->delta->setup.context);
    bool may_share = slots > 1 && !(figure(evidence->delta->setup.build) < FIRST_BUILD_WITH_KVU);
    FOR_EACH (request, evidence->delta->requests)
        may_share &= !(figure(request->context_size) < context);
    double whole = ceil(context / slots * wanted);
    /* With no context to go with them, more slots would each have less. */
    if (remedy_count(whole) || is_ollama(evidence))
        *remedy = (struct remedy){ .slots = remedy_count(wanted),
                                   .context = remedy_count(whole),
                                   .shared_cache = may_share };
    if (is_ollama(evidence))
        text_format(text, 64, "{-np }%.0f", wanted);
    else
        text_format(text, 64, "{-np }%.0f -c %.0f%s", wanted, whole, may_share ? " -kvu" : "");
}

static enum verdict mend_slots(const struct evidence *evidence, const struct blame *blame,
                               struct finding *finding)
{
    const struct snapshot *delta = evidence->delta;
    double slots = figure(delta->setup.slots), waiting = figure(delta->tokens.waiting);
    if (!(slots >= 1))
        slots = fmax(request_slots_taken(delta, blame->sum->worst), 1);
    char who[96], queue[128], advice[64];
    TEXT_SET(who, blame->story);
    if (waiting >= 1)
        TEXT_FORMAT(who, "%.0f client%s wait%s %s", waiting, plural(waiting),
                    waiting == 1 ? "s" : "",
                    duration_of(blame->sum->ns / blame->sum->requests).text);
    TEXT_FORMAT(queue, "Queueing: %s %sfor %s%.0f slot%s", who, waiting >= 1 ? "" : "waiting ",
                slots == 1 ? "" : "one of ", slots, plural(slots));
    struct loss loss = loss_unbounded(blame->loss.cost_pct);
    if (has_one_slot_only(evidence))
        return found(evidence, finding, loss,
                     "%s: ollama gives this model one slot, whatever is set. llama-server "
                     "can give it more.",
                     queue);
    double slot_tokens = figure(delta->setup.context) / slots;
    size_t more = (size_t)fmax(fmin(round(evidence->most_waiting), MOST_SLOTS - slots), 1);
    while (more &&
           !memory_would_fit(delta, (struct memory_change){ .tokens = (double)more * slot_tokens,
                                                            .slots = (double)more }))
        more--;
    if (!more)
        return found(evidence, finding, loss,
                     "%s: more slots ({-np, with -c raised in proportion}) would help, but "
                     "may not fit in memory.",
                     queue);
    double wanted = slots + (double)more;
    word_slots(evidence, slots, wanted, advice, &finding->remedy);
    loss.most_speedup = fmin(blame->loss.most_speedup, wanted / slots);
    /* More slots share the reading, but not the arithmetic. */
    double used_pct = evidence_arithmetic_pct(evidence, PHASE_DECODE);
    if (used_pct >= AT_LIMIT_PCT)
        return found(evidence, finding, loss_unbounded(loss.cost_pct),
                     "%s: use %s for earlier first tokens. The cores are at their limit, so "
                     "answers will be slower.",
                     queue, advice);
    used_pct = fmin(used_pct, evidence_arithmetic_pct(evidence, PHASE_PREFILL));
    loss.most_speedup = fmin(loss.most_speedup, ratio(100, used_pct));
    return found(evidence, finding, loss, "%s: use %s.", queue, advice);
}

/* A batch that would keep the gaps short, or NAN if none is known to be safe and smaller. */
static double smaller_batch(const struct setup *setup, const struct request *prompt)
{
    /* These read an image in one batch, and abort if it does not fit. */
    if (text_starts_with(setup->architecture, "gemma3") ||
        text_starts_with(setup->architecture, "gemma4") || figure(prompt->encode_ns) > 0)
        return NAN;
    /* With room to spare, as a prompt's last batch takes up to twice the mean. */
    double tokens =
        ratio(figure(prompt->prompt_tokens) * HOLD_UP_NS / 4, figure(prompt->prefill_ns));
    double batch = prompt->state == REQUEST_PREFILL ? LEAST_BATCH /* its speed is not known yet */
                                                    : fmax(LEAST_BATCH, exp2(floor(log2(tokens))));
    return batch >= figure(setup->batch) ? NAN : batch;
}

static enum verdict mend_others_prompt(const struct evidence *evidence, const struct blame *blame,
                                       struct finding *finding)
{
    const struct request *request = blame->sum->worst,
                         *prompt = request_ahead(evidence->delta, request);
    double batch = smaller_batch(&evidence->delta->setup, prompt);
    /* The same work is done, so nothing gets faster. */
    struct loss loss = loss_unbounded(blame->loss.cost_pct);
    finding->remedy.gap_batch = request_was_interrupted(request) ? remedy_count(batch) : 0;
    if (finding->remedy.gap_batch)
        return found(evidence, finding, loss,
                     "Prefill stall: request %" PRIu64 " had no token for %s, behind the prompt of "
                     "request %" PRIu64 ": use {-b }%.0f for shorter gaps between tokens. A new "
                     "request still waits for the whole prompt.",
                     request->id, duration_of(figure(request->worst_gap_ns)).text, prompt->id,
                     batch);
    return found(evidence, finding, loss,
                 "Prefill stall: %s behind the prompt of request %" PRIu64
                 ": send less, or give long prompts a server of their own.",
                 blame->story, prompt->id);
}

static enum verdict mend_encoding(const struct evidence *evidence, const struct blame *blame,
                                  struct finding *finding)
{
    /* A smaller image has fewer tokens too, so it can win more than this part. */
    finding->is_symptom = true;
    return found(evidence, finding, loss_unbounded(blame->loss.cost_pct),
                 "Slow encoding: %s in the encoder: send smaller images or shorter sound.",
                 blame->story);
}

static enum verdict mend_own_prompt(const struct evidence *evidence, const struct blame *blame,
                                    struct finding *finding)
{
    const struct request *request = blame->sum->worst;
    bool is_read = request->first_token_ns != UNKNOWN;
    double pct = request_progress_pct(request);
    char left[64] = "";
    if (request->state == REQUEST_PREFILL && pct < 100 && request->eta_ns != UNKNOWN)
        TEXT_FORMAT(left, ", is %.0f%% through and has ~%s left", floor(pct),
                    duration_of(figure(request->eta_ns)).text);
    finding->is_symptom = true;
    return found(evidence, finding, blame->loss,
                 "Long prompt: %s on %s%.0f tokens%s: send less, or keep its start the same so "
                 "that the cache has it.",
                 blame->story,
                 is_read || (request->sent_tokens != UNKNOWN && request_is_running(request))
                     ? ""
                     : "at least ",
                 request_prompt_size(evidence->delta, request), left);
}

static enum verdict mend_client(const struct evidence *evidence, const struct blame *blame,
                                struct finding *finding)
{
    const struct wait_sum *sum = blame->sum;
    if (figure(sum->worst->unread_ns) > sum->worst_ns / 2)
        return found(evidence, finding, blame->loss,
                     "Client-bound: %s with its answer ready: the engine is not to blame, so look "
                     "at how the client reads, and at the network.",
                     blame->story);
    /* Requests that come together share steps too, which can win more than the pauses. */
    return found(evidence, finding, loss_unbounded(blame->loss.cost_pct),
                 "Client-bound: requests of %s come one by one, and the engine idles for %s "
                 "between them: send several at once, or many inputs in one.",
                 duration_of((sum->whole_ns - sum->ns) / sum->requests).text,
                 duration_of(sum->ns / sum->requests).text);
}

/* The least sizes are a request's milliseconds, its percentage, and all requests' milliseconds. */
/* clang-format off */
const struct wait_rule wait_rules[WAIT_CAUSES] = {
    [WAIT_RELOAD] = { "reloading", { 250, 25, 250 }, mend_reload,
        "The model had been unloaded, and a request had to wait until it was loaded again. "
        "llama-server does that after --sleep-idle-seconds, and ollama when requests differ in "
        "num_ctx or another setting of the runner, when keep_alive is short, or when models take "
        "turns in too little room." },
    [WAIT_FRONT] = { "slow-front", { 30, 40, 500 }, mend_front,
        "Before the model sees a request, the server parses it, applies the chat template, "
        "tokenises the text and decodes any image. ollama adds work of its own to each request, "
        "which grows with the model's vocabulary. A faster device does not shorten this." },
    [WAIT_SLOT] = { "queueing", { 10, 10, 2500 }, mend_slots,
        "Every slot has a request, so new ones wait until one ends. Requests that run together "
        "share each reading of the weights, so more slots give more tokens in all, and a first "
        "token sooner. Each slot needs a context of its own, and so more memory." },
    [WAIT_OTHERS_PROMPT] = { "prefill-stall", { 500, 5, 500 }, mend_others_prompt,
        "The server puts a new prompt into the same step as the other clients' next tokens, and "
        "they wait until all of it is done. A smaller batch cuts the prompt into more steps, with "
        "a token for everybody in each. The prompt itself then takes slightly longer, and a new "
        "request still waits for all of it, even with a slot free." },
    [WAIT_ENCODING] = { "slow-encoding", { 1000, 25, 1000 }, mend_encoding,
        "An image or a sound goes through an encoder of its own before the model reads it. With "
        "many models that time grows with the number of pixels, and so do the tokens that "
        "the model then has to read. No other request gets a token meanwhile." },
    [WAIT_OWN_PROMPT] = { "long-prompt", { 3000, 25, 3000 }, mend_own_prompt,
        "No token comes until the whole prompt is read, and each part takes longer than the one "
        "before. Agents send thousands of tokens of instructions and tools. Whatever a prompt "
        "shares with the start of the previous one is taken from the cache, and costs nothing." },
    [WAIT_CLIENT] = { "client-bound", { 20, 50, 2000 }, mend_client,
        "The engine spends most of the time waiting for its client. Either that sends small "
        "requests one after another, each only some time after the last answer, or it takes its "
        "answer more slowly than the engine makes it. No setting of the engine helps." },
};
/* clang-format on */

enum verdict judge_wait(const struct evidence *evidence, const struct account *account,
                        enum wait_cause cause, double threshold_scale, struct finding *finding)
{
    const struct wait_sum *sum = &account->of[cause];
    bool is_large = sum->ns >= wait_rules[cause].least.sum_ms * NS_PER_MS * threshold_scale &&
                    (sum->worst_ns >= SHORT_WAIT_NS * threshold_scale ||
                     sum->requests >= USUAL_SHARE * account->requests * threshold_scale);
    if (!is_large && !(cause == WAIT_RELOAD && was_reloaded(evidence)))
        return account->requests > 0 || evidence_of_work(evidence) ? ABSENT : UNSURE;
    struct blame blame = { sum, loss_unbounded(100 * ratio(sum->ns, account->whole_ns)), "" };
    const struct request *worst = sum->worst;
    /* Only a request that has ended tells how much else there is to it. */
    if (worst && worst->state == REQUEST_DONE && worst->total_ns != UNKNOWN) {
        blame.loss.most_speedup = ratio(sum->whole_ns, sum->whole_ns - sum->ns);
        TEXT_FORMAT(blame.story, "request %" PRIu64 " spent %s of %s", worst->id,
                    duration_of(sum->worst_ns).text, duration_of(figure(worst->total_ns)).text);
    } else if (worst) {
        TEXT_FORMAT(blame.story, "request %" PRIu64 " has spent %s", worst->id,
                    duration_of(sum->worst_ns).text);
    }
    return wait_rules[cause].mend(evidence, &blame, finding);
}
