/* The pages that are text: the help, the findings and the log. */
#pragma once

#include <limits.h>

#include "tui/ui.h"

/* A scroll position that stays at the end as the text grows. */
#define DOCUMENT_END (LONG_MAX / 2)

void texts_write_help(struct document *document, const struct ui *ui);
void texts_write_findings(struct document *document, const struct ui *ui);
void texts_write_log(struct document *document, const struct ui *ui);

/* Draws the page that is open, and brings its scroll position within the text. */
void texts_draw(struct ui *ui, struct rect rect);
