#include "tui/panel.h"

#include "model/rates.h"
#include "tui/chrome.h"
#include "tui/pictures.h"
#include "util/text.h"

static const char *why_empty(const struct ui *ui, enum pane_id id, const struct scope *scope)
{
    const struct table_class *class = ui->panes[id].table.class;
    const char *why = table_why_empty(class, scope);
    if (why)
        return why;
    if (id == PANE_SLOWEST)
        return ui->strip.is_complete ? "No request was seen to end in the strip's span." : "";
    if (id != PANE_ENGINES && !ui_feed(ui)->has_engine)
        return id == ui->grouping
                   ? "Start llama.cpp, ik_llama.cpp, ollama or any program that uses ggml."
                   : "";
    if (id != PANE_ENGINES && !ui_feed(ui)->series.count)
        return "Measuring.";
    if (id == PANE_FUNCTIONS && ui->settings.follows)
        return "This screen reads the service's history, which has no samples: use sudo ggmltop.";
    if (id == PANE_FUNCTIONS && !ui->settings.can.sample)
        return "No samples here. To record them, use --functions.";
    if (class == &requests_table && scope->delta->tokens.requests == UNKNOWN)
        return scope->delta->run.tokens_why[0] ? scope->delta->run.tokens_why
                                               : "Requests were not measured.";
    if (!table_has_phases(class) || id == PANE_SPLIT)
        return pane_classes[id].nothing;
    if (!(rate_op_ns(scope->delta, scope->phase) > 0))
        return "No steps of this phase yet.";
    return scope->filter && scope->filter[0] && class != &layers_table
               ? "Nothing matches the filter."
               : "not sampled yet";
}

static enum style bar_style(const struct table_class *class, enum phase phase)
{
    if (class == &syscalls_table || class == &thread_syscalls_table)
        return STYLE_BLOCKED;
    if (class == &memory_table)
        return STYLE_MEMORY;
    if (class == &token_time_table)
        return style_of_phase(PHASE_DECODE);
    return table_has_phases(class) ? style_of_phase(phase) : STYLE_BUSY;
}

static void add_note(struct pane_look *look, const struct ui *ui, enum pane_id id, uint64_t age_ns)
{
    const struct feed *feed = ui_feed(ui);
    bool has_phases = table_has_phases(ui->panes[id].table.class);
    bool is_total = ui->totals || id == PANE_ROUTERS || id == PANE_EXPERTS;
    if (!ui->panes[id].table.rows.count || id == PANE_ENGINES || id == PANE_REQUESTS ||
        id == PANE_SLOWEST || id == PANE_WATCHED || (id == PANE_CLIENTS && !look->frame.is_boxed))
        return;
    if (age_ns && (has_phases || id == PANE_TOKEN_TIME))
        TEXT_FORMAT(look->note, "(%s%s ago)",
                    has_phases && feed->phases[ui_phase(ui)].unsampled ? "not sampled since " : "",
                    chrome_span(age_ns).text);
    else if (id == PANE_CLIENTS || (is_total && ui->page != PAGE_MAIN && id == ui_focused(ui)))
        TEXT_FORMAT(look->note, "(totals of %s)", chrome_span(feed->total.run.elapsed_ns).text);
}

static void add_title(struct pane_look *look, const char *heading)
{
    struct cell title;
    TEXT_SET(title.text, heading ? heading : "");
    for (char *at = title.text; *at; at++)
        *at = (char)(*at >= 'a' && *at <= 'z' ? *at - 'a' + 'A' : *at);
    headline_add_name(&look->frame.title, 0, TONE_STRONG, title.text);
    headline_add(&look->frame.figures, 0, TONE_PLAIN, "%s", look->note);
}

static void add_service(struct pane_look *look, const struct feed *feed)
{
    const struct service service = service_summarise(&feed->total);
    if (figure(feed->total.tokens.waiting) > 0 && !isnan(service.count) &&
        run_is_present(&feed->run))
        headline_add(&look->frame.title, 0, TONE_WARNING, "%.0f waiting",
                     figure(feed->total.tokens.waiting));
    headline_add_service(&look->frame.figures, &service);
}

static struct cell describe_search(const struct strip *strip)
{
    struct cell words = { "Still searching, so this table may change." };
    const struct position_span span = strip_span(strip);
    if (strip->is_complete && strip_wall_at(strip, span.to_ns) != UNKNOWN)
        TEXT_FORMAT(
            words.text, "Ended from %s. v and V zoom.",
            chrome_period(strip_wall_at(strip, span.from_ns), strip_wall_at(strip, span.to_ns))
                .text);
    else if (strip->is_complete)
        words.text[0] = '\0';
    return words;
}

static void add_footnote(struct pane_look *look, const struct ui *ui, enum pane_id id)
{
    if (id == PANE_SLOWEST)
        look->footnote = describe_search(&ui->strip);
    if (id == PANE_TOKEN_TIME && (ui->page != PAGE_MAIN || ui->zoomed))
        look->footnote = limit_explain(ui_scope(ui, id, NULL).delta, PHASE_DECODE);
    if (id == PANE_THREADS && ui->panes[id].table.rows.count)
        TEXT_SET(look->footnote.text, ui_feed(ui)->run.threads_why);
    if (id == PANE_MEMORY && ui->panes[id].table.rows.count)
        TEXT_SET(look->footnote.text, ui_scope(ui, id, NULL).delta->run.memory_why);
    if (id != ui->grouping || !ui->panes[id].table.rows.count)
        return;
    struct scope whole = ui_scope(ui, PANE_SPLIT, NULL);
    TEXT_SET(look->footnote.text, ui_feed(ui)->run.gpu_ops_why);
    if (!look->footnote.text[0] && id != PANE_SPLIT)
        split_describe(&whole, look->footnote.text, sizeof look->footnote.text);
}

void panel_prepare(struct panel *panel, struct ui *ui, enum pane_id id, bool *advised)
{
    static const char *const headings[PANES] = {
        [PANE_SHARES] = "Op shares",
        [PANE_MEMORY_BARS] = "Memory",
        [PANE_MEMORY] = "Parts",

    };
    uint64_t age_ns;
    struct scope scope = ui_scope(ui, id, &age_ns);
    struct pane *pane = &ui->panes[id];
    const struct table_class *class = pane->table.class;
    *panel = (struct panel){ .ui = ui, .id = id, .pane = pane };
    panel->look = (struct pane_look){
        .frame = { .is_boxed = layout_is_boxed(ui->screen), .is_focused = id == ui_focused(ui) },
        .qualifier = table_has_phases(class) ? phase_names[scope.phase] : NULL,
        .empty =
            chrome_advise_once(pane->table.rows.count ? "" : why_empty(ui, id, &scope), advised),
        .bars = bar_style(class, scope.phase),
        .bands = class == &ops_table ? &ui_feed(ui)->series : NULL,
        .phase = scope.phase,
        .dimmed = age_ns > 0 && id != PANE_WATCHED,
        .dense = id == pages[ui->page].summary,
        .shows_cursor = id == ui_focused(ui) || id == PANE_WATCHED,
    };
    add_note(&panel->look, ui, id, age_ns);
    add_title(&panel->look, headings[id] ? headings[id] : class->heading);
    add_footnote(&panel->look, ui, id);
    if (id == PANE_REQUESTS)
        add_service(&panel->look, ui_feed(ui));
    if (id == PANE_REQUESTS || id == PANE_SLOWEST)
        panel->look.has_legend = table_shows(&pane->table, table_column(class, "cause"));
}

int panel_wanted_rows(const struct panel *panel, int width)
{
    if (panel->id == PANE_TOKENS)
        return rates_wanted_rows(panel->ui, width);
    if (panel->id == PANE_MEMORY_BARS)
        return memory_bars_wanted_rows(panel, width);
    return pane_classes[panel->id].picture ? ANY_ROWS
                                           : pane_wanted_rows(panel->pane, &panel->look, width);
}

void panel_draw(const struct panel *panel, struct rect rect)
{
    panel->pane->rect = rect;
    if (rect.height < 1)
        return;
    if (pane_classes[panel->id].picture)
        pane_classes[panel->id].picture(panel, rect);
    else
        pane_draw(panel->pane, rect, &panel->look);
}
