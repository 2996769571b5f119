/* Refuses a command line whose outputs would write over each other, or over a file in use. */
#pragma once

#include "app/options.h"

/* Touches nothing. */
bool files_check(const struct options *options, struct error *error);
