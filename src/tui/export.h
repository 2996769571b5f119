/* The keys that save figures. Each writes a new CSV file, and tells of it. */
#pragma once

#include "tui/ui.h"

void export_snapshot(struct ui *ui); /* all of the page's tables */
void export_panel(struct ui *ui);    /* the one in focus, with only its columns */
