/* The part of an engine's report that tells what its clients got, and where their time went. */
#pragma once

#include "output/html.h"
#include "view/tables.h"

/* Takes the scope of a whole run. False if no arrival was seen, so that it wrote nothing. */
bool html_write_waits(const struct html *html, const struct scope *scope);
