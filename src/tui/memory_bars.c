/* The memory account as a picture: for each device a stacked bar against its limit, and a legend.
 */
#include <string.h>

#include "tui/parts.h"
#include "tui/pictures.h"
#include "util/text.h"

enum { ELSEWHERE = MEMORY_PARTS, FREE, BAR_PARTS };

/* Where the engine gets fewer cells than FEW_CELLS, a second bar has its parts alone. */
enum { FEW_CELLS = 20, SHORTEST_BAR = 4, MOST_DEVICES = 16 };

#define ZOOM_LABEL "zoom"

/* clang-format off */
static const struct part_look looks[BAR_PARTS] = {
    [MEMORY_WEIGHTS]      = { GLYPH_DECODE,  .style = STYLE_MEMORY },
    [MEMORY_KV_CACHE]     = { GLYPH_PREFILL, .style = STYLE_BUSY },
    [MEMORY_STATE]        = { GLYPH_STATE,   .style = STYLE_BUSY },
    [MEMORY_COMPUTE]      = { GLYPH_SHARED,  .style = STYLE_DECODE },
    [MEMORY_PROMPT_CACHE] = { GLYPH_SAVED,   .style = STYLE_PREFILL },
    [MEMORY_OTHER]        = { GLYPH_OTHER,   .style = STYLE_DIM },
    [ELSEWHERE]           = { GLYPH_FRONT,   .style = STYLE_DIM },
    [FREE]                = { GLYPH_DOT,     .style = STYLE_TRACK },
};
/* clang-format on */

struct device {
    const struct memory_limit_row *row;
    double bytes[BAR_PARTS], whole;
    struct headline words;
    int legend_rows;
    bool is_zoomed;
};

struct plan {
    struct device at[MOST_DEVICES];
    size_t count;
    int width, label_width, words_width, bar_width;
    struct headline context;
    bool context_has_row; /* for all but its first phrase, which stays on the frame */
    int rows;
};

static struct device device_of(const struct pane *pane, size_t index)
{
    const struct memory_limit_row *row = table_row(&pane->table, index);
    const struct memory_limit_row *before = table_find(&pane->before, row);
    double used = figure(row->used_bytes), limit = figure(row->pool.limit_bytes);
    struct device device = { .row = row, .whole = fmax(used, limit) };
    for (int part = 0; part < MEMORY_PARTS; part++)
        device.bytes[part] = row->part_bytes[part];
    device.bytes[ELSEWHERE] = memory_elsewhere_bytes(row);
    device.bytes[FREE] = figure(row->pool.free_bytes);

    struct cell change = format_change(used, before ? figure(before->used_bytes) : NAN, UNIT_BYTES);
    struct cell text;
    TEXT_FORMAT(text.text, "%s%s%s%s", row->estimated && !isnan(used) ? "~" : "",
                format_short(used, UNIT_BYTES).text, change.text[0] ? " " : "", change.text);
    if (!isnan(limit))
        TEXT_FORMAT(text.text, "%s of %s %s", text.text, format_short(limit, UNIT_BYTES).text,
                    row->pool.limited_by);
    headline_add(&device.words, 0, used > limit ? TONE_WARNING : TONE_PLAIN, "%s", text.text);
    return device;
}

static const char *name_of(int part)
{
    return part == FREE ? "free" : part == ELSEWHERE ? "elsewhere" : memory_part_names[part];
}

static unsigned known_parts(const struct device *device)
{
    unsigned parts = 0;
    for (int part = 0; part < BAR_PARTS; part++)
        parts |= (unsigned)(device->bytes[part] > 0 || (part == FREE && device->bytes[part] == 0))
                 << part;
    return parts;
}

/* Returns the rows that it needs, so a rectangle of no height only measures. */
static int draw_legend(struct rect rect, const struct device *device, unsigned parts,
                       bool has_sizes)
{
    int row = 0, x = 0;
    for (int part = 0; part < BAR_PARTS; part++) {
        if (!(parts >> part & 1))
            continue;
        struct cell size = { "" };
        if (has_sizes)
            TEXT_FORMAT(size.text, "%s%s ",
                        part >= MEMORY_PARTS || device->row->part_is_estimated[part] ? "~" : "",
                        format_short(device->bytes[part], UNIT_BYTES).text);
        int width = STACK_KEY_WIDTH + paint_width(name_of(part)) + paint_width(size.text);
        if (x && x + width > rect.width) {
            row++;
            x = 0;
        }
        struct pen pen = pen_at(rect, row);
        pen.x += x;
        stack_draw_key(&pen, &looks[part], name_of(part), false);
        pen_text(&pen, STYLE_PLAIN, size.text);
        x += width;
    }
    return row + (x > 0);
}

static int legend_rows(int width, const struct device *device, unsigned parts, bool has_sizes)
{
    return draw_legend((struct rect){ .width = width }, device, parts, has_sizes);
}

/* What a legend misses least: the memory that is not the engine's, and then its smallest part. */
static unsigned least_part(const struct device *device, unsigned parts)
{
    int least = -1;
    for (int part = 0; part < BAR_PARTS && least < MEMORY_PARTS; part++)
        if (parts >> part & 1 &&
            (least < 0 || part >= MEMORY_PARTS || device->bytes[part] < device->bytes[least]))
            least = part;
    return least < 0 ? 0 : 1u << least;
}

/* The sizes go before the name of any of the engine's parts that a bar shows. */
static void fit_legend(struct rect rect, const struct device *device, unsigned drawn)
{
    unsigned needed = drawn & ~(1u << ELSEWHERE);
    bool has_sizes = legend_rows(rect.width, device, needed, true) <= rect.height;
    unsigned parts = has_sizes ? known_parts(device) : drawn;
    while (legend_rows(rect.width, device, parts, has_sizes) > rect.height)
        parts &= ~least_part(device, parts & ~needed ? parts & ~needed : parts);
    draw_legend(rect, device, parts, has_sizes);
}

static bool take_row(struct plan *plan, int height)
{
    return plan->rows < height && ++plan->rows;
}

/* `width` is that of the frame's inside. Rows go to what would be missed most. */
static void make_plan(struct plan *plan, const struct panel *panel, int width, int height)
{
    *plan = (struct plan){ .count = MIN(panel->pane->table.rows.count, MOST_DEVICES),
                           .width = width,
                           .label_width = sizeof ZOOM_LABEL };
    FOR_EACH (device, *plan) {
        *device = device_of(panel->pane, (size_t)(device - plan->at));
        plan->label_width = MAX(plan->label_width, paint_width(device->row->pool.device) + 1);
        plan->words_width = MAX(plan->words_width, paint_width(device->words.at[0].text) + 1);
        take_row(plan, height);
    }
    plan->bar_width = width - 2 - plan->label_width - plan->words_width;

    FOR_EACH (device, *plan)
        device->legend_rows = take_row(plan, height);
    FOR_EACH (device, *plan)
        device->is_zoomed =
            plan->bar_width * figure(device->row->used_bytes) / device->whole < FEW_CELLS &&
            take_row(plan, height);
    headline_add_context(&plan->context, ui_scope(panel->ui, panel->id, NULL).delta);
    plan->context_has_row =
        plan->context.count > 1 &&
        paint_headline_width(&plan->context, ANY_ROWS) > width - (int)sizeof " MEMORY  " &&
        take_row(plan, height);
    FOR_EACH (device, *plan)
        while (device->legend_rows < legend_rows(width, device, known_parts(device), true) &&
               take_row(plan, height))
            device->legend_rows++;
}

/* However little the engine holds, its largest part gets a cell. */
static unsigned draw_against_limit(struct pen *pen, const struct device *device, int width)
{
    double bytes[BAR_PARTS], cell = device->whole / width;
    memcpy(bytes, device->bytes, sizeof bytes);
    if (figure(device->row->used_bytes) < cell) {
        int largest = 0;
        for (int part = 0; part < MEMORY_PARTS; part++) {
            largest = device->bytes[part] > device->bytes[largest] ? part : largest;
            bytes[part] = 0;
        }
        bytes[largest] = cell;
        bytes[ELSEWHERE] -= cell - figure(device->row->used_bytes);
    }
    int end = pen->x + width;
    unsigned drawn =
        stack_draw(pen, &(struct stack){ looks, bytes, FREE, .whole = device->whole }, width);
    pen_bar(pen, STYLE_TRACK, 0, end - pen->x);
    return drawn;
}

static void draw_device(struct rect *inside, const struct plan *plan, const struct device *device)
{
    const struct memory_limit_row *row = device->row;
    struct pen pen = pen_at(rect_inset(rect_take(inside, 1), 1), 0);
    pen_field(&pen, STYLE_PLAIN, row->pool.device, plan->label_width, false);
    unsigned drawn =
        plan->bar_width >= SHORTEST_BAR ? draw_against_limit(&pen, device, plan->bar_width) : 0;
    pen_headline(&pen, STYLE_PLAIN, &device->words, true);
    if (device->is_zoomed) {
        const struct stack stack =
            (struct stack){ looks, device->bytes, MEMORY_PARTS, .whole = figure(row->used_bytes) };
        pen = pen_at(rect_inset(rect_take(inside, 1), 1), 0);
        pen_field(&pen, STYLE_DIM, ZOOM_LABEL, plan->label_width, false);
        drawn |= stack_draw(&pen, &stack, pen.end - pen.x);
    }
    fit_legend(rect_take(inside, device->legend_rows), device, drawn);
}

int memory_bars_wanted_rows(const struct panel *panel, int width)
{
    struct plan plan;
    make_plan(&plan, panel, width - 2 * panel->look.frame.is_boxed, ANY_ROWS);
    /* Sizes change width as they grow, which must not move the other panels to and fro. */
    struct pane *pane = panel->pane;
    pane->most_rows = MAX(pane->rect.width == width ? pane->most_rows : 0, plan.rows);
    return 1 + pane->most_rows;
}

void memory_bars_draw(const struct panel *panel, struct rect rect)
{
    struct frame frame = panel->look.frame;
    struct rect inside = frame_draw(rect, &frame);
    struct plan plan;
    make_plan(&plan, panel, inside.width, inside.height);
    struct headline below = { 0 };
    for (size_t i = 0; i < plan.context.count; i++) {
        struct headline *line = i && plan.context_has_row ? &below : &frame.figures;
        line->at[line->count++] = plan.context.at[i];
    }
    frame_draw(rect, &frame);
    FOR_EACH (device, plan)
        draw_device(&inside, &plan, device);
    struct pen pen = pen_at(rect_inset(inside, 1), 0);
    pen_headline(&pen, STYLE_PLAIN, &below, false);
}
