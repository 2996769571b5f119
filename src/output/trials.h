/* The result of trials in each format. */
#pragma once

#include <stdio.h>

#include "view/trials.h"

void trials_write_text(FILE *out, const struct trials_result *result);
void trials_write_csv(FILE *out, const struct trials_result *result);
void trials_write_json(FILE *out, const struct trials_result *result);
void trials_write_page(FILE *out, const struct trials_result *result);
