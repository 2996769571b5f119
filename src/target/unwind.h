/* The functions of a file with no symbols. Its unwind table still has their extents. */
#pragma once

#include "target/image.h"

enum { MAX_UNWOUND = 200000 };

/* Visits up to MAX_UNWOUND of them, by address, each with a null name. */
void unwind_functions(const struct image *image,
                      void (*visit)(const struct symbol *, void *context), void *context);
