/* How an engine was started, as far as that may be shown. */
#pragma once

#include "model/schema.h"

enum { INVOCATION_SIZE = 1536 };

struct invocation {
    TEXT line[INVOCATION_SIZE]; /* masked and quoted; empty for a program that we do not know */
    TEXT folder[256];           /* only if it has a relative path */
    GAUGE is_whole;             /* 1: to run it would start the same engine again */
    GAUGE is_contained;         /* 1: its paths are a container's */
};
