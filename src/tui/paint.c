#include "tui/paint.h"

#include <curses.h>
#include <string.h>
#include <wchar.h>

#include "util/text.h"

enum { DEFAULT = -1, DARK_GREY = 239, LIGHT_GREY = 255, PHRASE_GAP = 2, SHORTEST_CUT = 20 };

/* clang-format off */
static struct look {
    short foreground, background;
    attr_t with_color, without_color;
} looks[STYLES] = {
    [STYLE_PLAIN]     = { DEFAULT,       DEFAULT,      A_NORMAL,  A_NORMAL },
    [STYLE_STRONG]    = { DEFAULT,       DEFAULT,      A_BOLD,    A_BOLD },
    [STYLE_DIM]       = { DEFAULT,       DEFAULT,      A_DIM,     A_DIM },
    [STYLE_WARNING]   = { COLOR_YELLOW,  DEFAULT,      A_BOLD,    A_BOLD },
    [STYLE_KEY]       = { COLOR_CYAN,    DEFAULT,      A_BOLD,    A_BOLD },
    [STYLE_DECODE]    = { COLOR_GREEN,   DEFAULT,      A_NORMAL,  A_NORMAL },
    [STYLE_PREFILL]   = { COLOR_MAGENTA, DEFAULT,      A_NORMAL,  A_NORMAL },
    [STYLE_GRAPH]     = { COLOR_GREEN,   DEFAULT,      A_NORMAL,  A_NORMAL },
    [STYLE_DRAFT]     = { COLOR_CYAN,    DEFAULT,      A_NORMAL,  A_NORMAL },
    [STYLE_BUSY]      = { COLOR_BLUE,    DEFAULT,      A_NORMAL,  A_NORMAL },
    [STYLE_BLOCKED]   = { COLOR_YELLOW,  DEFAULT,      A_NORMAL,  A_NORMAL },
    [STYLE_HISTOGRAM] = { COLOR_CYAN,    DEFAULT,      A_NORMAL,  A_NORMAL },
    [STYLE_TITLE]     = { DEFAULT,       DEFAULT,      A_REVERSE, A_REVERSE },
    [STYLE_FOCUS]     = { COLOR_BLACK,   COLOR_CYAN,   A_NORMAL,  A_REVERSE | A_BOLD },
    [STYLE_SELECTED]  = { COLOR_CYAN,    DEFAULT,      A_BOLD,    A_BOLD },
    [STYLE_BADGE]     = { COLOR_BLACK,   COLOR_YELLOW, A_NORMAL,  A_REVERSE | A_BOLD },
};

/* Each has ASCII first, then Unicode. */
static const char *const glyphs[][2] = {
    [GLYPH_DOWN] = { "v", "▼" }, [GLYPH_UP]   = { "^", "▲" }, [GLYPH_DOT]  = { ".", "·" },
    [GLYPH_EDGE] = { "|", "│" }, [GLYPH_RULE] = { "-", "─" }, [GLYPH_TICK] = { "+", "┬" },
    [GLYPH_CUT]  = { "+", "…" }, [GLYPH_MORE] = { "+", "↓" }, [GLYPH_CURSOR] = { ">", "›" },
};
static const char *const eighths_across[2][9] = {
    { " ", ".", ".", ":", ":", ":", "#", "#", "#" },
    { " ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█" },
};
static const char *const eighths_up[2][9] = {
    { " ", "_", ".", ":", "-", "=", "+", "*", "#" },
    { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" },
};
/* clang-format on */

static bool has_color, has_unicode;

void paint_setup(bool color, bool unicode)
{
    has_unicode = unicode;
    has_color = color && has_colors() && start_color() == OK && use_default_colors() == OK;
    /* Where there are greys, the titles need not outshine the figures. */
    if (has_color && COLORS == 256)
        looks[STYLE_TITLE] = (struct look){ LIGHT_GREY, DARK_GREY, A_NORMAL, A_REVERSE };
    for (short style = 0; has_color && style < STYLES; style++)
        init_pair((short)(style + 1), looks[style].foreground, looks[style].background);
}

struct rect paint_begin(void)
{
    erase();
    return (struct rect){ 0, 0, COLS, LINES };
}

void paint_end(bool from_scratch)
{
    if (from_scratch)
        clearok(curscr, TRUE);
    refresh();
}

const char *paint_glyph(enum glyph glyph)
{
    return glyphs[glyph][has_unicode];
}

struct pen pen_at(struct rect rect, int row)
{
    bool is_inside = row >= 0 && row < rect.height;
    return (struct pen){ rect.x, rect.y + row, rect.x + (is_inside ? rect.width : 0) };
}

struct letter {
    wchar_t code;
    int width;
    size_t size;
};

/* Whatever would not take one or two cells of this terminal becomes a question mark. */
static struct letter next_letter(const char *text)
{
    if (*text >= ' ' && *text <= '~')
        return (struct letter){ *text, 1, 1 };
    uint32_t code = 0;
    size_t size = text_decode(text, strnlen(text, 4), &code);
    int width = size && has_unicode ? wcwidth((wchar_t)code) : 0;
    return width > 0 ? (struct letter){ (wchar_t)code, width, size }
                     : (struct letter){ '?', 1, size ? size : 1 };
}

int paint_width(const char *text)
{
    int width = 0;
    for (struct letter letter; *text; text += letter.size) {
        letter = next_letter(text);
        width += letter.width;
    }
    return width;
}

static void put(struct pen *pen, enum style style, const char *text)
{
    const struct look *look = &looks[style];
    bool has_pair = has_color && (look->foreground != DEFAULT || look->background != DEFAULT);
    attrset(has_pair ? look->with_color | COLOR_PAIR(style + 1) : look->without_color);
    for (struct letter letter; *text; text += letter.size, pen->x += letter.width) {
        letter = next_letter(text);
        if (pen->x + letter.width > pen->end)
            break;
        mvaddnwstr(pen->y, pen->x, &letter.code, 1);
    }
}

void pen_text(struct pen *pen, enum style style, const char *text)
{
    bool is_cut = paint_width(text) > pen->end - pen->x;
    pen->end -= is_cut;
    put(pen, style, text);
    pen->end += is_cut;
    if (is_cut)
        put(pen, style, paint_glyph(GLYPH_CUT));
}

void pen_repeat(struct pen *pen, enum style style, const char *text, int count)
{
    for (; count > 0 && pen->x < pen->end; count--)
        put(pen, style, text);
}

void pen_fill(struct pen pen, enum style style)
{
    pen_repeat(&pen, style, " ", pen.end - pen.x);
}

void pen_field(struct pen *pen, enum style style, const char *text, int width, bool to_right)
{
    struct pen field = { pen->x, pen->y, MIN(pen->x + width, pen->end) };
    if (to_right)
        field.x += MAX(width - paint_width(text), 0);
    pen_text(&field, style, text);
    pen->x += width;
}

struct fitted_line {
    int widths[MAX_PHRASES]; /* 0: left out */
    int total;
};

static struct fitted_line fit_headline(const struct headline *line, int room)
{
    struct fitted_line fit = { .total = -PHRASE_GAP };
    for (size_t i = 0; i < line->count; i++) {
        fit.widths[i] = paint_width(line->at[i].text);
        fit.total += fit.widths[i] + PHRASE_GAP;
    }
    while (fit.total > MAX(room, 0)) {
        size_t longest = 0, least = 0;
        for (size_t i = 0; i < line->count; i++) {
            longest = fit.widths[i] > fit.widths[longest] ? i : longest;
            if (fit.widths[i] && (!fit.widths[least] || line->at[i].rank >= line->at[least].rank))
                least = i;
        }
        /* A long name is cut rather than lost, but never a figure. */
        int excess = fit.total - MAX(room, 0);
        bool is_cut = (fit.widths[longest] - excess >= SHORTEST_CUT && line->at[longest].is_name) ||
                      (fit.total == fit.widths[longest] && line->at[longest].is_name && room > 0);
        fit.total -= is_cut ? excess : fit.widths[least] + PHRASE_GAP;
        fit.widths[is_cut ? longest : least] -= is_cut ? excess : fit.widths[least];
    }
    return fit;
}

void pen_headline(struct pen *pen, enum style style, const struct headline *line, bool to_right)
{
    const enum style styles[] = {
        [TONE_PLAIN] = style,
        [TONE_STRONG] = STYLE_STRONG,
        [TONE_WARNING] = STYLE_WARNING,
    };
    struct fitted_line fit = fit_headline(line, pen->end - pen->x);
    if (to_right)
        pen->x = pen->end - MAX(fit.total, 0);
    for (size_t i = 0; i < line->count; i++) {
        const struct phrase *phrase = &line->at[i];
        if (!fit.widths[i])
            continue;
        pen_field(pen, styles[phrase->tone],
                  phrase->is_name ? phrase->text : paint_micro(phrase->text).text, fit.widths[i],
                  false);
        pen->x += PHRASE_GAP;
    }
}

static int eighths_of(double fraction, int cells)
{
    return fraction > 0 ? (int)lround(MIN(fraction, 1) * cells * 8) : 0;
}

void pen_bar(struct pen *pen, enum style style, double fraction, int width)
{
    int cells = width - 2, eighths = eighths_of(fraction, cells);
    put(pen, STYLE_DIM, paint_glyph(GLYPH_EDGE));
    struct pen inside = *pen;
    for (; eighths > 0; eighths -= 8)
        put(&inside, style, eighths_across[has_unicode][MIN(eighths, 8)]);
    pen->x += cells;
    put(pen, STYLE_DIM, paint_glyph(GLYPH_EDGE));
}

void pen_level(struct pen *pen, enum style style, double fraction, int row, int rows)
{
    int eighths = MAX(eighths_of(fraction, rows), fraction > 0) - 8 * (rows - 1 - row);
    if (eighths > 0)
        put(pen, style, eighths_up[has_unicode][MIN(eighths, 8)]);
    else
        pen->x++;
}

struct cell paint_micro(const char *text)
{
    struct cell cell;
    const char *unit = strstr(text, "us");
    if (has_unicode && unit && unit > text && unit[-1] >= '0' && unit[-1] <= '9')
        TEXT_FORMAT(cell.text, "%.*sµ%s", (int)(unit - text), text, unit + 1);
    else
        TEXT_SET(cell.text, text);
    return cell;
}

struct cell paint_wrap(const char **text, int width)
{
    struct cell line;
    const char *start = *text, *at = start, *space = NULL;
    for (int used = 0; *at;) {
        struct letter letter = next_letter(at);
        space = *at == ' ' && at > start ? at : space;
        used += letter.width;
        if ((used > width && at > start) || at + letter.size - start >= (int)sizeof line.text)
            break;
        at += letter.size;
    }
    if (*at && space)
        at = space;
    text_clean(line.text, sizeof line.text, start, (size_t)(at - start));
    *text = at + strspn(at, " ");
    return line;
}

int paint_wrapped_rows(const char *text, int width)
{
    int rows = 0;
    for (; *text; rows++)
        paint_wrap(&text, width);
    return rows;
}

void paint_paragraph(struct rect rect, enum style style, const char *text)
{
    for (int row = 0; row < rect.height && *text; row++) {
        struct pen pen = pen_at(rect, row);
        pen_text(&pen, style, row + 1 < rect.height ? paint_wrap(&text, rect.width).text : text);
    }
}
