#include "findings/remedy.h"

#include <inttypes.h>
#include <string.h>

#include "findings/rules.h"
#include "util/text.h"

static int needs_of(const struct remedy *remedy, double context)
{
    return (remedy->slots || (double)remedy->context > context) + !!remedy->more_bytes +
           !!remedy->cache_bits + !!remedy->swa_full;
}

static bool would_fit(const struct remedy *remedy, const struct snapshot *snapshot)
{
    double context = figure(snapshot->setup.context),
           growth = remedy->context ? (double)remedy->context / context : 1;
    /* The account cannot tell what a whole window takes in another cache than this. */
    if (remedy->swa_full && (growth != 1 || remedy->cache_bits))
        return false;
    return memory_would_fit(
        snapshot,
        (struct memory_change){
            .tokens = remedy->context ? (double)remedy->context - context : 0,
            .slots = fmax((double)remedy->slots - fmax(or_zero(snapshot->setup.slots), 1), 0),
            .bytes = (double)remedy->more_bytes,
            .cache_growth = remedy->cache_bits ? WIDENING * growth : 0,
            .stops_sliding = remedy->swa_full });
}

static uint64_t least(uint64_t one, uint64_t other)
{
    return one && other ? MIN(one, other) : MAX(one, other);
}

/* Each was worked out for the engine as it is, with `slots` slots. */
static uint64_t joint_context(const struct remedy *one, const struct remedy *other, double slots)
{
    double each = fmax((double)one->context / (one->slots ? (double)one->slots : slots),
                       (double)other->context / (other->slots ? (double)other->slots : slots));
    return remedy_count(round(each * fmax((double)MAX(one->slots, other->slots), slots)));
}

static struct remedy join(struct remedy all, const struct remedy *one, double slots)
{
    all.context = joint_context(&all, one, slots);
    all.threads = least(all.threads, one->threads);
    all.more_bytes += one->more_bytes;
    all.clients = MAX(all.clients, one->clients);
    /* Each of the others is only ever named by one finding, or alike by all. */
    uint64_t sums[REMEDY_FIGURES] = { 0 }, figures[REMEDY_FIGURES] = { 0 };
    memcpy(sums, &all, sizeof all);
    memcpy(figures, one, sizeof *one);
    for (size_t i = 0; i < REMEDY_FIGURES; i++)
        sums[i] = sums[i] ? sums[i] : figures[i];
    memcpy(&all, sums, sizeof all);
    return all;
}

struct remedy remedy_of_all(const struct finding_list *findings, const struct snapshot *snapshot)
{
    struct remedy all = { 0 };
    double context = or_zero(snapshot->setup.context);
    bool are_threads_due = false;
    FOR_EACH (finding, *findings) {
        struct remedy one = finding->remedy;
        /* A trouble that has passed does not overrule one that is there. */
        one.threads = are_threads_due && !finding->is_up ? 0 : one.threads;
        are_threads_due |= finding->is_up && one.threads;
        const struct remedy both = join(all, &one, fmax(or_zero(snapshot->setup.slots), 1));
        /* Its rule has seen to it that each fits alone. */
        if (!needs_of(&all, context) || !needs_of(&one, context) || would_fit(&both, snapshot))
            all = both;
    }
    return all;
}

struct edit {
    struct command *command;
    char *change;
};

/* In the dialect's first spelling of it, if it has one. */
static void name_flag(char text[64], enum dialect dialect, enum setting setting, const char *value)
{
    const struct flag *flag = flag_for(dialect, setting);
    text[0] = '\0';
    if (flag)
        text_format(text, 64, "%.*s%s%s", (int)strcspn(flag->names, " "), flag->names,
                    *value ? " " : "", value);
    /* llama-cpp-python takes only _. */
    for (char *at = text + strspn(text, "-"); dialect == PYTHON && (at = strchr(at, '-'));)
        *at = '_';
}

static void add_to_change(const struct edit *edit, enum setting setting, const char *value,
                          char text[64])
{
    name_flag(text, edit->command->dialect, setting, value);
    text_format(edit->change, MESSAGE_SIZE, "%s%s%s", edit->change,
                edit->change[0] && text[0] ? " " : "", text);
}

static void set(const struct edit *edit, enum setting setting, const char *value)
{
    char text[64];
    add_to_change(edit, setting, value, text);
    command_apply(edit->command, text);
}

static void set_number(const struct edit *edit, enum setting setting, bool is_due, uint64_t number)
{
    char value[24];
    TEXT_FORMAT(value, "%" PRIu64, number);
    if (is_due)
        set(edit, setting, value);
}

static bool has_no_device(const struct command *command)
{
    const char *devices = command_value(command, DEVICES);
    return devices && strcmp(devices, "none") == 0;
}

static void set_cores(const struct edit *edit, const struct remedy *remedy)
{
    char text[64], value[24];
    set_number(edit, THREADS, remedy->threads, remedy->threads);
    TEXT_FORMAT(value, "%" PRIu64, remedy->threads);
    /* Unless it is told, llama-cpp-python reads prompts on every core. */
    if (remedy->threads && edit->command->dialect == PYTHON)
        set(edit, BATCH_THREADS, value);
    else if (remedy->threads && command_remove(edit->command, BATCH_THREADS))
        add_to_change(edit, BATCH_THREADS, value, text);
    /* Many builds of llama-server take -C and ignore it. */
    if (remedy->cores) {
        TEXT_FORMAT(value, "%" PRIx64, remedy->cores);
        command_run_by(edit->command, "taskset", value);
    }
}

bool remedy_apply(const struct remedy *remedy, struct command *command, char change[MESSAGE_SIZE])
{
    const struct edit edit = { command, change };
    struct command before = { 0 };
    char text[64];
    change[0] = '\0';
    if (!(command->dialect & (LLAMA | BENCH | PYTHON)) || command_value(command, CONFIG_FILE))
        return false;
    command_copy(&before, command);
    set_cores(&edit, remedy);
    set_number(&edit, PARALLEL, remedy->slots, remedy->slots);
    /* With no more slots, the context that was meant for them is of no use. */
    set_number(&edit, CONTEXT,
               remedy->context && (!remedy->slots || flag_for(command->dialect, PARALLEL)),
               remedy->context);
    if (remedy->shared_cache)
        set(&edit, SHARED_CACHE, "");
    uint64_t batch = least(remedy->batch, remedy->gap_batch);
    set_number(&edit, BATCH, batch, batch);
    set_number(&edit, MICRO_BATCH, remedy->micro_batch, least(remedy->micro_batch, batch));
    set_number(&edit, CACHE_RAM, remedy->limits_cache_ram, remedy->cache_ram_mib);
    set_number(&edit, CHECKPOINTS, remedy->limits_checkpoints, remedy->checkpoints);
    if (remedy->cache_bits) {
        static const char *const types[2][2] = { { "f16", "q8_0" }, { "1", "8" } };
        const char *type = types[command->dialect == PYTHON][remedy->cache_bits == 8];
        set(&edit, CACHE_K, type);
        set(&edit, CACHE_V, type);
    }
    if (remedy->swa_full)
        set(&edit, SWA_FULL, "");
    if (remedy->repack)
        command_remove(command, REPACK);
    if (remedy->repack && remedy->has_repack_flag)
        add_to_change(&edit, REPACK, command->dialect == BENCH ? "1" : "", text);
    if (remedy->fit && flag_for(command->dialect, FIT)) {
        command_remove(command, GPU_SHARE);
        if (has_no_device(command))
            command_remove(command, DEVICES);
        set(&edit, FIT, "on");
    }
    if (remedy->no_drafts)
        command_remove(command, DRAFTS);
    bool has_changed = !command_is_same(&before, command);
    command_free(&before);
    return has_changed;
}

bool remedy_is_all_flags(const struct remedy *remedy, const struct command *command)
{
    return !remedy->cores && !(remedy->repack && !remedy->has_repack_flag) &&
           !(remedy->fit && (command_value(command, GPU_SHARE) || has_no_device(command)));
}
