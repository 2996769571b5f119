#include "measure/setup.h"

#include <string.h>

#include "util/text.h"

static void take_survey(const struct survey *survey, const struct settings *settings,
                        const struct vocabulary *vocabulary, struct setup *setup)
{
    if (survey->attention)
        TEXT_SET(setup->flash_attention,
                 survey->attention == settings->flash_attention ? "on" : "off");
    if (!survey->cache_cells)
        return;
    setup->context = survey->cache_cells;
    if (survey->cache_streams > 1)
        setup->slots = survey->cache_streams;
    if (survey->cache_type < vocabulary->types.count)
        TEXT_SET(setup->kv_type, vocabulary->types.at[survey->cache_type]);
}

/* A file mixes types, and goes by the name of the one that most of its bytes have. */
static void take_weight_type(struct snapshot *snapshot)
{
    double most = 0;
    FOR_EACH (tensor, snapshot->tensors) {
        double bytes = 0;
        if (tensor->weight_bytes == UNKNOWN ||
            !strcmp(tensor->weight_type, snapshot->setup.weight_type))
            continue;
        FOR_EACH (other, snapshot->tensors)
            if (other->weight_bytes != UNKNOWN && other->phase != PHASE_DRAFT &&
                strcmp(other->role, "output") != 0 &&
                !strcmp(other->weight_type, tensor->weight_type))
                bytes += (double)other->weight_bytes;
        if (bytes > most) {
            most = bytes;
            TEXT_SET(snapshot->setup.weight_type, tensor->weight_type);
        }
    }
}

void setup_report(const struct engine_settings *asked, const struct tally *tally,
                  const bool is_draft[MODELS], const struct vocabulary *vocabulary,
                  struct snapshot *snapshot)
{
    struct setup *setup = &snapshot->setup;
    setup->build = asked->build;
    if (!asked->is_tentative) {
        *setup = (struct setup){
            asked->build, asked->batch, asked->micro_batch, asked->slots, asked->context, "", "", ""
        };
        TEXT_SET(setup->kv_type, asked->cache_k);
        TEXT_SET(setup->flash_attention, asked->flash_attention);
    }
    struct model latest = { 0 };
    for (int i = 0; tally && i < MODELS; i++)
        if (!is_draft[i] && tally->models[i].last_ns > latest.last_ns)
            latest = tally->models[i];
    if (tally && vocabulary)
        take_survey(&latest.survey, &tally->settings, vocabulary, setup);
    take_weight_type(snapshot);
}
