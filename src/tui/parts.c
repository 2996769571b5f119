#include "tui/parts.h"

/* clang-format off */
static const struct {
    enum glyph glyph;
    enum style style;
    const char *meaning;
} looks[TIME_PARTS] = {
    [TIME_LOAD]    = { GLYPH_LOAD,    STYLE_MEMORY,  "loading or waking the model" },
    [TIME_FRONT]   = { GLYPH_FRONT,   STYLE_BUSY,    "work before the model" },
    [TIME_QUEUE]   = { GLYPH_QUEUE,   STYLE_BLOCKED, "waiting for a slot or a step" },
    [TIME_SHARED]  = { GLYPH_SHARED,  STYLE_BLOCKED, "other requests' prompts" },
    [TIME_ENCODE]  = { GLYPH_ENCODE,  STYLE_PREFILL, "its images or sound" },
    [TIME_PREFILL] = { GLYPH_PREFILL, STYLE_PREFILL, "its prompt" },
    [TIME_DECODE]  = { GLYPH_DECODE,  STYLE_DECODE,  "its answer" },
    [TIME_OTHER]   = { GLYPH_OTHER,   STYLE_DIM,     "caches, and anything else" },
};
/* clang-format on */

const char *parts_meaning(enum time_part part)
{
    return looks[part].meaning;
}

void parts_draw_cells(struct pen *pen, enum time_part part, int count, bool is_dim)
{
    pen_repeat(pen, is_dim ? STYLE_DIM : looks[part].style, paint_glyph(looks[part].glyph), count);
}

unsigned parts_draw_bar(struct pen *pen, const struct request *request, int width, bool is_dim)
{
    double all_ns = request_seen_ns(request), ns = 0;
    unsigned parts = 0;
    int drawn = 0;
    for (enum time_part part = 0; part < TIME_PARTS && all_ns > 0; part++) {
        ns += or_zero(request_part(request, part));
        int cells = (int)lround(width * ns / all_ns) - drawn;
        parts_draw_cells(pen, part, cells, is_dim);
        parts |= (unsigned)(cells > 0) << part;
        drawn += cells;
    }
    return parts;
}

void parts_draw_legend(struct pen *pen, unsigned parts, bool is_dim)
{
    for (enum time_part part = 0; part < TIME_PARTS; part++) {
        if (!(parts >> part & 1))
            continue;
        pen_text(pen, STYLE_DIM, " ");
        parts_draw_cells(pen, part, 1, is_dim);
        pen_text(pen, STYLE_DIM, " ");
        pen_text(pen, STYLE_DIM, time_part_names[part]);
        pen_text(pen, STYLE_DIM, " ");
    }
}
