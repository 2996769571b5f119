/* The page of --report, for a live run or a replay. */
#pragma once

#include <stdio.h>

#include "output/report_data.h"

/* `filter` and `sort` are as -f and --sort take them, or null. */
void html_write_report(FILE *out, const struct report_data *data, const char *filter,
                       const char *sort, bool is_local_time);
