/* What a recording holds, in brief: its load, its marks and its slowest requests. A history's file
 * ends with that, in frames that other readers skip. For any other it is gathered by reading. */
#pragma once

#include <sys/types.h>

#include "model/snapshot.h"
#include "recording/frame.h"

enum { FILE_STRETCHES = 96, MOST_STRETCHES = 4096, MOST_MARKS = 65536 };

/* Zeroed, it has seen nothing. */
struct index {
    struct file_extent extent;
    stretch_list stretches;
    LIST_OF(struct mark) marks;
    past_request_list slowest;                 /* see past_requests_offer */
    uint64_t stretch_ns;                       /* the length up to which intervals join */
    double unfinished_ns[MOST_ENGINE_INDEXES]; /* see busy_between */
};

/* `earlier` is the engine's snapshot before, or null. Stretches join to stay within `most`. */
void index_add(struct index *index, const struct snapshot *earlier, const struct snapshot *later,
               size_t most);

/* Appends its frames and the end frame to `out`, whose first byte will be at `offset`. */
void index_write(struct index *index, off_t offset, struct bytes *out);

/* Each is false if the file has none that is whole. The first two fill their part of the index. */
bool index_read_load(struct index *index, int fd, const struct file_extent *extent);
bool index_read_slowest(struct index *index, int fd, const struct file_extent *extent);
bool index_read_extent(struct file_extent *extent, int fd, off_t size);

/* Leaves it as if zeroed. */
void index_free(struct index *index);
