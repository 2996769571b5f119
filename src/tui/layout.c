#include "tui/layout.h"

#include "util/list.h"

enum { COLUMNS = 3, THREADS_PERCENT = 52, PAIRED_FROM_WIDTH = 76 };

/* Columns count from 1. */
enum { NOWHERE = 0, ACROSS = COLUMNS + 1 };

bool rect_holds(struct rect rect, int x, int y)
{
    return x >= rect.x && x < rect.x + rect.width && y >= rect.y && y < rect.y + rect.height;
}

struct rect rect_take(struct rect *from, int rows)
{
    struct rect taken = { from->x, from->y, from->width, CLAMP(rows, 0, from->height) };
    from->y += taken.height;
    from->height -= taken.height;
    return taken;
}

struct rect rect_take_last(struct rect *from, int rows)
{
    rows = CLAMP(rows, 0, from->height);
    from->height -= rows;
    return (struct rect){ from->x, from->y + from->height, from->width, rows };
}

struct rect rect_inset(struct rect rect, int columns)
{
    return (struct rect){ rect.x + columns, rect.y, MAX(rect.width - 2 * columns, 0), rect.height };
}

enum { LARGE, MEDIUM, TALL, SMALL, ARRANGEMENTS };

/* The first that the screen is large enough for. */
static const struct arrangement {
    int from_width, from_height;
    int edges[COLUMNS + 1]; /* of the columns, in percent */
    bool is_boxed;
} arrangements[ARRANGEMENTS] = {
    [LARGE] = { 170, 32, { 0, 46, 73, 100 }, true },
    [MEDIUM] = { 110, 32, { 0, 61, 100, 100 }, true },
    [TALL] = { 0, REQUESTS_FROM_HEIGHT, { 0, 100, 100, 100 }, false },
    [SMALL] = { 0, 0, { 0, 100, 100, 100 }, false },
};

/* clang-format off */
static const struct {
    int column[ARRANGEMENTS];
    int box_rows; /* that a box adds: its lower edge, and a row for a table's titles */
} homes[AREAS] = {
    [AREA_HEADER]     = { { ACROSS, ACROSS, ACROSS, ACROSS }, 0 },
    [AREA_STRIP]      = { { ACROSS, ACROSS, ACROSS, ACROSS }, 0 },
    [AREA_ENGINES]    = { { ACROSS, ACROSS, ACROSS, ACROSS }, 2 },
    [AREA_FINDING]    = { { ACROSS, ACROSS, ACROSS, ACROSS }, 0 },
    [AREA_SERVED]     = { { ACROSS, ACROSS, ACROSS, ACROSS }, 2 },
    [AREA_TOKENS]     = { { 1, 1, 1, 1 }, 1 },
    [AREA_OPS]        = { { 1, 1, 1, 1 }, 2 },
    [AREA_TOKEN_TIME] = { { 2, 2, 1, 0 }, 2 },
    [AREA_SHARES]     = { { 2, 2, 1, 0 }, 1 },
    [AREA_LAYERS]     = { { 2, 2, 1, 0 }, 1 },
    [AREA_ROLES]      = { { 3, 2, 0, 0 }, 2 },
    [AREA_CORES]      = { { 2, 2, 1, 0 }, 1 },
    [AREA_THREADS]    = { { 3, 2, 1, 1 }, 2 },
    [AREA_SYSCALLS]   = { { 3, 2, 1, 1 }, 2 },
    [AREA_GPUS]       = { { 1, 1, 1, 1 }, 2 },
    [AREA_MEMORY]     = { { 1, 1, 1, 1 }, 1 },
    [AREA_REQUESTS]   = { { 1, 1, 1, 0 }, 2 },
    [AREA_CLIENTS]    = { { 1, 1, 1, 0 }, 2 },
    [AREA_GAPS]       = { { 3, 0, 0, 0 }, 1 },
    [AREA_FOOTER]     = { { ACROSS, ACROSS, ACROSS, ACROSS }, 0 },
};

/* In the order in which a user would miss them. */
static const struct {
    enum area area; /* AREAS is the one in focus */
    int rows;
} claims[] = {
    { AREA_HEADER, 1 },   { AREA_TOKENS, 1 },     { AREA_TOKENS, 2 },   { AREA_FOOTER, 1 },
    { AREAS, 2 },         { AREA_ENGINES, 3 },    { AREA_FINDING, 1 },  { AREA_SERVED, 2 },
    { AREA_OPS, 4 },      { AREA_HEADER, 2 },     { AREA_TOKENS, 3 },   { AREAS, 4 },
    { AREA_ENGINES, 5 },  { AREA_GPUS, 2 },       { AREA_THREADS, 3 },  { AREA_SYSCALLS, 3 },
    { AREA_STRIP, 2 },
    { AREA_FINDING, 2 },  { AREA_SERVED, 3 },     { AREA_HEADER, 3 },   { AREA_FINDING, 3 },
    { AREA_FINDING, 4 },  { AREA_HEADER, 4 },     { AREA_GPUS, 3 },     { AREA_SERVED, 4 },
    { AREA_STRIP, 3 },
    { AREA_OPS, 5 },      { AREA_SERVED, 5 },     { AREA_TOKENS, 5 },   { AREA_MEMORY, 2 },
    { AREA_MEMORY, 3 },   { AREA_OPS, 6 },        { AREA_REQUESTS, 4 }, { AREA_TOKENS, 7 },
    { AREA_THREADS, 4 },  { AREA_ENGINES, 9 },    { AREA_CLIENTS, 3 },  { AREA_OPS, 8 },
    { AREA_MEMORY, 4 },   { AREA_MEMORY, 5 },     { AREA_CORES, 4 },    { AREA_SERVED, 7 },
    { AREA_SHARES, 7 },   { AREA_LAYERS, 4 },     { AREA_SYSCALLS, 4 }, { AREA_TOKEN_TIME, 8 },
    { AREA_ROLES, 8 },    { AREA_GAPS, 8 },
};

/* What is left is dealt out by the row, to those that want more. */
static const enum area turns[] = {
    AREA_OPS,     AREA_THREADS,  AREA_TOKENS, AREA_OPS,    AREA_SYSCALLS, AREA_GPUS, AREA_REQUESTS,
    AREA_ENGINES, AREA_TOKEN_TIME, AREA_ROLES, AREA_SHARES, AREA_CORES,   AREA_ROLES, AREA_LAYERS,
    AREA_GAPS,    AREA_THREADS,  AREA_OPS,    AREA_TOKENS, AREA_SERVED,   AREA_CLIENTS,
    AREA_MEMORY,
};
/* clang-format on */

static int arrangement_of(struct rect screen)
{
    int which = 0;
    while (screen.width < arrangements[which].from_width ||
           screen.height < arrangements[which].from_height)
        which++;
    return which;
}

bool layout_is_boxed(struct rect screen)
{
    return arrangements[arrangement_of(screen)].is_boxed;
}

/* Then the syscalls are beside the threads, and take no rows of their own. */
static bool is_paired(struct rect screen)
{
    return !layout_is_boxed(screen) && screen.width >= PAIRED_FROM_WIDTH;
}

static struct rect span_of(enum area area, struct rect screen)
{
    int which = arrangement_of(screen), column = homes[area].column[which];
    if (column == NOWHERE || column == ACROSS)
        return (struct rect){ .width = column == ACROSS ? screen.width : 0 };
    int from = arrangements[which].edges[column - 1], to = arrangements[which].edges[column];
    if (is_paired(screen) && area == AREA_THREADS)
        to = THREADS_PERCENT;
    if (is_paired(screen) && area == AREA_SYSCALLS)
        from = THREADS_PERCENT;
    int x = screen.width * from / 100;
    return (struct rect){ .x = x, .width = screen.width * to / 100 - x };
}

int layout_width(enum area area, struct rect screen)
{
    return span_of(area, screen).width;
}

struct plan {
    int which;
    bool is_paired;
    int wanted[AREAS];
    int rows[AREAS];       /* as `wanted` counts them */
    int left[COLUMNS + 1]; /* in each column */
};

static bool is_in(const struct plan *plan, enum area area, int column)
{
    int home = homes[area].column[plan->which];
    return home == column || home == ACROSS;
}

static int height_of(const struct plan *plan, enum area area, int rows)
{
    return rows && arrangements[plan->which].is_boxed ? rows + homes[area].box_rows : rows;
}

static enum area owner_of(const struct plan *plan, enum area area)
{
    return area == AREA_SYSCALLS && plan->is_paired ? AREA_THREADS : area;
}

/* Brings an area up to `rows`, or leaves it as it is. */
static bool claim(struct plan *plan, enum area area, int rows)
{
    int more = height_of(plan, area, rows) - height_of(plan, area, plan->rows[area]);
    if (more <= 0 || homes[area].column[plan->which] == NOWHERE)
        return false;
    for (int column = 1; column <= COLUMNS; column++)
        if (is_in(plan, area, column) && more > plan->left[column])
            return false;
    for (int column = 1; column <= COLUMNS; column++)
        plan->left[column] -= is_in(plan, area, column) ? more : 0;
    plan->rows[area] = rows;
    return true;
}

static void deal_rows(struct plan *plan)
{
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < COUNT_OF(turns); i++) {
            int rows = plan->rows[turns[i]];
            if (rows && rows < plan->wanted[turns[i]])
                grew |= claim(plan, turns[i], rows + 1);
        }
    }
    /* Where nothing wants more, the last panel reaches the footer all the same. */
    for (enum area area = AREA_FOOTER - 1; area >= AREA_TOKENS; area--)
        if (plan->rows[area])
            claim(plan, area, plan->rows[area] + plan->left[homes[area].column[plan->which]]);
}

static void place(struct rect areas[AREAS], const struct plan *plan, struct rect screen)
{
    int tops[ACROSS + 1] = { 0 };
    for (enum area area = 0; area < AREAS; area++) {
        areas[area] = span_of(area, screen);
        areas[area].y = tops[homes[area].column[plan->which]];
        areas[area].height = height_of(plan, area, plan->rows[area]);
        for (int column = 1; column <= ACROSS; column++)
            tops[column] += is_in(plan, area, column) ? areas[area].height : 0;
    }
    areas[AREA_FOOTER].y = screen.height - areas[AREA_FOOTER].height;
    areas[AREA_SYSCALLS].y = areas[owner_of(plan, AREA_SYSCALLS)].y;
    areas[AREA_SYSCALLS].height = areas[owner_of(plan, AREA_SYSCALLS)].height;
}

void layout_dashboard(struct rect areas[AREAS], struct rect screen, const int wanted[AREAS],
                      enum area focus)
{
    struct plan plan = { .which = arrangement_of(screen), .is_paired = is_paired(screen) };
    for (int column = 1; column <= COLUMNS; column++)
        plan.left[column] = screen.height;
    for (enum area area = 0; area < AREAS; area++)
        plan.wanted[owner_of(&plan, area)] = MAX(plan.wanted[owner_of(&plan, area)], wanted[area]);
    for (size_t i = 0; i < COUNT_OF(claims); i++) {
        enum area area = owner_of(&plan, claims[i].area == AREAS ? focus : claims[i].area);
        claim(&plan, area, MIN(claims[i].rows, plan.wanted[area]));
    }
    deal_rows(&plan);
    place(areas, &plan, screen);
}

void layout_stack(struct rect parts[], struct rect whole, const int wanted[], int count)
{
    int left = whole.height;
    for (int i = 0; i < count; i++)
        parts[i].height = 0;
    for (int before = -1; left != before;) {
        before = left;
        for (int i = 0; i < count && left; i++) {
            if (parts[i].height < wanted[i]) {
                parts[i].height++;
                left--;
            }
        }
    }
    for (int i = 0; i < count; i++)
        parts[i] = rect_take(&whole, i + 1 < count ? parts[i].height : whole.height);
}
