/* Which tables --panel asks for. */
#pragma once

#include "view/table.h"

/* Whether the comma-separated `panels` have the class's key, its panel or "all". Null has all. */
bool panels_have(const char *panels, const struct table_class *class);
