#include "measure/setup.h"

#include "measure/requests/footprint.h"
#include "util/text.h"

enum { FIRST_BUILD_WITH_CACHE_RAM = 6721, USUAL_CACHE_RAM_MIB = 8192, USUAL_CHECKPOINTS = 32 };

static void overrule_type(char *name, const struct vocabulary *vocabulary, uint32_t type)
{
    if (vocabulary && type - 1 < vocabulary->types.count)
        text_clean(name, sizeof((struct setup *)0)->kv_type, vocabulary->types.at[type - 1],
                   SIZE_MAX);
}

static void overrule(uint64_t *setting, uint64_t seen)
{
    if (seen)
        *setting = seen;
}

void setup_take_survey(const struct survey *survey, const struct settings *settings,
                       const struct vocabulary *vocabulary, struct setup *setup)
{
    const struct cache *largest = footprint_largest_cache(survey);
    overrule_type(setup->weight_type, vocabulary, survey->weight_type);
    overrule_type(setup->kv_type, vocabulary, survey->key_type);
    overrule_type(setup->v_type, vocabulary, survey->value_type);
    if (survey->attention)
        TEXT_SET(setup->flash_attention,
                 survey->attention == settings->flash_attention ? "on" : "off");
    overrule(&setup->context, (uint64_t)largest->cells * largest->streams);
    overrule(&setup->slots, largest->streams > 1 ? largest->streams : 0);
    overrule(&setup->context, survey->members[MEMBER_CONTEXT_SIZE]);
    overrule(&setup->slots, survey->members[MEMBER_SLOTS]);
    overrule(&setup->batch, survey->members[MEMBER_BATCH]);
    overrule(&setup->micro_batch, survey->members[MEMBER_MICRO_BATCH]);
    if (survey->weight_bytes) {
        setup->sliding_cells = footprint_sliding_cells(survey);
        setup->state_bytes = survey->state_bytes;
    }
}

void setup_report(const struct engine_settings *asked, struct snapshot *snapshot)
{
    struct setup *setup = &snapshot->setup;
    snapshot->invocation = asked->invocation;
    setup->build = asked->build;
    setup->can_fit = asked->can_fit;
    setup->splits_rows = asked->splits_rows;
    setup->no_repack = asked->no_repack;
    TEXT_SET(setup->architecture, asked->model.architecture);
    setup->has_pooling = asked->model.has_pooling;
    setup->trained_context = asked->model.trained_context;
    if (asked->is_server && !(figure(asked->build) < FIRST_BUILD_WITH_CACHE_RAM)) {
        if (!asked->lifts_cache_ram)
            setup->cache_ram_bytes =
                (asked->cache_ram_mib == UNKNOWN ? USUAL_CACHE_RAM_MIB : asked->cache_ram_mib)
                << 20;
        setup->checkpoints = asked->checkpoints == UNKNOWN ? USUAL_CHECKPOINTS : asked->checkpoints;
    }
    if (!asked->is_tentative) {
        setup->batch = asked->batch;
        setup->micro_batch = asked->micro_batch;
        setup->slots = asked->slots;
        setup->context = asked->context;
        TEXT_SET(setup->v_type, asked->cache_v);
        TEXT_SET(setup->kv_type, asked->cache_k);
        TEXT_SET(setup->flash_attention, asked->flash_attention);
    }
}
