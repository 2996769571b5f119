/* Our standard output or error, written only as fast as its reader takes it. Other programs share
 * the descriptor, so it cannot be made non-blocking. */
#pragma once

#include "recording/frame.h"

struct outlet {
    int fd;
    struct bytes waiting;
};

/* Writes what there is room for, waiting up to `timeout_ms` for it each time (-1: for ever). */
void outlet_flush(struct outlet *outlet, int timeout_ms);

void outlet_write(struct outlet *outlet, const char *bytes, size_t size);
