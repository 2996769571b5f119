/* A pane made ready for one frame: its title, its colours, and whether it is a table or a picture.
 */
#pragma once

#include "tui/ui.h"

struct panel {
    const struct ui *ui;
    enum pane_id id;
    struct pane *pane;
    struct pane_look look;
};

/* See chrome_advise_once for `advised`. */
void panel_prepare(struct panel *panel, struct ui *ui, enum pane_id id, bool *advised);

/* As layout_dashboard counts them. */
int panel_wanted_rows(const struct panel *panel, int width);
void panel_draw(const struct panel *panel, struct rect rect);
