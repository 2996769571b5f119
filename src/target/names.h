/* What the target's own ggml calls its ops and types. Their numbers change between versions. */
#pragma once

#include "bpf/tally.h"
#include "target/code.h"

enum { NAME_SIZE = 32, MAX_NAMES = 256 };

struct name_table {
    char at[MAX_NAMES][NAME_SIZE]; /* letters, digits and underscores */
    uint32_t count;
};

/* Reads the table that an accessor such as ggml_op_name indexes. `first` and `second` are the
 * names that it is known to start with; the second tells the size of an entry, and may be null
 * for an array of strings. */
bool names_read(struct image *image, const instruction_list *accessor, const char *first,
                const char *second, struct name_table *table);

bool names_is(const struct image *image, uint64_t address, const char *expected);

/* NO_OP if it is not there. */
uint32_t names_find(const struct name_table *table, const char *name);

/* Words "rms_norm_mul" as "RMS_NORM+MUL", and returns the number of its first op, or NO_OP. */
uint32_t names_fuse(const struct name_table *ops, const char *parts, char *name, size_t size);
