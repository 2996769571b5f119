#include "tui/ui.h"

#include "tui/texts.h"
#include "util/clock.h"
#include "util/text.h"

enum { MESSAGE_SECONDS = 8 };

static const struct table_class *const pane_tables[PANES] = {
    [PANE_OPS] = &ops_table,
    [PANE_LAYERS] = &layers_table,
    [PANE_ROLES] = &roles_table,
    [PANE_SPLIT] = &split_table,
    [PANE_THREADS] = &threads_table,
    [PANE_SYSCALLS] = &syscalls_table,
    [PANE_REQUESTS] = &requests_table,
    [PANE_GPUS] = &gpus_table,
    [PANE_ONE_OP] = &ops_table,
    [PANE_ONE_ROLE] = &roles_table,
    [PANE_ONE_THREAD] = &threads_table,
    [PANE_ONE_REQUEST] = &requests_table,
    [PANE_TENSORS] = &tensors_table,
    [PANE_THREAD_SYSCALLS] = &thread_syscalls_table,
    [PANE_FUNCTIONS] = &functions_table,
    [PANE_DEVICE] = &device_table,
    [PANE_EVENTS] = &events_table,
    [PANE_ROUTERS] = &routers_table,
    [PANE_EXPERTS] = &experts_table,
    [PANE_ENGINES] = &targets_table,
    [PANE_WATCHED] = &engines_table,
};

const struct page pages[PAGES] = {
    [PAGE_MAIN] = { .panes = { PANE_OPS, PANE_THREADS, PANE_SYSCALLS, PANE_GPUS, PANE_REQUESTS } },
    [PAGE_OP] = { .summary = PANE_ONE_OP, .panes = { PANE_TENSORS } },
    [PAGE_ROLE] = { .summary = PANE_ONE_ROLE, .panes = { PANE_TENSORS } },
    [PAGE_THREAD] = { .summary = PANE_ONE_THREAD, .panes = { PANE_THREAD_SYSCALLS } },
    [PAGE_SYSCALL] = { .panes = { PANE_THREAD_SYSCALLS } },
    [PAGE_REQUESTS] = { .panes = { PANE_REQUESTS } },
    [PAGE_REQUEST] = { .summary = PANE_ONE_REQUEST },
    [PAGE_FUNCTIONS] = { .panes = { PANE_FUNCTIONS, PANE_THREADS } },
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
    engine_list_init(&ui->engines);
    TEXT_SET(ui->filter, settings->filter ? settings->filter : "");
    for (enum pane_id id = PANE_OPS; id < PANES; id++) {
        pane_init(&ui->panes[id], pane_tables[id]);
        const struct column *sort = table_column(pane_tables[id], settings->sort);
        if (sort && table_has_phases(pane_tables[id]))
            ui->panes[id].sort = sort;
    }
    ui->panes[PANE_EXPERTS].sort = table_column(&experts_table, "expert");
    ui->panes[PANE_REQUESTS].sort = table_column(&requests_table, "freshness");
    ui->panes[PANE_ONE_OP].sort = ui->panes[PANE_ONE_ROLE].sort = NULL;
    ui->panes[PANE_ONE_THREAD].sort = NULL;
}

void ui_free(struct ui *ui)
{
    engine_list_free(&ui->engines);
    feed_free(&ui->frozen);
    log_free(&ui->log);
    for (enum pane_id id = PANE_OPS; id < PANES; id++)
        table_free(&ui->panes[id].table);
    LIST_FREE(ui->requests.controls);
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

void ui_take(struct ui *ui, const struct history *history, const struct findings *findings,
             bool is_report)
{
    size_t before = ui->engines.shown;
    bool may_move = !is_frozen(ui) && (ui->page == PAGE_MAIN || ui->page == PAGE_LOG);
    engine_list_take(&ui->engines, history, findings, is_report, may_move);
    if (ui->engines.shown != before)
        show_other_engine(ui);
}

void ui_forget(struct ui *ui)
{
    FOR_EACH (feed, ui->engines.feeds)
        feed_free(feed);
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

enum phase ui_phase(const struct ui *ui)
{
    return ui->pinned ? ui->phase : ui_feed(ui)->phase;
}

const struct snapshot *ui_delta(const struct ui *ui)
{
    return ui->totals ? &ui_feed(ui)->total : &ui_feed(ui)->interval;
}

struct tokens_row ui_tokens(const struct ui *ui)
{
    return ui->totals ? tokens_summarise(ui_delta(ui)) : feed_tokens(ui_feed(ui));
}

const struct finding_list *ui_findings(const struct ui *ui)
{
    return ui->totals ? &ui_feed(ui)->findings.ever : &ui_feed(ui)->findings.now;
}

static bool has_place(const struct ui *ui, enum pane_id id)
{
    if (id == PANE_GPUS)
        return ui_delta(ui)->gpus.count;
    if (id == PANE_EVENTS)
        return ui_delta(ui)->events.count;
    if (id == PANE_REQUESTS && ui->page == PAGE_MAIN)
        return ui->is_tall && ui_feed(ui)->total.requests.count;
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
    enum pane_id panes[PAGE_PANES];
    size_t count = ui_panes(ui, panes);
    return count ? panes[MIN(ui->focus, count - 1)] : NO_PANE;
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

struct scope ui_scope(const struct ui *ui, enum pane_id pane, uint64_t *age_ns)
{
    const struct feed *feed = ui_feed(ui);
    const struct table_class *class = pane_tables[pane];
    struct scope scope = { .delta = ui_delta(ui), .one_phase = true, .phase = ui_phase(ui) };
    narrow_to_subject(&scope, ui);
    uint64_t at_ns = ui->totals ? UNKNOWN : feed->run.elapsed_ns;

    const struct phase_feed *of = &feed->phases[scope.phase];
    const struct held *held = class == &ops_table ? &of->ops : &of->tensors;
    if (class == &targets_table) {
        scope.delta = &feed->latest;
        at_ns = UNKNOWN;
    } else if (class == &routers_table || class == &experts_table || class == &requests_table) {
        /* One interval has too few tokens to tell experts apart, and few finished requests. */
        scope.delta = &feed->total;
    } else if (table_has_phases(class) && !ui->totals && held->delta.steps.count) {
        scope.delta = &held->delta;
        at_ns = held->at_ns;
    }
    if (age_ns)
        *age_ns = feed_age_ns(feed, at_ns);
    return scope;
}

static void fill_pane(struct ui *ui, enum pane_id id)
{
    struct scope scope = ui_scope(ui, id, NULL);
    pane_fill(&ui->panes[id], &scope);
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
    if (ui->page == PAGE_FUNCTIONS && !ui->settings.functions)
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
    ui->focus = page == PAGE_MAIN ? ui->main_focus : 0;
    ui->scroll = page == PAGE_LOG ? DOCUMENT_END : 0;
    ui->last_scroll = DOCUMENT_END; /* keys may come before it is drawn and measured */
    set_page_sampling(ui, true);
}

void ui_request(struct ui *ui, enum control_kind kind, int64_t value)
{
    *LIST_ADD(ui->requests.controls) = (struct control){ kind, value };
}

void ui_tell(struct ui *ui, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(ui->message, sizeof ui->message, format, arguments);
    va_end(arguments);
    ui->message_until_ns = clock_now() + MESSAGE_SECONDS * NS_PER_S;
}
