#include "trial/proposals.h"

#include <stdlib.h>
#include <string.h>

#include "findings/remedy.h"
#include "findings/rules.h"
#include "model/limit.h"
#include "model/rates.h"
#include "util/text.h"

#define LEAST_WORTH 0.02 /* of the time: less would not show above the noise */
#define USUAL_CACHE_RAM_BYTES 0x1p33

/* llama.cpp's defaults, and the builds from which it takes a flag or has a default. */
enum { USUAL_BATCH = 2048, USUAL_MICRO_BATCH = 512, USUAL_SLOTS = 4 };
enum { FIRST_BUILD_WITH_FA_VALUE = 6325, FIRST_BUILD_WITH_SLOTS = 6927 };
enum { MOST_HEADS = 128 }; /* without flash attention, each has a float for each pair of tokens */

static const enum setting tuned[] = {
    THREADS, BATCH_THREADS, PARALLEL,  CONTEXT,     SHARED_CACHE, BATCH,   MICRO_BATCH,
    FLASH,   REPACK,        CACHE_RAM, CHECKPOINTS, SWA_FULL,     CACHE_K, CACHE_V,
    FIT,     GPU_SHARE,     PLACEMENT, JOINT_STEPS, CACHE_PROMPT,
};

static void set(struct command *command, enum setting setting, double number)
{
    const struct flag *flag = flag_for(command->dialect, setting);
    char change[64] = "";
    if (flag)
        TEXT_FORMAT(change, "%.*s %.0f", (int)strcspn(flag->names, " "), flag->names, number);
    command_apply(command, change);
}

static double number_of(const struct command *command, enum setting setting, double otherwise)
{
    const char *value = command_value(command, setting);
    return value && strtod(value, NULL) > 0 ? strtod(value, NULL) : otherwise;
}

static double usual_slots(const struct trial *trial)
{
    return trial->command.dialect & SERVER &&
                   !(figure(trial->total.setup.build) < FIRST_BUILD_WITH_SLOTS)
               ? USUAL_SLOTS
               : 1;
}

static bool lacks_flash(const struct command *command)
{
    const char *value = command_value(command, FLASH);
    return value && (strcmp(value, "off") == 0 || strcmp(value, "0") == 0);
}

/* What it would take beyond the trial's own. */
static struct memory_change needs_of(const struct trial *trial, const struct command *command)
{
    const struct snapshot *total = &trial->total;
    double context = or_zero(total->setup.context), wanted = number_of(command, CONTEXT, context);
    double micro_batch = number_of(command, MICRO_BATCH, USUAL_MICRO_BATCH);
    double growth = micro_batch / number_of(&trial->command, MICRO_BATCH, USUAL_MICRO_BATCH) *
                    fmax(ratio(wanted, context), 1);
    struct memory_change needs = {
        .tokens = fmax(wanted - context, 0),
        .slots = fmax(number_of(command, PARALLEL, usual_slots(trial)) -
                          fmax(or_zero(total->setup.slots), 1),
                      0),
        .stops_sliding =
            command_value(command, SWA_FULL) && !command_value(&trial->command, SWA_FULL),
    };
    FOR_EACH (row, total->allocations) {
        if (row->part == MEMORY_COMPUTE)
            needs.bytes += or_zero(row->bytes) * fmax(growth - 1, 0);
        if (row->part == MEMORY_WEIGHTS && total->setup.no_repack == true &&
            !command_value(command, REPACK))
            needs.bytes += or_zero(row->bytes);
    }
    if (lacks_flash(command) && !lacks_flash(&trial->command))
        needs.bytes += MOST_HEADS * sizeof(float) * micro_batch * wanted;
    if (command_value(&trial->command, CACHE_RAM) && !command_value(command, CACHE_RAM))
        needs.bytes += USUAL_CACHE_RAM_BYTES;
    return needs;
}

static bool fits(const struct trial *trial, const struct command *command)
{
    const struct memory_change needs = needs_of(trial, command);
    return !(needs.tokens + needs.slots + needs.bytes + needs.stops_sliding > 0) ||
           memory_would_fit(&trial->total, needs);
}

bool proposal_fits_beside(const struct trial *running, const struct command *command)
{
    struct memory_change needs = needs_of(running, command);
    double own_bytes = 0;
    FOR_EACH (pool, running->total.pools)
        own_bytes = fmax(own_bytes, memory_bytes(&running->total, pool->device, MEMORY_PARTS));
    needs.bytes += own_bytes;
    /* A wider type of cache is among the findings' advice. */
    needs.cache_growth =
        command_value(command, CACHE_K) || command_value(command, CACHE_V) ? WIDENING : 0;
    return memory_would_fit(&running->total, needs);
}

/* What a request had as given. */
static double request_context(const struct trial *given)
{
    return given->context ? (double)given->context : figure(given->total.setup.context);
}

/* An image or a text to embed must fit into one batch, so a large one may be no choice. */
static bool needs_its_batch(const struct trial *trial, enum setting setting, double usual)
{
    bool has_other_input = trial->total.setup.has_pooling == true;
    FOR_EACH (word, trial->command.words)
        has_other_input |=
            strstr(*word, "mmproj") || strcmp(*word, "-mm") == 0 || strstr(*word, "-hf");
    return has_other_input && number_of(&trial->command, setting, 0) > usual;
}

/* Takes the setting out, unless memory might then not do. */
static void take_out(const struct trial *trial, struct command *command, enum setting setting)
{
    struct command without = { 0 };
    command_copy(&without, command);
    bool had_it = command_remove(&without, setting);
    double context = request_context(trial) * usual_slots(trial);
    /* The slots then share one cache, in which each must still find as much room. */
    if (had_it && setting == PARALLEL) {
        command_remove(&without, SHARED_CACHE);
        if (context > figure(trial->total.setup.context))
            set(&without, CONTEXT, context);
    }
    /* Unless the context is given, --fit makes room by cutting it. */
    if (had_it && setting == GPU_SHARE) {
        command_remove(&without, FIT);
        set(&without, CONTEXT, number_of(&without, CONTEXT, figure(trial->total.setup.context)));
    }
    if (had_it && (context > 0 || (setting != PARALLEL && setting != GPU_SHARE)) &&
        fits(trial, &without))
        command_copy(command, &without);
    command_free(&without);
}

static bool can_fit_a_gpu(const struct snapshot *total)
{
    return total->setup.can_fit == true && (total->gpus.count || total->machine.gpu_maker[0]);
}

static void take_out_all_but_threads(const struct trial *trial, struct command *command)
{
    static const enum setting plain[] = { PLACEMENT, JOINT_STEPS, CACHE_PROMPT,
                                          REPACK,    PARALLEL,    CACHE_RAM };
    for (size_t i = 0; i < COUNT_OF(plain); i++)
        take_out(trial, command, plain[i]);
    /* A quantised cache of values needs it. */
    if (!command_value(command, CACHE_V) || lacks_flash(command))
        take_out(trial, command, FLASH);
    if (!needs_its_batch(trial, BATCH, USUAL_BATCH))
        take_out(trial, command, BATCH);
    if (!needs_its_batch(trial, MICRO_BATCH, USUAL_MICRO_BATCH))
        take_out(trial, command, MICRO_BATCH);
    if (can_fit_a_gpu(&trial->total))
        take_out(trial, command, GPU_SHARE);
}

void propose_defaults(const struct trial *given, struct command *command)
{
    command_copy(command, &given->command);
    take_out_all_but_threads(given, command);
    command_remove(command, THREADS);
    command_remove(command, BATCH_THREADS);
}

/* Each edits a copy of the best command, and returns the share of the time that it acts on. */
typedef double proposal(const struct tuning_state *state, const struct snapshot *total,
                        struct command *command);

static double share_of(const struct snapshot *total, enum phase phase)
{
    return ratio(or_zero(snapshot_steps(total, phase)->ns), rate_busy_ns(total));
}

static double cpu_share(const struct snapshot *total)
{
    return 1 - rate_gpu_share(total, PHASES);
}

/* If no op has been timed, it may be anything. */
static double attention_share(const struct snapshot *total)
{
    double share = 0;
    for (enum phase phase = PHASE_DECODE; phase <= PHASE_PREFILL; phase++)
        if (share_of(total, phase) > 0)
            share += share_of(total, phase) *
                     fmin(ratio(rate_attention_ns(total, phase), rate_op_ns(total, phase)), 1);
    return share;
}

static double within_quota(const struct snapshot *total, uint64_t cpus)
{
    return cpus == UNKNOWN
               ? NAN
               : fmax(fmin((double)cpus, floor(figure(total->machine.quota_permille) / 1000)), 1);
}

static double follow_findings(const struct tuning_state *state, const struct snapshot *total,
                              struct command *command)
{
    struct remedy remedy = remedy_of_all(&state->best->findings, total);
    remedy.gap_batch = remedy.no_drafts = 0;
    /* A cache that the defaults share may have grown, and a request needs only what it had. */
    if (state->users && remedy.slots && request_context(state->given) > 0) {
        remedy.slots = MIN(remedy.slots, MAX(state->users, 1));
        remedy.context = remedy.slots * (uint64_t)request_context(state->given);
    }
    return remedy_apply(&remedy, command, (char[MESSAGE_SIZE]){ "" });
}

/* The defaults may have lost only by their threads, which take no notice of a container's limits.
 */
static double other_defaults(const struct tuning_state *state, const struct snapshot *total,
                             struct command *command)
{
    (void)total;
    take_out_all_but_threads(state->given, command);
    return state->best == state->given ? 0.9 : 0;
}

static double thread_for_each_core(const struct tuning_state *state, const struct snapshot *total,
                                   struct command *command)
{
    double threads = figure(total->run.compute_threads),
           cores = within_quota(total, total->machine.usable_cores);
    (void)state;
    command_remove(command, BATCH_THREADS);
    set(command, THREADS, cores);
    return cpu_share(total) * (1 - fmin(threads / cores, cores / threads));
}

/* Short ops spend their time at the barrier, and at the memory's limit more threads only spin. */
static double fewer_threads(const struct tuning_state *state, const struct snapshot *total,
                            struct command *command)
{
    double threads = figure(total->run.compute_threads);
    const struct limit limit = limit_of(total, PHASE_DECODE);
    bool is_small = figure(total->run.model_bytes) < SHARED_MODEL_BYTES;
    (void)state;
    if (!(threads > 1 && (is_small || (!limit.is_arithmetic && limit.reached_pct >= AT_LIMIT_PCT))))
        return 0;
    set(command, THREADS, floor(threads * (is_small ? 0.5 : 0.75)));
    set(command, BATCH_THREADS, number_of(command, BATCH_THREADS, threads));
    return cpu_share(total) * share_of(total, PHASE_DECODE) * (is_small ? 0.5 : 0.2);
}

static double prompts_on_all_cpus(const struct tuning_state *state, const struct snapshot *total,
                                  struct command *command)
{
    double threads = number_of(command, BATCH_THREADS, figure(total->run.compute_threads));
    double cpus = within_quota(total, total->machine.usable_cpus);
    (void)state;
    set(command, BATCH_THREADS, cpus);
    return cpu_share(total) * share_of(total, PHASE_PREFILL) * (1 - threads / cpus) / 2;
}

/* With a cache for each slot, a request's attention no longer passes over the others' tokens. */
static double slot_for_each_user(const struct tuning_state *state, const struct snapshot *total,
                                 struct command *command)
{
    double slots = figure(total->setup.slots), context = request_context(state->given);
    bool is_shared = !command_value(command, PARALLEL) || command_value(command, SHARED_CACHE);
    if (!(state->users > 1 && context > 0 && (slots < state->users || is_shared)))
        return 0;
    command_remove(command, SHARED_CACHE);
    set(command, PARALLEL, state->users);
    set(command, CONTEXT, state->users * context);
    return slots < state->users ? 1 - slots / state->users : attention_share(total);
}

static double other_attention(const struct tuning_state *state, const struct snapshot *total,
                              struct command *command)
{
    bool is_on = strcmp(total->setup.flash_attention, "on") == 0;
    (void)state;
    if (!total->setup.flash_attention[0] || (is_on && command_value(command, CACHE_V)))
        return 0;
    if (command->dialect == BENCH)
        set(command, FLASH, !is_on);
    else if (!(figure(total->setup.build) < FIRST_BUILD_WITH_FA_VALUE))
        command_apply(command, is_on ? "-fa off" : "-fa on");
    else if (!command_remove(command, FLASH))
        command_apply(command, "-fa");
    /* Without it, attention's products count as any others. */
    return is_on ? attention_share(total) : fmax(attention_share(total), 0.1);
}

static double larger_batch(const struct tuning_state *state, const struct snapshot *total,
                           struct command *command)
{
    double size = fmin(number_of(command, MICRO_BATCH, USUAL_MICRO_BATCH),
                       number_of(command, BATCH, USUAL_BATCH));
    double wanted = fmax(USUAL_MICRO_BATCH, 2 * size);
    double fullness =
        ratio(figure(total->tokens.prefill), figure(total->tokens.prefill_graphs) * size);
    (void)state;
    set(command, MICRO_BATCH, wanted);
    if (number_of(command, BATCH, USUAL_BATCH) < wanted)
        set(command, BATCH, wanted);
    return fullness > 0.5 ? share_of(total, PHASE_PREFILL) * (size < USUAL_MICRO_BATCH ? 0.5 : 0.2)
                          : 0;
}

static double other_repacking(const struct tuning_state *state, const struct snapshot *total,
                              struct command *command)
{
    bool is_repacked = false;
    FOR_EACH (tensor, total->tensors)
        is_repacked |= tensor->is_repacked == true;
    (void)state;
    if (total->setup.no_repack == true)
        return command_remove(command, REPACK) * cpu_share(total) / 2;
    command_apply(command, command->dialect == BENCH ? "--repack 0" : "--no-repack");
    /* It nearly always wins, so this is for when nothing else is left to try. */
    return is_repacked && total->setup.can_fit == true ? LEAST_WORTH : 0;
}

/* A chat that has lost its slot is then not read again. */
static double prompt_cache(const struct tuning_state *state, const struct snapshot *total,
                           struct command *command)
{
    bool was_off = command_remove(command, CACHE_PROMPT);
    if (figure(total->tokens.reprocessed) > 0 || figure(total->setup.slots) < state->users)
        was_off |= command_remove(command, CACHE_RAM);
    return was_off * share_of(total, PHASE_PREFILL);
}

static double more_on_gpu(const struct tuning_state *state, const struct snapshot *total,
                          struct command *command)
{
    if (can_fit_a_gpu(total))
        take_out(state->best, command, GPU_SHARE);
    return cpu_share(total);
}

bool propose_next(struct tuning_state *state, struct command *command)
{
    static proposal *const proposals[] = {
        follow_findings,     other_defaults,     thread_for_each_core, fewer_threads,
        prompts_on_all_cpus, slot_for_each_user, other_attention,      larger_batch,
        other_repacking,     prompt_cache,       more_on_gpu,
    };
    struct command next = { 0 };
    double most = 0;
    uint32_t chosen = 0;
    for (size_t i = 0; i < COUNT_OF(proposals); i++) {
        command_copy(&next, &state->best->command);
        double worth = state->made & 1u << i ? 0 : proposals[i](state, &state->best->total, &next);
        if (!(worth >= LEAST_WORTH && worth > most) ||
            command_is_same(&next, &state->best->command) || !fits(state->best, &next))
            continue;
        most = worth;
        chosen = 1u << i;
        command_copy(command, &next);
    }
    command_free(&next);
    state->made |= chosen;
    return chosen;
}

struct cell proposal_words(const struct command *command)
{
    struct command rest = { 0 };
    word_list own = { 0 };
    struct cell words;
    command_copy(&rest, command);
    for (size_t i = 0; i < COUNT_OF(tuned); i++)
        command_remove(&rest, tuned[i]);
    for (size_t i = 0, kept = 0; i < command->words.count; i++) {
        if (kept < rest.words.count && strcmp(command->words.at[i], rest.words.at[kept]) == 0)
            kept++;
        else
            words_add(&own, command->words.at[i]);
    }
    char *line = words_quote(&own);
    TEXT_SET(words.text, line);
    free(line);
    words_free(&own);
    command_free(&rest);
    return words;
}
