/* How the slices of a timeline leave their source. */
#pragma once

#include "model/slice.h"

struct slice_sink {
    /* The slice is untrusted, and its name need not end. `op_name` is clean, and null unless the
     * slice is an op. `dropped` is the number of slices lost since the call before. A null slice
     * only tells of those. */
    void (*take)(struct slice_sink *sink, const struct slice *slice, const char *op_name,
                 uint32_t pid, uint64_t dropped);
};
