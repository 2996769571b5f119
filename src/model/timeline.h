/* How the slices of a timeline leave their source. */
#pragma once

#include "model/slice.h"
#include "model/snapshot.h"

struct op_identity {
    char name[OP_NAME_SIZE], device[DEVICE_NAME_SIZE];
};

struct slice_sink {
    /* The slice is untrusted, and its name need not end. `op` is clean, and null unless the
     * slice is an op. `dropped` is the number of slices lost since the call before. A null slice
     * only tells of those. */
    void (*take)(struct slice_sink *sink, const struct slice *slice, const struct op_identity *op,
                 uint32_t pid, uint64_t dropped);
};
