#include "tui/parts.h"

/* clang-format off */
static const struct part_look looks[TIME_PARTS] = {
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

static void draw_cells(struct pen *pen, const struct part_look *look, int count, bool is_dim)
{
    pen_repeat(pen, is_dim ? STYLE_DIM : look->style, paint_glyph(look->glyph), count);
}

unsigned stack_draw(struct pen *pen, const struct stack *stack, int width)
{
    double sum = 0;
    unsigned parts = 0;
    for (int part = 0, drawn = 0; part < stack->count && stack->whole > 0; part++) {
        sum += fmax(stack->sizes[part], 0);
        int cells = (int)lround(width * fmin(sum / stack->whole, 1)) - drawn;
        draw_cells(pen, &stack->looks[part], cells, stack->is_dim);
        parts |= (unsigned)(cells > 0) << part;
        drawn += cells;
    }
    return parts;
}

void stack_draw_key(struct pen *pen, const struct part_look *look, const char *name, bool is_dim)
{
    pen_text(pen, STYLE_DIM, " ");
    draw_cells(pen, look, 1, is_dim);
    pen_text(pen, STYLE_DIM, " ");
    pen_text(pen, STYLE_DIM, name);
    pen_text(pen, STYLE_DIM, " ");
}

const char *parts_meaning(enum time_part part)
{
    return looks[part].meaning;
}

void parts_draw_cells(struct pen *pen, enum time_part part, int count, bool is_dim)
{
    draw_cells(pen, &looks[part], count, is_dim);
}

unsigned parts_draw_bar(struct pen *pen, const struct request *request, int width, bool is_dim)
{
    double ns[TIME_PARTS];
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        ns[part] = or_zero(request_part(request, part));
    return stack_draw(
        pen, &(struct stack){ looks, ns, TIME_PARTS, request_seen_ns(request), is_dim }, width);
}

void parts_draw_legend(struct pen *pen, unsigned parts, bool is_dim)
{
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        if (parts >> part & 1)
            stack_draw_key(pen, &looks[part], time_part_names[part], is_dim);
}
