#include "hook/waits.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/param.h>

#include "bpf/account_graphs.h"
#include "hook/wait_safety.h"

enum { SCHEDULER_WORDS = 512 };
/* A share of what was measured that an op keeps, however costly the wait is taken to be. */
enum { KEPT_ONE_IN = 16 };

/* Newer graphs have branches that are not taken, whose nodes lack this flag. */
enum { FLAG_COMPUTE = 16 };

typedef bool node_callback(uint64_t tensor, bool is_question, void *data);

static struct {
    struct counting *counting; /* null: only the program's callback is left to call */
    void *scheduler, *their_data;
    node_callback *theirs;
    bool they_want;
    uint32_t needed_flags;
    struct device_span open;
} waits;

static bool ask_theirs(uint64_t tensor, bool is_question)
{
    uint64_t start_ns = host_now();
    bool answer = waits.theirs(tensor, is_question, waits.their_data);
    if (waits.counting)
        waits.counting->foreign_ns += host_now() - start_ns;
    return answer;
}

static bool open_span(uint64_t tensor)
{
    struct counting *counting = waits.counting;
    struct tensor_copy *node = &counting->state->tensor;
    host_read(node, sizeof *node, tensor);
    struct device_op op = first_part(counting);
    if (!op.device[0] || !op.parts[0] || ~node->flags & waits.needed_flags ||
        !(node->shape[0] && node->shape[1] && node->shape[2] && node->shape[3]))
        return false;
    waits.open =
        (struct device_span){ .tensor = tensor, .slot = device_slot(counting->tally, &op) };
    waits.open.start_ns = host_now();
    return true;
}

static void close_span(void)
{
    struct counting *counting = waits.counting;
    char byte;
    /* RPC's wait is only for its request to be sent. An answer comes when the work is done. */
    if (INITIALS(counting->device) == INITIALS("RPC"))
        counting->ggml.tensor_get(waits.open.tensor, &byte, 0, sizeof byte);
    waits.open.ns = host_now() - waits.open.start_ns;
    if (counting->spans->count < MOST_SPANS)
        counting->spans->at[counting->spans->count++] = waits.open;
    else
        counting->spans->is_incomplete = true;
}

/* The scheduler asks whether to stop after a node, and calls again when it has. */
static bool on_node(uint64_t tensor, bool is_question, void *scheduler)
{
    if (scheduler != waits.scheduler)
        return !is_question;
    if (is_question) {
        waits.they_want = waits.theirs && ask_theirs(tensor, true);
        waits.open.tensor = 0;
        return (waits.counting && open_span(tensor)) || waits.they_want;
    }
    if (waits.open.tensor == tensor)
        close_span();
    return !waits.they_want || ask_theirs(tensor, false);
}

static bool cuda_may_fork(void)
{
    const char *value = getenv(CUDA_STREAMS);
    return value && !same_text(value, "0");
}

bool can_wait(struct counting *counting)
{
    void *scheduler = counting->owner;
    const struct ggml_calls *ggml = &counting->ggml;
    for (int i = 0; i < ggml->backend_count(scheduler); i++) {
        enum wait_safety safety = wait_safety_of(ggml->backend_name(ggml->backend(scheduler, i)));
        if (safety == WAITS_UNSAFE || (safety == WAITS_SAFE_ON_ONE_STREAM && cuda_may_fork())) {
            counting->tally->totals.refused_waits = safety;
            return false;
        }
    }
    return true;
}

/* ggml cannot be asked for the callback that it has, so we look at what setting ours replaced. */
static void waits_begin(struct counting *counting)
{
    void *scheduler = counting->owner;
    static void *before[SCHEDULER_WORDS];
    void *const *words = scheduler;
    size_t count = MIN(malloc_usable_size(scheduler) / sizeof *words, SCHEDULER_WORDS), at = 0;
    memcpy(before, words, count * sizeof *words);
    counting->ggml.set_callback(scheduler, on_node, scheduler);
    while (at + 1 < count && !(words[at] == (void *)on_node && words[at + 1] == scheduler))
        at++;
    bool is_theirs = at + 1 < count && before[at] != (void *)on_node;
    waits.theirs = is_theirs ? before[at] : NULL;
    waits.their_data = is_theirs ? before[at + 1] : NULL;
    waits.scheduler = scheduler;
    waits.counting = counting;
    struct thread_state *state = counting->state;
    read_node(&counting->tally->settings, state, state->graph.head.node_count - 1);
    waits.needed_flags = state->tensor.flags & FLAG_COMPUTE;
}

static void waits_end(bool has_finished, bool is_scheduler_alive)
{
    (void)has_finished;
    if (is_scheduler_alive)
        waits.counting->ggml.set_callback(waits.scheduler, waits.theirs, waits.their_data);
    waits.counting = NULL;
}

/* The price of a wait, for each slot: the mean of the cheapest kind of op on its device, which is
 * nearly all wait. An empty graph would not do, as it is never sent to the device. */
static void price_waits(const struct tally *tally, const struct device_spans *spans,
                        uint64_t prices_ns[DEVICE_SLOTS])
{
    uint64_t ns[DEVICE_SLOTS] = { 0 }, calls[DEVICE_SLOTS] = { 0 };
    for (const struct device_span *span = spans->at; span < spans->at + spans->count; span++) {
        ns[span->slot - FIRST_DEVICE] += span->ns;
        calls[span->slot - FIRST_DEVICE]++;
    }
    for (int slot = 0; slot < DEVICE_SLOTS; slot++) {
        prices_ns[slot] = UINT64_MAX;
        for (int other = 0; calls[slot] && other < DEVICE_SLOTS; other++)
            if (calls[other] && ns[other] / calls[other] < prices_ns[slot] &&
                same_text(tally->device_ops[slot].device, tally->device_ops[other].device))
                prices_ns[slot] = ns[other] / calls[other];
    }
}

static bool take_waits_out(struct counting *counting, bool are_plausible)
{
    struct device_spans *spans = counting->spans;
    uint64_t prices_ns[DEVICE_SLOTS];
    if (!are_plausible)
        return false;
    price_waits(counting->tally, spans, prices_ns);
    for (struct device_span *span = spans->at; span < spans->at + spans->count; span++) {
        uint64_t ns = MIN(prices_ns[span->slot - FIRST_DEVICE], span->ns - span->ns / KEPT_ONE_IN);
        span->ns -= ns;
        counting->state->step.inside_ns += ns;
    }
    ADD(counting->tally->totals.waited_graphs, 1);
    return true;
}

/* After waits, CUDA runs one step without its graph, and records that anew in the next. */
const struct timing_method wait_method = { DEVICE_BACKENDS, 2, waits_begin, waits_end,
                                           take_waits_out };
