#include "tui/texts.h"

#include "tui/keys.h"
#include "tui/parts.h"
#include "util/text.h"
#include "view/advice.h"
#include "view/findings.h"

enum { LABEL_WIDTH = 15 };

/* Text is written twice: once to count its rows, and once to draw those that are in view. */
struct document {
    struct rect rect;
    long row; /* the next one, counted from the top of `rect` */
};

static void add(struct document *document, const char *label, enum style style, const char *text)
{
    int indent = label ? MIN(LABEL_WIDTH, document->rect.width / 3) : 0;
    do {
        struct pen pen = pen_at(document->rect, (int)document->row++);
        struct cell line = paint_wrap(&text, document->rect.width - indent);
        if (pen.end > pen.x) {
            pen_field(&pen, STYLE_STRONG, label ? label : "", indent - 1, false);
            pen.x = document->rect.x + indent;
            pen_text(&pen, style, line.text);
        }
        label = "";
    } while (*text);
}

static void add_heading(struct document *document, const char *heading)
{
    add(document, NULL, STYLE_PLAIN, "");
    add(document, NULL, STYLE_STRONG, heading);
}

static void add_columns(struct document *document, const struct table_class *class)
{
    add_heading(document, class->heading);
    for (const struct column *column = class->columns; column->key; column++)
        if (column->title)
            add(document, column->title, STYLE_PLAIN, column->help);
}

void texts_write_help(struct document *document, const struct ui *ui __attribute__((unused)))
{
    static const char *const figures[][2] = {
        { "decode", "tokens that the model generated and kept" },
        { "prefill", "prompt tokens that it processed" },
        { "draft", "the work of a draft model, whose time counts as decode time" },
        { "tok/s", "tokens over the time spent on them, so idle time does not lower it" },
        { "limit", "the most tokens/s that the memory could deliver; a dotted line in the graph" },
        { "step", "one pass of the model: its median time, and the 99th percentile" },
        { "first token", "from the start of a prompt to its end, on average" },
        { "TTFT", "the time to first token as its client sees it, from the request's arrival" },
        { "gap", "from one token of a request to its next, as its client sees it" },
        { "waiting", "clients whose request has not begun" },
        { "queue", "how long requests waited to begin, on average" },
        { "cached", "the share of prompt tokens that were in the cache already" },
        { "drafts kept", "the share of drafted tokens that the model accepted" },
        { "fa, kv, ctx", "flash attention, the KV cache's type, and the context of all slots" },
        { "KV full", "the share of the largest KV cache's cells that hold tokens" },
        { "context fits", "the largest context, of all slots, that the memory could hold" },
        { "elsewhere", "memory within the limit that other programs and the system hold" },
        { "zoom", "the engine's share of the bar above, enlarged" },
        { "outside", "the share of generation time that goes by between the steps" },
        { "overhead", "how much watching slows the engine, our own CPU time included" },
        { "traced", "the share of steps whose ops were timed; --overhead sets the budget" },
        { "lost", "ops and steps that could not be counted" },
        { "dropped", "timeline slices that did not fit the buffer" },
        { "time axis", "a heavy line while a finding is up, with a mark where it came and went" },
        { "strip",
          "the history: how busy the engines were, over a line that is heavy from a ! while "
          "a finding was up, and broken where nothing was recorded" },
        { "+4%, -2pt", "the change from the baseline; of a percentage, in points" },
        { "~", "an estimate" },
        { "-", "a figure that cannot be had" },
    };
    static const struct table_class *const tables[] = {
        &ops_table,    &threads_table, &syscalls_table,  &requests_table,   &clients_table,
        &layers_table, &tensors_table, &functions_table, &routers_table,    &experts_table,
        &events_table, &gpus_table,    &engines_table,   &token_time_table, &memory_table,
    };
    for (const struct key *key = keys; key->names; key++)
        add(document, key->names, STYLE_PLAIN, key->help);
    add(document, "mouse", STYLE_PLAIN,
        "click a title to sort, and a row to select and then open it; a click on the strip goes "
        "there; the wheel scrolls");
    add_heading(document, "Figures");
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        add(document, figures[i][0], STYLE_PLAIN, figures[i][1]);
    struct cell marks;
    TEXT_FORMAT(marks.text, "%s %s %s", paint_glyph(GLYPH_START), paint_glyph(GLYPH_EXIT),
                paint_glyph(GLYPH_RESTART));
    add(document, marks.text, STYLE_PLAIN,
        "on the strip: an engine came into view, exited, or both");
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        add_columns(document, tables[i]);
    add_heading(document, "The parts of a request's time");
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        add(document, time_part_names[part], STYLE_PLAIN, parts_meaning(part));
}

static void add_finding(struct document *document, const struct finding *finding)
{
    struct cell line;
    TEXT_FORMAT(line.text, "%s, %s", finding->id, finding_times(finding, true).text);
    add(document, NULL, STYLE_STRONG, line.text);
    add(document, NULL, finding->is_up ? STYLE_WARNING : STYLE_PLAIN, finding->text);
    add(document, NULL, finding->is_up ? STYLE_PLAIN : STYLE_DIM, finding->explanation);
}

/* Across the whole screen, so that no edge of the frame is copied with it. */
static void add_shell_line(struct document *document, struct rect screen, const char *text)
{
    struct rect rect = { screen.x, document->rect.y, screen.width, document->rect.height };
    for (struct shell_rows rows = { .rest = text }; *rows.rest;) {
        struct pen pen = pen_at(rect, (int)document->row++), blank = pen;
        pen_repeat(&blank, STYLE_PLAIN, " ", rect.width);
        pen_text(&pen, STYLE_PLAIN, advice_wrap(&rows, rect.width - 1).text);
    }
}

static void add_advice(struct document *document, const struct ui *ui)
{
    struct table table = { .class = &advice_table };
    table_fill(&table, &(struct scope){ .delta = &ui_feed(ui)->total,
                                        .findings = &ui_feed(ui)->findings.ever });
    for (size_t i = 0; i < table.rows.count; i++) {
        const struct advice_row *row = table_row(&table, i);
        if (row->heading[0])
            add_heading(document, row->heading);
        add_shell_line(document, ui->screen, row->text);
    }
    table_free(&table);
}

static void add_limit(struct document *document, const char *heading, const struct snapshot *delta,
                      enum phase phase)
{
    const struct limit_sum sum = limit_sum(delta, phase);
    if (sum.count)
        add_heading(document, heading);
    for (size_t i = 0; i < sum.count; i++)
        add(document, NULL, STYLE_PLAIN, sum.lines[i].text);
}

void texts_write_findings(struct document *document, const struct ui *ui)
{
    const struct finding_list *findings = &ui_feed(ui)->findings.ever;
    if (!findings->count)
        add(document, NULL, STYLE_PLAIN, "Nothing that slows the engine has been found.");
    FOR_EACH (finding, *findings) {
        if (finding != findings->at)
            add(document, NULL, STYLE_PLAIN, "");
        add_finding(document, finding);
    }
    add_advice(document, ui);
    const struct snapshot *decoding = ui_scope(ui, PANE_TOKEN_TIME, NULL).delta;
    add_limit(document, "The limit on generation", decoding, PHASE_DECODE);
    if (limit_verdict(decoding).text[0])
        add(document, NULL, STYLE_PLAIN, limit_verdict(decoding).text);
    add_limit(document, "The limit on prompts", &ui_feed(ui)->total, PHASE_PREFILL);

    struct reason reasons[REASONS];
    run_reasons(&ui_feed(ui)->run, reasons);
    bool has_heading = false;
    for (size_t i = 0; i < REASONS; i++) {
        if (!reason_is_new(reasons, i))
            continue;
        if (!has_heading)
            add_heading(document, "What cannot be measured here");
        has_heading = true;
        add(document, reasons[i].key, STYLE_PLAIN, reasons[i].text);
    }
}

void texts_write_log(struct document *document, const struct ui *ui)
{
    if (!log_count(&ui->log))
        add(document, NULL, STYLE_DIM, "The command has written nothing.");
    for (size_t i = 0; i < log_count(&ui->log); i++)
        add(document, NULL, STYLE_PLAIN, log_line(&ui->log, i));
}

void texts_draw(struct ui *ui, struct rect rect)
{
    const struct page *page = &pages[ui->page];
    struct frame frame = { .is_boxed = layout_is_boxed(ui->screen), .is_focused = true };
    struct rect body = rect_inset(frame_draw(rect, &frame), 1);
    struct document counted = { .rect.width = body.width };
    page->write(&counted, ui);

    long last = MAX(counted.row - body.height, 0), first = CLAMP(ui->scroll, 0, last);
    ui->scroll = ui->page == PAGE_LOG && first == last ? DOCUMENT_END : first;
    ui->last_scroll = last;
    ui->page_rows = body.height;
    headline_add(&frame.title, 0, TONE_STRONG, "%s", page->title);
    if (last)
        headline_add(&frame.figures, 0, TONE_PLAIN, "lines %ld-%ld of %ld", first + 1,
                     first + body.height, counted.row);
    frame_draw(rect, &frame);
    page->write(&(struct document){ body, -first }, ui);
}
