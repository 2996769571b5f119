#include "tui/layout.h"

#include "util/list.h"

enum { SIDE_BY_SIDE_WIDTH = 76, THREADS_PERCENT = 57, TALLEST_GRAPH = 8, ROWS_PER_GRAPH_ROW = 10 };

struct plan {
    int rows[AREAS];
    int left;
    bool side_by_side; /* the syscalls take no rows of their own */
};

int layout_width(enum area area, int screen_width)
{
    int threads = screen_width * THREADS_PERCENT / 100;
    if (screen_width < SIDE_BY_SIDE_WIDTH || (area != AREA_THREADS && area != AREA_SYSCALLS))
        return screen_width;
    return area == AREA_THREADS ? threads : screen_width - threads - 1;
}

/* Brings an area up to `rows`, or leaves it as it is. */
static bool claim(struct plan *plan, enum area area, int rows)
{
    if (area == AREA_SYSCALLS && plan->side_by_side)
        area = AREA_THREADS;
    int more = rows - plan->rows[area];
    if (more <= 0 || more > plan->left)
        return false;
    plan->rows[area] = rows;
    plan->left -= more;
    return true;
}

/* In the order in which a user would miss them. */
static void claim_essentials(struct plan *plan, const int wanted[AREAS], enum area focus)
{
    const struct {
        enum area area;
        int rows;
    } claims[] = {
        { AREA_HEADER, 1 },
        { AREA_TOKENS, 1 },
        { AREA_TOKENS, 2 },
        { AREA_FOOTER, 1 },
        { focus, 2 },
        { AREA_ENGINES, 3 },
        { AREA_FINDING, 1 },
        { AREA_OPS, 4 },
        { AREA_HEADER, 2 },
        { AREA_TOKENS, 3 },
        { AREA_ENGINES, MIN(wanted[AREA_ENGINES], plan->left / 3 + 1) },
        { AREA_GPUS, 2 },
        { AREA_THREADS, 3 },
        { AREA_SYSCALLS, 3 },
        { AREA_FINDING, 2 },
        { AREA_HEADER, 3 },
        { AREA_FINDING, wanted[AREA_FINDING] },
        { AREA_TOKENS, wanted[AREA_TOKENS] },
        { AREA_HEADER, 4 },
        { AREA_GPUS, 3 },
        { AREA_REQUESTS, 3 },
    };
    for (size_t i = 0; i < COUNT_OF(claims); i++)
        claim(plan, claims[i].area, MIN(claims[i].rows, wanted[claims[i].area]));
}

/* The ops get two rows for each one that another table gets. */
static void grow_tables(struct plan *plan, const int wanted[AREAS])
{
    static const enum area turns[] = { AREA_OPS,  AREA_THREADS,  AREA_OPS,    AREA_SYSCALLS,
                                       AREA_GPUS, AREA_REQUESTS, AREA_ENGINES };
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < COUNT_OF(turns); i++) {
            int rows = plan->rows[turns[i]];
            if (rows && rows < wanted[turns[i]])
                grew |= claim(plan, turns[i], rows + 1);
        }
    }
}

static void place(struct rect areas[AREAS], const struct plan *plan, int width, int height, int gap)
{
    int y = 0;
    for (enum area area = 0; area < AREA_FOOTER; area++) {
        if (area != AREA_HEADER && area != AREA_FINDING && plan->rows[area])
            y += gap;
        areas[area] = (struct rect){ 0, y, layout_width(area, width), plan->rows[area] };
        y += plan->rows[area];
    }
    int footer = plan->rows[AREA_FOOTER];
    areas[AREA_FOOTER] = (struct rect){ 0, height - footer, width, footer };
    if (plan->side_by_side) {
        areas[AREA_SYSCALLS].x = areas[AREA_THREADS].width + 1;
        areas[AREA_SYSCALLS].y = areas[AREA_THREADS].y;
        areas[AREA_SYSCALLS].height = areas[AREA_THREADS].height;
    }
}

void layout_dashboard(struct rect areas[AREAS], int width, int height, const int wanted[AREAS],
                      enum area focus)
{
    struct plan plan = { .left = height, .side_by_side = width >= SIDE_BY_SIDE_WIDTH };
    int wants[AREAS];
    for (enum area area = 0; area < AREAS; area++)
        wants[area] = wanted[area];
    if (plan.side_by_side)
        wants[AREA_THREADS] = MAX(wants[AREA_THREADS], wants[AREA_SYSCALLS]);
    claim_essentials(&plan, wants, focus);

    /* The graphs and the gaps follow from the height alone, so they never jump. */
    int graph = CLAMP(height / ROWS_PER_GRAPH_ROW - 1, 1, TALLEST_GRAPH);
    int gaps = 3 + !plan.side_by_side + (plan.rows[AREA_GPUS] > 0) +
               (plan.rows[AREA_REQUESTS] > 0) + (plan.rows[AREA_ENGINES] > 0);
    int gap = graph > 1 && plan.left >= gaps;
    plan.left -= gap * gaps;
    if (graph > 1)
        claim(&plan, AREA_TOKENS, 1 + 2 * graph);
    grow_tables(&plan, wants);

    enum area last = AREA_REQUESTS;
    while (last > AREA_THREADS && !plan.rows[last])
        last--;
    if (plan.rows[last])
        claim(&plan, last, plan.rows[last] + plan.left);
    place(areas, &plan, width, height, gap);
}

struct rect layout_page(struct rect *header, struct rect *footer, int width, int height)
{
    int top = height >= 10 ? 2 : height >= 5, bottom = height >= 4;
    *header = (struct rect){ 0, 0, width, top };
    *footer = (struct rect){ 0, height - bottom, width, bottom };
    return (struct rect){ 0, top, width, height - top - bottom };
}

void layout_stack(struct rect parts[], struct rect whole, const int wanted[], int count)
{
    int left = whole.height;
    for (int i = 0; i < count; i++)
        parts[i] = (struct rect){ whole.x, 0, whole.width, 0 };
    for (int before = -1; left != before;) {
        before = left;
        for (int i = 0; i < count && left; i++) {
            if (parts[i].height < wanted[i]) {
                parts[i].height++;
                left--;
            }
        }
    }
    int gap = left >= count - 1;
    for (int i = 0, y = whole.y; i < count; i++) {
        parts[i].y = y;
        y += parts[i].height + gap;
    }
}
