#include "tui/ui.h"

#include <string.h>

#include "tui/pictures.h"
#include "tui/texts.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/cores.h"
#include "view/threads.h"

enum { MESSAGE_SECONDS = 8 };

/* clang-format off */
const struct pane_class pane_classes[PANES] = {
    [PANE_OPS]         = { &ops_table, .detail = { PAGE_OP, "op" } },
    [PANE_LAYERS]      = { .table = &layers_table },
    [PANE_ROLES]       = { &roles_table, AREA_ROLES, .detail = { PAGE_ROLE, "role" } },
    [PANE_TYPES]       = { .table = &types_table },
    [PANE_SPLIT]       = { &split_table, .nothing = "No GPU has had ops of this phase." },
    [PANE_GPUS]        = { &gpus_table, .area = AREA_GPUS },
    [PANE_THREADS]     = { &threads_table, AREA_THREADS, "No threads.", .detail = { PAGE_THREAD, "tid" } },
    [PANE_SYSCALLS]    = { &syscalls_table, AREA_SYSCALLS, "No thread was seen blocked.",
                           .sort_key = "compute_pct", .detail = { PAGE_SYSCALL, "name" } },
    [PANE_REQUESTS]    = { &requests_table, AREA_REQUESTS, "No requests yet.",
                           .sort_key = "freshness", .detail = { PAGE_REQUEST, "id" } },
    [PANE_CLIENTS]     = { &clients_table, AREA_CLIENTS, .nothing = "No requests yet." },
    [PANE_SLOWEST]     = { &past_requests_table, .detail = { PAGE_REQUEST, "id" } },
    [PANE_TOKEN_TIME]  = { &token_time_table, AREA_TOKEN_TIME, .nothing = "No tokens have been generated yet." },
    [PANE_TOKENS]      = { &tokens_table, AREA_TOKENS, .picture = rates_draw },
    [PANE_SHARES]      = { &ops_table, AREA_SHARES, .picture = op_charts_draw_shares },
    [PANE_LAYER_STRIP] = { &layers_table, AREA_LAYERS, .picture = op_charts_draw_layers },
    [PANE_CORES]       = { &cores_table, AREA_CORES, "No threads.", .picture = meters_draw },
    [PANE_MEMORY_BARS] = { &memory_limits_table, AREA_MEMORY, .picture = memory_bars_draw },
    [PANE_GAPS]        = { &tokens_table, AREA_GAPS, .picture = request_draw_gaps },
    [PANE_ONE_OP]      = { &ops_table, .sort_key = "" },
    [PANE_ONE_ROLE]    = { &roles_table, .sort_key = "" },
    [PANE_ONE_THREAD]  = { &threads_table, .nothing = "This thread has ended.", .sort_key = "" },
    [PANE_ONE_REQUEST] = { &requests_table, .nothing = "This request ended too long ago." },
    [PANE_TENSORS]     = { .table = &tensors_table },
    [PANE_THREAD_SYSCALLS] = { &thread_syscalls_table, .nothing = "Not seen blocked." },
    [PANE_FUNCTIONS]   = { &functions_table,
                           .nothing = "No samples yet. They come while this view is open and the engine runs." },
    [PANE_MEMORY]      = { &memory_table, .nothing = "The memory was not accounted for." },
    [PANE_DEVICE]      = { &device_table, .nothing = "No readings." },
    [PANE_EVENTS]      = { &events_table, .nothing = "No events." },
    [PANE_ROUTERS]     = { &routers_table, .detail = { PAGE_EXPERTS, "layer" },
                           .nothing = "No experts seen. Only a mixture-of-experts model has them." },
    [PANE_EXPERTS]     = { &experts_table, .nothing = "No tokens were looked at in this layer.", .sort_key = "expert" },
    [PANE_ENGINES]     = { &targets_table, .nothing = "No inference process found.", .detail = { PAGE_MAIN, "pid" } },
    [PANE_WATCHED]     = { .table = &engines_table },
};
/* clang-format on */

const struct page pages[PAGES] = {
    [PAGE_MAIN] = { .panes = { PANE_OPS, PANE_THREADS, PANE_SYSCALLS, PANE_GPUS, PANE_REQUESTS,
                               PANE_CLIENTS, PANE_TOKEN_TIME, PANE_ROLES, PANE_SHARES,
                               PANE_LAYER_STRIP, PANE_CORES, PANE_MEMORY_BARS, PANE_GAPS,
                               PANE_TOKENS } },
    [PAGE_OP] = { .summary = PANE_ONE_OP, .panes = { PANE_TENSORS } },
    [PAGE_ROLE] = { .summary = PANE_ONE_ROLE, .panes = { PANE_TENSORS } },
    [PAGE_THREAD] = { .summary = PANE_ONE_THREAD, .panes = { PANE_THREAD_SYSCALLS } },
    [PAGE_SYSCALL] = { .panes = { PANE_THREAD_SYSCALLS } },
    [PAGE_REQUESTS] = { .panes = { PANE_REQUESTS, PANE_CLIENTS } },
    [PAGE_REQUEST] = { .summary = PANE_ONE_REQUEST },
    [PAGE_SLOWEST] = { .panes = { PANE_SLOWEST } },
    [PAGE_TOKEN_TIME] = { .panes = { PANE_TOKEN_TIME, PANE_SHARES } },
    [PAGE_FUNCTIONS] = { .panes = { PANE_FUNCTIONS, PANE_THREADS } },
    [PAGE_MEMORY] = { .panes = { PANE_MEMORY_BARS, PANE_MEMORY } },
    [PAGE_DEVICE] = { .panes = { PANE_DEVICE, PANE_GPUS, PANE_EVENTS } },
    [PAGE_ROUTERS] = { .panes = { PANE_ROUTERS } },
    [PAGE_EXPERTS] = { .panes = { PANE_EXPERTS } },
    [PAGE_ENGINES] = { .panes = { PANE_ENGINES } },
    [PAGE_FINDINGS] = { .title = "FINDINGS", .write = texts_write_findings },
    [PAGE_LOG] = { .title = "LOG", .write = texts_write_log },
    [PAGE_HELP] = { .title = "HELP", .write = texts_write_help },
};

void ui_init(struct ui *ui, const struct ui_settings *settings)
{
    *ui = (struct ui){ .settings = *settings, .grouping = PANE_OPS };
    LIST_ADD(ui->engines.feeds);
    TEXT_SET(ui->filter, settings->filter ? settings->filter : "");
    for (enum pane_id id = PANE_OPS; id < PANES; id++) {
        const struct pane_class *class = &pane_classes[id];
        const char *sort_key = class->table->sort_key;
        if (class->sort_key)
            sort_key = class->sort_key;
        else if (table_column(class->table, settings->sort) && table_has_phases(class->table) &&
                 !class->picture)
            sort_key = settings->sort;
        ui->panes[id].table.class = ui->panes[id].before.class = class->table;
        ui->panes[id].sort = table_column(class->table, sort_key);
    }
}

void ui_free(struct ui *ui)
{
    engine_list_free(&ui->engines);
    engine_list_free(&ui->present.engines);
    feed_free(&ui->frozen);
    log_free(&ui->log);
    feed_free(&ui->baseline.feed);
    for (enum pane_id id = PANE_OPS; id < PANES; id++) {
        table_free(&ui->panes[id].table);
        table_free(&ui->panes[id].before);
    }
    LIST_FREE(ui->hints);
    LIST_FREE(ui->requests.controls);
    LIST_FREE(ui->requests.moves);
}

/* A source that can seek does its own pausing. */
static bool is_frozen(const struct ui *ui)
{
    return ui->paused && !ui->settings.can.seek;
}

/* What was selected in one engine's panels means nothing in another's. */
static void show_other_engine(struct ui *ui)
{
    for (enum pane_id id = PANE_OPS; id < PANES; id++) {
        pane_rewind(&ui->panes[id]);
        ui->panes[id].most_rows = 0;
    }
    ui_request(ui, CONTROL_FOCUS, (int64_t)ui->engines.shown);
}

void ui_take(struct ui *ui, const struct lifetime *lifetime, const struct findings *findings)
{
    size_t before = ui->engines.shown;
    bool may_move = !is_frozen(ui) && (ui->page == PAGE_MAIN || ui->page == PAGE_LOG);
    engine_list_take(&ui->engines, lifetime, findings, may_move);
    if (ui->engines.shown != before)
        show_other_engine(ui);
}

void ui_forget(struct ui *ui)
{
    FOR_EACH (feed, ui->engines.feeds)
        feed_free(feed);
}

void ui_land(struct ui *ui)
{
    if (!engine_list_leave_empty(&ui->engines))
        return;
    show_other_engine(ui);
    if (pages[ui->page].summary)
        ui_open(ui, PAGE_MAIN);
}

void ui_take_present(struct ui *ui, const struct lifetime *lifetime,
                     const struct findings *findings)
{
    if (ui->present.engines.feeds.count)
        engine_list_take(&ui->present.engines, lifetime, findings, false);
    else
        ui_take(ui, lifetime, findings);
}

bool ui_shows_now(const struct ui *ui)
{
    return !ui->is_past && (ui->settings.follows || !ui->settings.can.seek);
}

bool ui_has_strip(const struct ui *ui)
{
    return ui->settings.can.seek || ui->wants_strip || ui->page == PAGE_SLOWEST;
}

void ui_choose(struct ui *ui, size_t place)
{
    ui->engines.shown = place;
    ui->engines.is_chosen = true;
    ui->paused &= !is_frozen(ui);
    show_other_engine(ui);
}

const struct feed *ui_live(const struct ui *ui)
{
    return &ui->engines.feeds.at[ui->engines.shown];
}

const struct feed *ui_feed(const struct ui *ui)
{
    return is_frozen(ui) ? &ui->frozen : ui_live(ui);
}

bool ui_can_inject(const struct ui *ui)
{
    const struct run *run = &ui_live(ui)->latest.run;
    return ui->settings.can.pick && !ui->ended && run->state == RUN_RUNNING &&
           run->pid == ui_feed(ui)->run.pid && text_ends_with(run->source_why, INJECT_OFFER);
}

bool ui_has_engines(const struct ui *ui)
{
    size_t count = 0;
    for (size_t engine_index = 0; engine_index < ui->engines.feeds.count; engine_index++)
        count += engine_list_has_row(&ui->engines, engine_index);
    return count > 1;
}

enum phase ui_phase(const struct ui *ui)
{
    return ui->pinned ? ui->phase : ui_feed(ui)->phase;
}

static const struct snapshot *delta_of(const struct feed *feed, bool totals)
{
    return totals ? &feed->total : &feed->interval;
}

static struct tokens_row tokens_of(const struct feed *feed, bool totals)
{
    return totals ? tokens_summarise(&feed->total) : feed_tokens(feed);
}

const struct snapshot *ui_delta(const struct ui *ui)
{
    return delta_of(ui_feed(ui), ui->totals);
}

struct tokens_row ui_tokens(const struct ui *ui)
{
    return tokens_of(ui_feed(ui), ui->totals);
}

const struct snapshot *ui_delta_before(const struct ui *ui)
{
    static struct snapshot nothing;
    if (ui->baseline.is_set)
        return delta_of(&ui->baseline.feed, ui->baseline.totals);
    snapshot_clear(&nothing);
    return &nothing;
}

struct tokens_row ui_tokens_before(const struct ui *ui)
{
    return ui->baseline.is_set ? tokens_of(&ui->baseline.feed, ui->baseline.totals)
                               : tokens_summarise(ui_delta_before(ui));
}

const struct finding_list *ui_findings(const struct ui *ui)
{
    return ui->totals ? &ui_feed(ui)->findings.ever : &ui_feed(ui)->findings.now;
}

static bool has_clients(const struct snapshot *total)
{
    FOR_EACH (request, total->requests)
        if (request->total_ns != UNKNOWN)
            return true;
    return total->clients.count;
}

enum area ui_area(const struct ui *ui, enum pane_id pane)
{
    if (pane == PANE_REQUESTS && has_clients(&ui_feed(ui)->total))
        return AREA_SERVED;
    return pane == ui->grouping ? AREA_OPS : pane_classes[pane].area;
}

/* The first screen's further panels come only once they have had something to show. */
static bool has_figures(const struct ui *ui, enum pane_id id)
{
    const struct snapshot *total = &ui_feed(ui)->total;
    bool has_decoded = ui_feed(ui)->decoding.delta.steps.count;
    const bool has_none[PANES] = {
        [PANE_REQUESTS] = !total->requests.count,
        [PANE_TOKEN_TIME] = !has_decoded,
        [PANE_ROLES] = !total->tensors.count || ui->grouping == PANE_ROLES,
        [PANE_SHARES] = !total->ops.count,
        [PANE_LAYER_STRIP] = total->layers.count <= 1,
        [PANE_GAPS] = !total->requests.count || !has_decoded,
    };
    return !has_none[id];
}

static bool has_place(const struct ui *ui, enum pane_id id)
{
    if (id == PANE_GPUS)
        return ui_delta(ui)->gpus.count;
    if (id == PANE_CLIENTS && !ui_feed(ui)->total.clients.count)
        return false;
    if (id == PANE_MEMORY_BARS)
        return ui_scope(ui, id, NULL).delta->pools.count;
    if (id == PANE_EVENTS)
        return ui_delta(ui)->events.count;
    if (ui->page == PAGE_MAIN && pane_classes[id].area)
        return (ui->zoomed || layout_width(ui_area(ui, id), ui->screen)) && has_figures(ui, id);
    return id != NO_PANE;
}

size_t ui_panes(const struct ui *ui, enum pane_id panes[PAGE_PANES])
{
    size_t count = 0;
    for (size_t i = 0; i < PAGE_PANES; i++) {
        enum pane_id id = pages[ui->page].panes[i];
        if (has_place(ui, id))
            panes[count++] = id == PANE_OPS ? ui->grouping : id;
    }
    return count;
}

enum pane_id ui_focused(const struct ui *ui)
{
    enum pane_id panes[PAGE_PANES] = { NO_PANE };
    for (size_t i = 0, count = ui_panes(ui, panes); i < count; i++)
        if (panes[i] == ui->focus)
            return ui->focus;
    return panes[0];
}

static void narrow_to_subject(struct scope *scope, const struct ui *ui)
{
    const struct subject *subject = &ui->subject;
    scope->filter = ui->page == PAGE_MAIN ? ui->filter : NULL;
    scope->op = ui->page == PAGE_OP ? subject->name : NULL;
    scope->role = ui->page == PAGE_ROLE ? subject->name : NULL;
    scope->device = scope->op || scope->role ? subject->device : NULL;
    scope->syscall = ui->page == PAGE_SYSCALL ? subject->name : NULL;
    scope->tid = ui->page == PAGE_THREAD ? subject->number : 0;
    scope->request = ui->page == PAGE_REQUEST ? subject->number : 0;
    scope->one_layer = ui->page == PAGE_EXPERTS;
    scope->layer = subject->number;
}

static struct scope scope_of(const struct ui *ui, const struct feed *feed, bool totals,
                             enum pane_id pane, uint64_t *age_ns)
{
    const struct table_class *class = pane_classes[pane].table;
    struct scope scope = { .delta = delta_of(feed, totals),
                           .one_phase = true,
                           .phase = ui_phase(ui),
                           .is_local_time = true };
    narrow_to_subject(&scope, ui);
    uint64_t at_ns = totals ? UNKNOWN : feed->run.elapsed_ns;

    const struct phase_feed *of = &feed->phases[scope.phase];
    const struct held *held = pane == PANE_TOKEN_TIME ? &feed->decoding
                              : class == &ops_table   ? &of->ops
                                                      : &of->tensors;
    /* The last interval may have caught the engine freeing its model. */
    bool is_last_account =
        (class == &memory_table || class == &memory_limits_table) && feed->run.state == RUN_EXITED;
    if (pane == PANE_SHARES)
        scope.filter = NULL;
    if (class == &targets_table) {
        scope.delta = &feed->latest;
        at_ns = UNKNOWN;
    } else if (class == &routers_table || class == &experts_table || class == &requests_table ||
               class == &clients_table || pane == PANE_GAPS || is_last_account) {
        /* One interval has too few tokens to tell experts apart, and few finished requests. */
        scope.delta = &feed->total;
    } else if ((table_has_phases(class) || pane == PANE_TOKEN_TIME) && !totals &&
               held->delta.steps.count) {
        scope.delta = &held->delta;
        at_ns = held->at_ns;
    }
    if (age_ns)
        *age_ns = feed_age_ns(feed, at_ns);
    return scope;
}

struct scope ui_scope(const struct ui *ui, enum pane_id pane, uint64_t *age_ns)
{
    return scope_of(ui, ui_feed(ui), ui->totals, pane, age_ns);
}

static void fill_table(const struct ui *ui, const struct feed *feed, bool totals, enum pane_id pane,
                       struct table *table)
{
    struct scope scope = scope_of(ui, feed, totals, pane, NULL);
    table_fill(table, &scope);
    if (table->class == &threads_table)
        threads_tell_apart(table, scope.delta, &feed->total);
    if (table->class == &syscalls_table)
        syscalls_tell_apart(table, scope.delta, &feed->total);
    if (pane == PANE_TOKENS)
        *(struct tokens_row *)table_row(table, 0) = tokens_of(feed, totals);
}

void ui_fill_table(const struct ui *ui, enum pane_id pane, struct table *table)
{
    if (pane != PANE_SLOWEST)
        fill_table(ui, ui_feed(ui), ui->totals, pane, table);
    else if (ui->strip.slowest)
        past_requests_fill(table, ui->strip.slowest);
}

/* Its name would take the room of the figures, and tell no row from another. */
static void hide_only_model(struct table *slowest)
{
    struct past_request_row *rows = slowest->rows.at;
    for (size_t i = 1; i < slowest->rows.count; i++)
        if (strcmp(rows[i].origin.model, rows[0].origin.model) != 0)
            return;
    for (size_t i = 0; i < slowest->rows.count; i++)
        rows[i].origin.model[0] = '\0';
}

static void fill_pane(struct ui *ui, enum pane_id id)
{
    struct pane *pane = &ui->panes[id];
    ui_fill_table(ui, id, &pane->table);
    if (id == PANE_SLOWEST)
        hide_only_model(&pane->table);
    /* The first rows are the worst off, so an old selection must not keep them out of view. */
    if (id == PANE_REQUESTS && ui->page == PAGE_MAIN && id != ui_focused(ui))
        pane_rewind(pane);
    pane_order(pane, id == PANE_THREADS && !(ui->zoomed && ui->page == PAGE_MAIN));
    /* A request has no earlier self to be compared with, and a client has only totals. */
    pane->before.rows.count = 0;
    if (ui->baseline.is_set && pane->table.class != &requests_table && id != PANE_SLOWEST &&
        id != PANE_CLIENTS)
        fill_table(ui, &ui->baseline.feed, ui->baseline.totals, id, &pane->before);
}

void ui_fill(struct ui *ui)
{
    enum pane_id panes[PAGE_PANES];
    for (size_t i = 0, count = ui_panes(ui, panes); i < count; i++)
        fill_pane(ui, panes[i]);
    if (pages[ui->page].summary)
        fill_pane(ui, pages[ui->page].summary);
    struct pane *watched = &ui->panes[PANE_WATCHED];
    if (!is_frozen(ui))
        watched->selected = engine_list_fill(&ui->engines, &watched->table);
    watched->most_rows = (int)watched->table.rows.count;
}

/* What costs the engine something is measured only while it is looked at. */
static void set_page_sampling(struct ui *ui, bool on)
{
    if ((ui->page == PAGE_FUNCTIONS || ui->page == PAGE_TOKEN_TIME) && !ui->settings.functions)
        ui_request(ui, CONTROL_FUNCTIONS, on);
    if (ui->page == PAGE_ENGINES)
        ui_request(ui, CONTROL_TARGETS, on);
}

void ui_open(struct ui *ui, enum page_id page)
{
    if (page == ui->page)
        return;
    set_page_sampling(ui, false);
    if (ui->page == PAGE_MAIN)
        ui->main_focus = ui->focus;
    ui->page = page;
    ui->back = PAGE_MAIN;
    ui->focus = page == PAGE_MAIN ? ui->main_focus : NO_PANE;
    ui->scroll = page == PAGE_LOG ? DOCUMENT_END : 0;
    ui->last_scroll = DOCUMENT_END; /* keys may come before it is drawn and measured */
    set_page_sampling(ui, true);
}

void ui_enter_past(struct ui *ui)
{
    if (ui->page == PAGE_ENGINES)
        ui_open(ui, PAGE_MAIN);
    set_page_sampling(ui, false);
    const struct abilities can = ui->settings.can;
    ui->present = (struct present){ ui->engines, can };
    ui->engines = (struct engine_list){ 0 };
    LIST_ADD(ui->engines.feeds);
    ui->settings.can = (struct abilities){ .seek = true, .log = can.log, .type = can.type };
    ui->is_past = true;
    feed_free(&ui->frozen);
}

void ui_leave_past(struct ui *ui)
{
    engine_list_free(&ui->engines);
    ui->engines = ui->present.engines;
    ui->settings.can = ui->present.can;
    ui->present = (struct present){ 0 };
    ui->is_past = ui->paused = false;
    show_other_engine(ui);
    set_page_sampling(ui, true);
}

struct move ui_visit(struct ui *ui, const struct past_request *request)
{
    ui->visited = *request;
    ui_open(ui, PAGE_REQUEST);
    ui->back = PAGE_MAIN;
    ui->subject = (struct subject){ .number = request->request.id };
    return (struct move){ .kind = MOVE_TO_POSITION,
                          .position_ns = request->origin.position_ns,
                          .has_engine = true,
                          .engine_index = request->origin.engine_index };
}

void ui_request(struct ui *ui, enum control_kind kind, int64_t value)
{
    /* What is looked at in the past is nothing to the engines that are measured. */
    if (!ui->is_past)
        *LIST_ADD(ui->requests.controls) = (struct control){ kind, value };
}

struct move *ui_move(struct ui *ui, enum move_kind kind, int64_t value)
{
    struct move *move = LIST_ADD(ui->requests.moves);
    *move = (struct move){ .kind = kind, .value = value, .position_ns = UNKNOWN };
    return move;
}

void ui_tell(struct ui *ui, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(ui->message, sizeof ui->message, format, arguments);
    va_end(arguments);
    ui->message_until_ns = clock_now() + MESSAGE_SECONDS * NS_PER_S;
}
