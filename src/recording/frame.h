/* The envelope of a recording: a signature, then checksummed frames. docs/recordings.md has it. */
#pragma once

#include <stdint.h>

#include "util/error.h"
#include "util/list.h"

#define RECORDING_MAGIC "\211GGMLTOP"

enum {
    RECORDING_VERSION = 1,
    RECORDING_MAGIC_SIZE = 8,
    SIGNATURE_SIZE = RECORDING_MAGIC_SIZE + 4,
    FRAME_HEAD_SIZE = 17,
    FRAME_MAX = 16 << 20,
};

/* A reader skips the kinds that it does not know. */
enum frame_kind {
    FRAME_LAYOUT = 'L',
    FRAME_SNAPSHOT = 'S',
    FRAME_INDEXED = 'P',
    FRAME_END = 'E',
    /* A history's index. */
    FRAME_LOAD = 'M',
    FRAME_SLOWEST = 'R',
    FRAME_EXTENT = 'X',
};

/* A zeroed one is empty. */
struct bytes {
    uint8_t *at;
    size_t count, capacity;
};

/* Makes room for `size` more bytes, counts them, and returns the first. */
NEVER_NULL uint8_t *bytes_extend(struct bytes *bytes, size_t size);
void bytes_append(struct bytes *bytes, const void *from, size_t size);
void bytes_free(struct bytes *bytes);

void signature_write(struct bytes *out);

/* False if the body is too large. */
bool frame_write(struct bytes *out, uint8_t kind, const struct bytes *body);

enum frame_result { FRAME_PARTIAL, FRAME_WHOLE, FRAME_BAD };

/* These two judge as much as has come, and their errors read on from the file's name. */
enum frame_result signature_read(const uint8_t *at, size_t size, struct error *error);

struct frame {
    uint8_t kind;
    size_t stored_size; /* with its head */
    struct bytes body;
};

enum frame_result frame_read(struct frame *frame, const uint8_t *at, size_t size,
                             struct error *error);
