/* The page of --report, for a live run or a replay. */
#pragma once

#include <stdio.h>

#include "output/digest.h"

/* `filter` and `sort` are as -f and --sort take them, or null. */
void html_write_report(FILE *out, const struct digest *digest, const char *filter,
                       const char *sort);
