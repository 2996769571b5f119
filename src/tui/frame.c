#include "tui/frame.h"

static void clear(struct pen pen, int width)
{
    pen.x--;
    pen_repeat(&pen, STYLE_PLAIN, " ", width && pen.x >= 0 ? width + 2 : 0);
}

void frame_label(struct pen *pen, enum style style, const char *text)
{
    clear(*pen, paint_width(text));
    pen_text(pen, style, text);
}

static void draw_edge(struct pen pen, enum style style, enum glyph left, enum glyph right)
{
    pen_repeat(&pen, style, paint_glyph(left), 1);
    pen_repeat(&pen, style, paint_glyph(GLYPH_RULE), pen.end - pen.x - 1);
    pen_repeat(&pen, style, paint_glyph(right), 1);
}

static void draw_box(struct rect rect, enum style style)
{
    draw_edge(pen_at(rect, 0), style, GLYPH_TOP_LEFT, GLYPH_TOP_RIGHT);
    for (int row = 1; row < rect.height - 1; row++) {
        struct pen pen = pen_at(rect, row);
        pen_repeat(&pen, style, paint_glyph(GLYPH_EDGE), 1);
        pen.x = pen.end - 1;
        pen_repeat(&pen, style, paint_glyph(GLYPH_EDGE), 1);
    }
    draw_edge(pen_at(rect, rect.height - 1), style, GLYPH_BOTTOM_LEFT, GLYPH_BOTTOM_RIGHT);
}

static void draw_words(struct pen *pen, const struct headline *line, bool to_right)
{
    int width = paint_headline_width(line, pen->end - pen->x);
    clear((struct pen){ to_right ? pen->end - width : pen->x, pen->y, pen->end + 1 }, width);
    pen_headline(pen, STYLE_PLAIN, line, to_right);
}

struct rect frame_draw(struct rect rect, const struct frame *frame)
{
    enum style style = frame->is_focused ? STYLE_PLAIN : STYLE_FRAME;
    if (rect.height < 1)
        return rect;
    if (frame->is_boxed)
        draw_box(rect, style);
    else
        draw_edge(pen_at(rect, 0), style, GLYPH_RULE, GLYPH_RULE);
    struct pen pen = pen_at(rect_inset(rect, frame->is_boxed ? 2 : 1), 0);
    draw_words(&pen, &frame->title, false);
    pen.x++;
    draw_words(&pen, &frame->figures, true);
    rect_take(&rect, 1);
    rect_take_last(&rect, frame->is_boxed);
    return rect_inset(rect, frame->is_boxed);
}
