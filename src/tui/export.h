/* The keys that save figures. Each writes a new CSV file for each table. */
#pragma once

#include "tui/ui.h"

void export_snapshot(struct ui *ui, int which); /* all of the page's tables */
void export_panel(struct ui *ui, int which);    /* the one in focus */
