/* Text, bars and graphs, on any terminal: with or without colour and Unicode. */
#pragma once

#include "tui/layout.h"
#include "tui/palette.h"
#include "view/format.h"
#include "view/headline.h"

enum glyph {
    GLYPH_DOWN,
    GLYPH_UP,
    GLYPH_DOT,
    GLYPH_EDGE,
    GLYPH_RULE,
    GLYPH_HEAVY_RULE,
    GLYPH_TICK,
    GLYPH_SIDE_TICK,
    GLYPH_ORIGIN,
    GLYPH_TOP_LEFT,
    GLYPH_TOP_RIGHT,
    GLYPH_BOTTOM_LEFT,
    GLYPH_BOTTOM_RIGHT,
    GLYPH_CUT,
    GLYPH_CURSOR,
    GLYPH_MORE,
    GLYPH_LOAD, /* and the other parts of a request's time */
    GLYPH_FRONT,
    GLYPH_QUEUE,
    GLYPH_SHARED,
    GLYPH_ENCODE,
    GLYPH_PREFILL,
    GLYPH_DECODE,
    GLYPH_OTHER,
    GLYPH_STATE, /* the parts of the memory have these two as well */
    GLYPH_SAVED,
    GLYPH_START, /* the strip's */
    GLYPH_EXIT,
    GLYPH_RESTART,
    GLYPH_TIME,
};

/* Moves along one row, and draws nothing from `end` on. */
struct pen {
    int x, y, end;
};

/* Each only where the terminal has it. */
void paint_setup(bool color, bool unicode);

/* A row outside the rectangle gives a pen that draws nothing. */
struct pen pen_at(struct rect rect, int row);

/* These clean the text, and mark it where it is cut. */
void pen_text(struct pen *pen, enum style style, const char *text);
void pen_field(struct pen *pen, enum style style, const char *text, int width, bool to_right);

void pen_repeat(struct pen *pen, enum style style, const char *text, int count);

/* Leaves out the phrases that do not fit. With STYLE_PLAIN, the words round a figure are dim. */
void pen_headline(struct pen *pen, enum style style, const struct headline *line, bool to_right);
int paint_headline_width(const struct headline *line, int room);

void pen_bar(struct pen *pen, enum style style, double fraction, int width);

/* One cell of a stack of bands: `band` for so many eighths from the bottom, and then `above`. */
void pen_bands(struct pen *pen, enum phase phase, int band, int eighths, int above);

/* One cell of a graph. Each half has four dots, whose bits count from the bottom. */
enum { DOTS_ACROSS = 2, DOTS_UP = 4 };
void pen_dots(struct pen *pen, enum style style, unsigned left, unsigned right);

/* One cell of an upright bar that is `rows` high; row 0 is the top. More than 0 always shows. */
void pen_level(struct pen *pen, enum style style, double fraction, int row, int rows);

const char *paint_glyph(enum glyph glyph);
int paint_width(const char *text);

/* Digits and points, for the back of a room. Returns their width. */
enum { LARGE_ROWS = 5 };
int paint_large(struct rect rect, enum style style, const char *number);

/* Writes "12us" with a micro sign, where there is one. */
struct cell paint_micro(const char *text);

/* Takes the next line of at most `width` cells off the text. */
struct cell paint_wrap(const char **text, int width);
int paint_wrapped_rows(const char *text, int width);
void paint_paragraph(struct rect rect, enum style style, const char *text);
