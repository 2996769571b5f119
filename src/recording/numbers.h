/* The body of a frame is a series of numbers: LEB128, with each run of zeros as 0 and its length
 * less one. A snapshot is stored as its changes, so most of the numbers are zeros. */
#pragma once

#include "recording/frame.h"

/* What a snapshot may hold. Reader and writer both keep to these. */
enum {
    LAYOUT_NAME_SIZE = 64,
    MAX_LAYOUT_PARTS = 256,
    MAX_LAYOUT_FIELDS = 4096,
    MAX_FIELD_WIDTH = 4096,
    MAX_TEXT_LENGTH = 4096,
    MAX_SNAPSHOT_BYTES = 32 << 20,
    MAX_ENGINES_BYTES = 128 << 20, /* the largest snapshots of all engines together */
};

/* Where a row of a list starts from. Greater values pass over that many earlier rows, less one. */
enum { ROW_NEXT, ROW_NEW };

struct number_writer {
    struct bytes bytes;
    uint64_t zeros;
};

void put_number(struct number_writer *writer, uint64_t value);
void put_zeros(struct number_writer *writer, size_t count);

/* A null `before` stands for zeros. */
void put_changes(struct number_writer *writer, const uint64_t *before, const uint64_t *after,
                 size_t count);

/* Null stands for text that has not changed. */
void put_text(struct number_writer *writer, const char *text, size_t size);

/* Completes the bytes. */
void put_finish(struct number_writer *writer);

struct number_reader {
    const uint8_t *at, *end;
    uint64_t zeros;
    bool failed; /* from then on it gives zeros */
};

uint64_t get_number(struct number_reader *reader);

/* Passes over up to `most` values of that width, which is 0 for text, as long as they have not
 * changed. Returns how many. */
size_t skip_unchanged(struct number_reader *reader, size_t most, size_t width);

/* Applies changes to `count` values, or passes over them if `values` is null. */
void get_changes(struct number_reader *reader, uint64_t *values, size_t count);

/* Replaces the text with clean text, if it has changed. `text` may be null. */
void get_text(struct number_reader *reader, char *text, size_t size);

/* Whether the numbers were all there, and no more. */
bool get_finish(const struct number_reader *reader);
