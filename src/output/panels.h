/* Which tables --panel asks for. */
#pragma once

#include "util/error.h"
#include "view/table.h"

/* Whether each name is of a table that a report has, or else a comparison. */
bool panels_check(const char *panels, bool of_diff, struct error *error);

/* Whether the comma-separated `panels` have the class's key, its panel or "all". Null has all. */
bool panels_have(const char *panels, const struct table_class *class);
