/* Errors for words that ggmltop does not take, which say what to type instead. Both are false. */
#pragma once

#include "util/error.h"

bool hint_for_option(const char *option, struct error *error);

/* For what is left after the options, with no -- before it. `words` ends with a null. */
bool hint_for_words(char *const *words, struct error *error);
