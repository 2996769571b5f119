/* The report's section on memory: a stacked bar for each device, and the account. */
#pragma once

#include "output/html.h"
#include "view/tables.h"

void html_write_memory(const struct html *html, const struct scope *scope);
