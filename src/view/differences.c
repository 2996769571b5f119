#include "view/differences.h"

#include <string.h>

#include "util/text.h"
#include "view/format.h"

struct setting_row {
    const char *setting;
    char old[MESSAGE_SIZE], new[MESSAGE_SIZE];
};

/* clang-format off */
static const struct column setting_columns[] = {
    COLUMN(setting_row, setting, "SETTING", UNIT_TEXT, 0, 0, 0, "what differs"),
    COLUMN(setting_row, old, "OLD", UNIT_TEXT, 0, 0, 0, "its value in the old run"),
    COLUMN(setting_row, new, "NEW", UNIT_TEXT, 0, 0, 0, "its value in the new run"),
    { 0 },
};

static const struct column warning_columns[] = {
    DATA_COLUMN(warning_row, id, UNIT_TEXT, "the kind of warning"),
    COLUMN(warning_row, text, "WARNING", UNIT_TEXT, 0, 0, 0, "why the comparison may mislead"),
    { 0 },
};

const struct table_class differences_table = {
    .key = "settings", .panel = "setting", .name_key = "setting", .heading = "Settings that differ",
    .row_size = sizeof(struct setting_row), .columns = setting_columns,
};

const struct table_class warnings_table = {
    .key = "warnings", .panel = "warning", .name_key = "id", .heading = "Warnings",
    .row_size = sizeof(struct warning_row), .columns = warning_columns,
};
/* clang-format on */

/* OF_OPTION is known only if the command line has it. */
enum subject { OF_ENGINE, OF_OPTION, OF_MODEL, OF_MACHINE, OF_MEASURING, SUBJECTS };

static const struct {
    const char *id, *opening;
} warnings_of[SUBJECTS] = {
    [OF_MODEL] = { "models-differ", "the models differ" },
    [OF_MACHINE] = { "machines-differ", "the machines differ" },
    [OF_MEASURING] = { "sources-differ", "the runs were measured in different ways" },
};

#define SETTING(name, subject, unit, member)                                                       \
    {                                                                                              \
        name, subject, unit, offsetof(struct run_summary, member)                                  \
    }

static const struct setting {
    const char *name;
    enum subject subject;
    enum unit unit; /* text is a char array, and any other a figure */
    size_t offset;
} all_settings[] = {
    SETTING("model", OF_MODEL, UNIT_TEXT, run.model_file),
    SETTING("model_size", OF_MODEL, UNIT_BYTES, run.model_bytes),
    SETTING("weight_type", OF_MODEL, UNIT_TEXT, setup.weight_type),
    SETTING("program", OF_ENGINE, UNIT_TEXT, run.name),
    SETTING("build", OF_ENGINE, UNIT_ID, setup.build),
    SETTING("ggml", OF_ENGINE, UNIT_TEXT, run.version),
    SETTING("simd", OF_ENGINE, UNIT_TEXT, run.simd),
    SETTING("debug_build", OF_ENGINE, UNIT_FLAG, run.is_unoptimised),
    SETTING("threads", OF_ENGINE, UNIT_ID, run.compute_threads),
    SETTING("batch", OF_OPTION, UNIT_ID, setup.batch),
    SETTING("micro_batch", OF_OPTION, UNIT_ID, setup.micro_batch),
    SETTING("slots", OF_OPTION, UNIT_ID, setup.slots),
    SETTING("context", OF_ENGINE, UNIT_ID, setup.context),
    SETTING("kv_type", OF_ENGINE, UNIT_TEXT, setup.kv_type),
    SETTING("v_type", OF_ENGINE, UNIT_TEXT, setup.v_type),
    SETTING("flash_attention", OF_ENGINE, UNIT_TEXT, setup.flash_attention),
    SETTING("weights_memory", OF_ENGINE, UNIT_BYTES, memory_bytes[MEMORY_WEIGHTS]),
    SETTING("kv_cache_memory", OF_ENGINE, UNIT_BYTES, memory_bytes[MEMORY_KV_CACHE]),
    SETTING("no_repack", OF_OPTION, UNIT_FLAG, setup.no_repack),
    SETTING("drafting", OF_ENGINE, UNIT_FLAG, has_drafts),
    SETTING("uses_gpu", OF_ENGINE, UNIT_FLAG, uses_gpu),
    SETTING("cpu", OF_MACHINE, UNIT_TEXT, machine.cpu),
    SETTING("cpu_simd", OF_MACHINE, UNIT_TEXT, machine.simd),
    SETTING("usable_cpus", OF_MACHINE, UNIT_ID, machine.usable_cpus),
    SETTING("memory", OF_MACHINE, UNIT_BYTES, machine.memory_bytes),
    SETTING("gpus", OF_MACHINE, UNIT_TEXT, gpus),
    SETTING("source", OF_MEASURING, UNIT_TEXT, run.source),
};

/* Empty if unknown. Sizes have three digits, as a machine's memory varies a little by boot. */
static struct cell value_of(const struct setting *setting, const struct run_summary *run)
{
    const void *member = (const char *)run + setting->offset;
    struct cell cell = { "" };
    if (setting->unit == UNIT_TEXT)
        TEXT_SET(cell.text, member);
    else if (*(const uint64_t *)member != UNKNOWN)
        cell = format_short(figure(*(const uint64_t *)member), setting->unit);
    return cell;
}

/* What only one run knows is no difference, unless it is an option that the other left out. */
void differences_fill(struct table *settings, struct table *warnings,
                      const struct run_summary *const runs[2])
{
    bool has_warned[SUBJECTS] = { false };
    for (size_t i = 0; i < COUNT_OF(all_settings); i++) {
        const struct setting *setting = &all_settings[i];
        const struct cell old = value_of(setting, runs[0]), new = value_of(setting, runs[1]);
        if (strcmp(old.text, new.text) == 0 ||
            (setting->subject != OF_OPTION && !(old.text[0] && new.text[0])))
            continue;
        struct setting_row *row = table_add(settings);
        row->setting = setting->name;
        TEXT_SET(row->old, old.text);
        TEXT_SET(row->new, new.text);
        if (!warnings_of[setting->subject].id || has_warned[setting->subject])
            continue;
        struct warning_row *warning = table_add(warnings);
        warning->id = warnings_of[setting->subject].id;
        TEXT_FORMAT(warning->text, "%s: %s was %s, and is %s",
                    warnings_of[setting->subject].opening, setting->name, old.text, new.text);
        has_warned[setting->subject] = true;
    }
}
