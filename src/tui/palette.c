#include "tui/palette.h"

#include <curses.h>

enum { DEFAULT = -1, BLACK = 16, AMBER = 214, GREY = 244 };

struct look {
    short of_256, of_8;
    attr_t with_color, without_color;
};

/* The terminal's background is not known, so the colours of text are of middle brightness, with a
 * contrast of 3 or more to both black and white. Blue against orange, not green against red, tells
 * work from trouble. */
/* clang-format off */
static const struct look looks[STYLE_BANDS] = {
    [STYLE_PLAIN]   = { DEFAULT, DEFAULT,      A_NORMAL,  A_NORMAL },
    [STYLE_STRONG]  = { DEFAULT, DEFAULT,      A_BOLD,    A_BOLD },
    [STYLE_DIM]     = { GREY,    DEFAULT,      A_NORMAL,  A_DIM },
    [STYLE_FRAME]   = { GREY,    DEFAULT,      A_NORMAL,  A_DIM },
    [STYLE_TRACK]   = { GREY,    DEFAULT,      A_NORMAL,  A_DIM },
    [STYLE_WARNING] = { 166,     COLOR_RED,    A_BOLD,    A_BOLD },
    [STYLE_CHANGE]  = { 136,     COLOR_YELLOW, A_NORMAL,  A_UNDERLINE },
    [STYLE_BUSY]    = { 30,      COLOR_CYAN,   A_NORMAL,  A_NORMAL },
    [STYLE_BLOCKED] = { 166,     COLOR_RED,    A_NORMAL,  A_NORMAL },
    [STYLE_MEMORY]  = { 101,     COLOR_GREEN,  A_NORMAL,  A_NORMAL },
    [STYLE_CURSOR]  = { DEFAULT, DEFAULT,      A_REVERSE, A_REVERSE },
    [STYLE_BADGE]   = { BLACK,   COLOR_BLACK,  A_NORMAL,  A_REVERSE | A_BOLD },
};

/* Neighbours differ in brightness, which any eye can tell. */
static const struct {
    short shades[BANDS], of_8;
} hues[PHASES] = {
    [PHASE_DECODE]  = { { 33,  117, 25, GREY }, COLOR_BLUE },
    [PHASE_PREFILL] = { { 170, 219, 90, GREY }, COLOR_MAGENTA },
    [PHASE_GRAPH]   = { { 33,  117, 25, GREY }, COLOR_BLUE },
    [PHASE_DRAFT]   = { { 99,  147, 55, GREY }, COLOR_BLUE },
};
/* clang-format on */

static bool has_color;

enum style style_of_band(enum phase phase, int band)
{
    return STYLE_BANDS + phase * BANDS + band;
}

enum style style_of_phase(enum phase phase)
{
    return style_of_band(phase, 0);
}

void palette_setup(bool color)
{
    has_color = color && has_colors() && start_color() == OK && use_default_colors() == OK;
}

bool palette_has_shades(void)
{
    return has_color && COLORS == 256;
}

static struct look look_of(enum style style)
{
    if (style < STYLE_BANDS)
        return looks[style];
    unsigned phase = (style - STYLE_BANDS) / BANDS, band = (style - STYLE_BANDS) % BANDS;
    return (struct look){ hues[phase].shades[band], hues[phase].of_8, A_NORMAL, A_NORMAL };
}

static short color_of(enum style style)
{
    return palette_has_shades() ? look_of(style).of_256 : look_of(style).of_8;
}

unsigned palette_attributes(enum style style, enum style behind)
{
    static short pairs[STYLES][STYLES], used;
    if (!has_color || color_of(style) == DEFAULT)
        return look_of(style).without_color;
    if (!pairs[style][behind]) {
        short badge = palette_has_shades() ? AMBER : COLOR_YELLOW;
        pairs[style][behind] = ++used;
        init_pair(used, color_of(style), style == STYLE_BADGE ? badge : color_of(behind));
    }
    return look_of(style).with_color | COLOR_PAIR(pairs[style][behind]);
}
