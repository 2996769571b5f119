/* The top of an engine's report: what a reader in a hurry should take away. */
#pragma once

#include "output/html.h"
#include "view/tables.h"

/* These take the scope of a whole run. */
void html_write_verdict(const struct html *html, const struct scope *scope);
void html_write_figures(const struct html *html, const struct scope *scope);
void html_write_findings(const struct html *html, const struct scope *scope);
void html_write_settings(const struct html *html, const struct scope *scope);
