/* Where a mixture-of-experts model sends its tokens. */
#include "view/tables.h"

enum { SPREAD_CELLS = 64 };

struct expert_row {
    double layer, expert, chosen, chosen_pct;
    bool estimated;
};

struct router_row {
    double layer, experts, routed, used, top_expert, top_pct;
    char spread[SPREAD_CELLS + 1];
    bool estimated;
};

/* clang-format off */
static const struct column expert_columns[] = {
    COLUMN(expert_row, layer,      "LAYER",  UNIT_ID,      6, 1, 0, "the model's layer"),
    COLUMN(expert_row, expert,     "EXPERT", UNIT_ID,      7, 0, 0, "its number in the layer"),
    COLUMN(expert_row, chosen,     "CHOSEN", UNIT_COUNT,   7, 2, 0,
           "times, among the tokens that were looked at"),
    COLUMN(expert_row, chosen_pct, "SHARE",  UNIT_PERCENT, 6, 0, COLUMN_BAR | COLUMN_SCALED,
           "of those tokens; each goes to several experts"),
    ESTIMATED_COLUMN(expert_row), { 0 },
};

static const struct column router_columns[] = {
    COLUMN(router_row, layer,      "LAYER",   UNIT_ID,      6, 0, 0, "the model's layer"),
    COLUMN(router_row, routed,     "TOKENS",  UNIT_COUNT,   7, 3, 0, "that were looked at"),
    COLUMN(router_row, experts,    "EXPERTS", UNIT_COUNT,   7, 4, 0, "that the layer has"),
    COLUMN(router_row, used,       "USED",    UNIT_COUNT,   5, 2, 0, "experts chosen at all"),
    COLUMN(router_row, top_expert, "TOP",     UNIT_ID,      4, 0, 0, "the one chosen most"),
    COLUMN(router_row, top_pct,    "SHARE",   UNIT_PERCENT, 6, 0, COLUMN_SCALED,
           "of the tokens that went to it"),
    COLUMN(router_row, spread,     "SPREAD",  UNIT_TEXT,    8, 1, COLUMN_SHOWN | COLUMN_LEVELS,
           "how often each was chosen, from the first to the last"),
    ESTIMATED_COLUMN(router_row), { 0 },
};
/* clang-format on */

static bool is_sampled(const struct snapshot *delta)
{
    FOR_EACH (steps, delta->steps)
        if (steps->detailed < steps->steps)
            return true;
    return false;
}

struct expert_range {
    const struct expert *at;
    size_t count;
};

/* Both lists are in the order of their layers, so one pass over each is enough. */
static struct expert_range experts_of(const struct snapshot *delta, uint64_t layer, size_t *next)
{
    while (*next < delta->experts.count && delta->experts.at[*next].layer < layer)
        ++*next;
    size_t first = *next;
    while (*next < delta->experts.count && delta->experts.at[*next].layer == layer)
        ++*next;
    return (struct expert_range){ *next > first ? &delta->experts.at[first] : NULL, *next - first };
}

static bool has_router(const struct scope *scope, const struct router *router)
{
    return figure(router->routed) > 0 && (!scope->one_layer || router->layer == scope->layer);
}

static void fill_experts(struct table *table, const struct scope *scope)
{
    size_t next = 0;
    bool estimated = is_sampled(scope->delta);
    FOR_EACH (router, scope->delta->routers) {
        struct expert_range experts = experts_of(scope->delta, router->layer, &next);
        FOR_EACH (expert, experts) {
            if (!has_router(scope, router) || !expert->chosen)
                continue;
            *(struct expert_row *)table_add(table) = (struct expert_row){
                .layer = figure(expert->layer),
                .expert = figure(expert->expert),
                .chosen = figure(expert->chosen),
                .chosen_pct = 100 * ratio(figure(expert->chosen), figure(router->routed)),
                .estimated = estimated,
            };
        }
    }
}

/* Neighbours share a cell when there are more experts than cells. */
static void draw_spread(char *spread, const struct router *router, struct expert_range experts)
{
    if (!(figure(router->experts) > 0))
        return;
    uint64_t per_cell = (router->experts - 1) / SPREAD_CELLS + 1;
    double chosen[SPREAD_CELLS] = { 0 }, most = 1;
    FOR_EACH (expert, experts) {
        if (expert->expert < router->experts && expert->chosen != UNKNOWN) {
            double sum = chosen[expert->expert / per_cell] += (double)expert->chosen;
            most = MAX(most, sum);
        }
    }
    for (uint64_t cell = 0; cell <= (router->experts - 1) / per_cell; cell++)
        spread[cell] = (char)('0' + (int)ceil(7 * chosen[cell] / most));
}

static void fill_routers(struct table *table, const struct scope *scope)
{
    size_t next = 0;
    FOR_EACH (router, scope->delta->routers) {
        struct expert_range experts = experts_of(scope->delta, router->layer, &next);
        if (!has_router(scope, router))
            continue;
        struct router_row *row = table_add(table);
        row->layer = figure(router->layer);
        row->experts = figure(router->experts);
        row->routed = figure(router->routed);
        row->estimated = is_sampled(scope->delta);
        row->used = 0;
        double most = 0;
        FOR_EACH (expert, experts) {
            row->used += figure(expert->chosen) > 0;
            if (figure(expert->chosen) > most) {
                most = figure(expert->chosen);
                row->top_expert = figure(expert->expert);
                row->top_pct = 100 * most / row->routed;
            }
        }
        draw_spread(row->spread, router, experts);
    }
}

const struct table_class experts_table = {
    .key = "experts",
    .panel = "expert",
    .name_key = "expert",
    .sort_key = "layer",
    .row_size = sizeof(struct expert_row),
    .columns = expert_columns,
    .heading = "Experts",
    .fill = fill_experts,
};

const struct table_class routers_table = {
    .key = "routers",
    .panel = "router",
    .name_key = "layer",
    .sort_key = "layer",
    .row_size = sizeof(struct router_row),
    .columns = router_columns,
    .heading = "Experts by layer",
    .fill = fill_routers,
};
