/* The keys that save figures. Each writes a new CSV file for each table. */
#pragma once

#include "tui/ui.h"

void export_snapshot(struct ui *ui); /* all of the page's tables */
void export_panel(struct ui *ui);    /* the one in focus */
