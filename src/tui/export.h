/* The snapshot key. */
#pragma once

#include "tui/ui.h"

/* Writes the page's rows, as last filled, to a new CSV file, and tells of it. */
void export_snapshot(struct ui *ui);
