/* The static ggmltop that goes to another machine. */
#pragma once

#include <stddef.h>

#include "util/error.h"

struct payload {
    const unsigned char *bytes;
    size_t size;
    char name[32]; /* made from the bytes, so that a device can tell whether it has them */
};

/* `machine` is what `uname -m` printed on `device`. */
bool payload_open(struct payload *payload, const char *device, const char *machine,
                  struct error *error);
void payload_close(struct payload *payload);
