/* Allocation that ends the program, through exit(), when memory runs out. */
#pragma once

#include <stddef.h>

#include "util/error.h"

#define NEVER_NULL __attribute__((returns_nonnull))

/* For what another allocator has returned. */
NEVER_NULL void *xcheck(void *memory);

NEVER_NULL void *xcalloc(size_t count, size_t size);
NEVER_NULL void *xreallocarray(void *old, size_t count, size_t size);
NEVER_NULL char *xstrdup(const char *text);
NEVER_NULL PRINTF_LIKE(1) char *xasprintf(const char *format, ...);
