/* The page of --diff --report: before and after. */
#pragma once

#include <stdio.h>

#include "view/comparison.h"

/* There is a comparison for each pair of models. */
void html_write_comparisons(FILE *out, const struct comparison *comparisons, size_t count);
