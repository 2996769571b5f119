/* A table on the screen, with its order, its selection and its scrolling. */
#pragma once

#include "tui/paint.h"

struct pane {
    struct table table;
    const struct column *sort;
    bool inverted;
    size_t selected, first_shown;
    struct cell followed; /* the first cell of the row that the selection stays with, if any */
    int page_rows;        /* as last drawn */
    int most_rows;        /* so far: its height does not shrink, so the panes below stay put */
};

struct pane_look {
    const char *qualifier; /* after the first title: "decode" */
    char note[48];         /* on the title bar, where there is room: "12 s ago" */
    struct cell empty;     /* in place of rows */
    struct cell footnote;  /* under the rows */
    enum style bars;
    bool focused, dimmed, dense;
    bool shows_cursor; /* though it is not in focus */
};

void pane_init(struct pane *pane, const struct table_class *class);
void pane_fill(struct pane *pane, const struct scope *scope);

/* Null if there are no rows. */
const void *pane_selection(const struct pane *pane);
void pane_move(struct pane *pane, long rows);
void pane_rewind(struct pane *pane);

/* Goes to the next column that people can see, or with a `step` of -1 the one before. */
void pane_change_sort(struct pane *pane, int step);

/* With its title. */
int pane_wanted_rows(const struct pane *pane, const struct pane_look *look, int width);
void pane_draw(struct pane *pane, struct rect rect, const struct pane_look *look);
