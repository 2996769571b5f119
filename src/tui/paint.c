#include "tui/paint.h"

#include <curses.h>
#include <langinfo.h>
#include <string.h>
#include <wchar.h>

#include "util/text.h"

enum { PHRASE_GAP = 2, SHORTEST_CUT = 20, BRAILLE = 0x2800 };

/* Each has ASCII first, then Unicode. */
/* clang-format off */
static const char *const glyphs[][2] = {
    [GLYPH_DOWN]        = { "v", "▼" }, [GLYPH_UP]           = { "^", "▲" },
    [GLYPH_DOT]         = { ".", "·" }, [GLYPH_EDGE]         = { "|", "│" },
    [GLYPH_RULE]        = { "-", "─" }, [GLYPH_HEAVY_RULE]   = { "=", "━" },
    [GLYPH_TICK]        = { "+", "┬" }, [GLYPH_SIDE_TICK]    = { "+", "┤" },
    [GLYPH_ORIGIN]      = { "+", "└" }, [GLYPH_CUT]          = { "+", "…" },
    [GLYPH_TOP_LEFT]    = { "+", "╭" }, [GLYPH_TOP_RIGHT]    = { "+", "╮" },
    [GLYPH_BOTTOM_LEFT] = { "+", "╰" }, [GLYPH_BOTTOM_RIGHT] = { "+", "╯" },
    [GLYPH_CURSOR]      = { ">", "›" }, [GLYPH_MORE]         = { "+", "↓" },
    [GLYPH_LOAD]        = { "L", "▚" }, [GLYPH_FRONT]        = { "_", "▂" },
    [GLYPH_QUEUE]       = { ".", "░" }, [GLYPH_SHARED]       = { ":", "▒" },
    [GLYPH_ENCODE]      = { "E", "▄" }, [GLYPH_PREFILL]      = { "=", "▓" },
    [GLYPH_DECODE]      = { "#", "▇" }, [GLYPH_OTHER]        = { "o", "▪" },
    [GLYPH_STATE]       = { "s", "▄" }, [GLYPH_SAVED]        = { "p", "▚" },
    [GLYPH_START]       = { ">", "▸" }, [GLYPH_EXIT]         = { "x", "×" },
    [GLYPH_RESTART]     = { "*", "↻" }, [GLYPH_TIME]         = { "|", "╵" },
};
static const char *const band_patterns[2][BANDS] = { { "#", "+", "=", ":" }, { "█", "▒", "▓", "░" } };
static const char *const eighths_across[2][9] = {
    { " ", ":", ":", ":", ":", "#", "#", "#", "#" },
    { " ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█" },
};
static const char *const eighths_up[2][9] = {
    { " ", "_", ".", ":", "-", "=", "+", "*", "#" },
    { " ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" },
};
/* clang-format on */

static bool has_unicode;

void paint_setup(bool color, bool unicode)
{
    has_unicode = unicode && strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    palette_setup(color);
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

static void put_over(struct pen *pen, enum style style, enum style behind, const char *text)
{
    attrset(palette_attributes(style, behind));
    for (struct letter letter; *text; text += letter.size, pen->x += letter.width) {
        letter = next_letter(text);
        if (pen->x + letter.width > pen->end)
            break;
        mvaddnwstr(pen->y, pen->x, &letter.code, 1);
    }
}

static void put(struct pen *pen, enum style style, const char *text)
{
    put_over(pen, style, STYLE_PLAIN, text);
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

int paint_headline_width(const struct headline *line, int room)
{
    return MAX(fit_headline(line, room).total, 0);
}

/* A figure stands out from its label, and its change from both. */
static void put_phrase(struct pen *pen, enum style style, const char *text)
{
    static const char digits[] = "0123456789";
    bool has_figure = strpbrk(text, digits);
    for (char word[sizeof(struct cell)]; *text; text += strlen(word)) {
        size_t length = strspn(text, " ");
        text_clean(word, sizeof word, text, length + strcspn(text + length, " "));
        bool is_figure = strpbrk(word, digits);
        bool is_change = length && is_figure && strchr("+->", word[length]);
        put(pen,
            is_change                  ? STYLE_CHANGE
            : has_figure && !is_figure ? STYLE_DIM
                                       : style,
            paint_micro(word).text);
    }
}

void pen_headline(struct pen *pen, enum style style, const struct headline *line, bool to_right)
{
    const enum style styles[] = {
        [TONE_PLAIN] = style,
        [TONE_STRONG] = style == STYLE_DIM ? STYLE_DIM : STYLE_STRONG,
        [TONE_WARNING] = STYLE_WARNING,
    };
    struct fitted_line fit = fit_headline(line, pen->end - pen->x);
    if (to_right)
        pen->x = pen->end - MAX(fit.total, 0);
    for (size_t i = 0; i < line->count; i++) {
        const struct phrase *phrase = &line->at[i];
        if (!fit.widths[i])
            continue;
        if (phrase->is_name || phrase->tone == TONE_WARNING)
            pen_field(pen, styles[phrase->tone], phrase->text, fit.widths[i], false);
        else
            put_phrase(pen, styles[phrase->tone], phrase->text);
        pen->x += PHRASE_GAP;
    }
}

static int eighths_of(double fraction, int cells)
{
    return fraction > 0 ? (int)lround(MIN(fraction, 1) * cells * 8) : 0;
}

void pen_bar(struct pen *pen, enum style style, double fraction, int width)
{
    for (int eighths = eighths_of(fraction, width); width > 0; width--, eighths -= 8) {
        if (eighths > 0)
            put(pen, style, eighths_across[has_unicode][MIN(eighths, 8)]);
        else
            put(pen, STYLE_TRACK, paint_glyph(GLYPH_DOT));
    }
}

void pen_bands(struct pen *pen, enum phase phase, int band, int eighths, int above)
{
    int most = eighths >= 4 ? band : above;
    if (!has_unicode || !palette_has_shades())
        put(pen, style_of_band(phase, most), band_patterns[has_unicode][most]);
    else
        put_over(pen, style_of_band(phase, band), style_of_band(phase, above),
                 eighths_up[has_unicode][CLAMP(eighths, 0, 8)]);
}

void pen_dots(struct pen *pen, enum style style, unsigned left, unsigned right)
{
    /* Braille numbers its dots in an order of its own. */
    static const unsigned bits[DOTS_UP][DOTS_ACROSS] = {
        { 0x40, 0x80 }, { 0x04, 0x20 }, { 0x02, 0x10 }, { 0x01, 0x08 }
    };
    static const char ascii[] = " _-.---:-------#";
    wchar_t code = BRAILLE;
    for (int dot = 0; dot < DOTS_UP; dot++)
        code |= (wchar_t)((left >> dot & 1) * bits[dot][0] | (right >> dot & 1) * bits[dot][1]);
    if (code != BRAILLE && pen->x < pen->end) {
        attrset(palette_attributes(style, STYLE_PLAIN));
        mvaddnwstr(pen->y, pen->x, has_unicode ? &code : &(wchar_t){ ascii[(left | right) & 15] },
                   1);
    }
    pen->x++;
}

void pen_level(struct pen *pen, enum style style, double fraction, int row, int rows)
{
    int eighths = MAX(eighths_of(fraction, rows), fraction > 0) - 8 * (rows - 1 - row);
    if (eighths > 0)
        put(pen, style, eighths_up[has_unicode][MIN(eighths, 8)]);
    else
        pen->x++;
}

int paint_large(struct rect rect, enum style style, const char *number)
{
    /* An octal digit is a row of three dots, each two cells wide. */
    static const unsigned shapes[] = { 075557, 026227, 071747, 071717, 055711,
                                       074717, 074757, 071111, 075757, 075717 };
    int x = 0;
    for (; *number == '.' || (*number >= '0' && *number <= '9'); number++) {
        unsigned shape = *number == '.' ? 04 : shapes[*number - '0'];
        for (int dot = 0; dot < 3 * LARGE_ROWS; dot++) {
            struct pen pen = pen_at(rect, dot / 3);
            pen.x += x + dot % 3 * 2;
            pen_repeat(&pen, style, eighths_up[has_unicode][8],
                       shape >> (3 * LARGE_ROWS - 1 - dot) & 1 ? 2 : 0);
        }
        x += *number == '.' ? 4 : 8;
    }
    return x;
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
