/* A table on the screen, with its order, its selection and its scrolling. */
#pragma once

#include "tui/columns.h"
#include "tui/frame.h"
#include "tui/series.h"

struct pane {
    struct table table;
    struct table before; /* the baseline's rows */
    const struct column *sort;
    bool inverted;
    size_t selected, first_shown;
    struct cell followed; /* the first cell of the row that the selection stays with, if any */
    int most_rows;        /* so far: its height does not shrink, so the panes below stay put */

    /* As last drawn. */
    struct rect rect, titles, rows;
    struct fit fit;
};

struct pane_look {
    struct frame frame;    /* with no box, the columns' titles take the place of its words */
    const char *qualifier; /* after the first title: "decode" */
    char note[48];         /* on the upper edge, where there is room: "12 s ago" */
    struct cell empty;     /* in place of rows */
    struct cell footnote;  /* under the rows */
    enum style bars;
    const struct series *bands; /* if the rows are ops, whose bars have their bands' colours */
    enum phase phase;
    bool dimmed, dense, shows_cursor;
    bool has_legend; /* of its bars' parts: on the box, or on a last row with the frame's figures */
};

/* After the rows have been filled: sorts them, and finds the selected one again. */
void pane_order(struct pane *pane, bool folds_threads);

/* Null if there are no rows. */
const void *pane_selection(const struct pane *pane);
void pane_move(struct pane *pane, long rows);
void pane_rewind(struct pane *pane);

/* Goes to the next column that people can see, or with a `step` of -1 the one before. */
void pane_change_sort(struct pane *pane, int step);

/* By that column, or the other way round if it is the sorted one already. */
void pane_sort_by(struct pane *pane, const struct column *column);

/* The column whose title was drawn at that place, or null. */
const struct column *pane_title_at(const struct pane *pane, int x, int y);

/* With its title. */
int pane_wanted_rows(const struct pane *pane, const struct pane_look *look, int width);
void pane_draw(struct pane *pane, struct rect rect, const struct pane_look *look);
