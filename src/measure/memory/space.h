/* Reads an engine's address space without changing it: a page that is swapped out, or was never
 * used, is not touched, and neither is a device's mapping. */
#pragma once

#include "target/process.h"

enum { SPACE_WINDOW = 1 << 17, PAGEMAP_WINDOW = 512 };

enum region_kind {
    REGION_OTHER,
    REGION_ANONYMOUS, /* private and writable */
    REGION_HEAP,      /* the same, from brk */
    REGION_CODE,
    REGION_DATA, /* a private mapping of a file */
    REGION_MODEL,
};

struct region {
    uint64_t start, end;
    enum region_kind kind;
};

struct space {
    int memory, pagemap; /* or -1 */
    uint64_t page;
    LIST_OF(struct region) regions;
    int64_t allowance; /* the bytes that may still be read */

    uint64_t window_start, window_size, first_entry, entry_count;
    uint64_t entries[PAGEMAP_WINDOW];
    uint8_t window[SPACE_WINDOW];
};

/* Null if the process has gone, or its mappings cannot be seen. */
struct space *space_open(const struct process *process, const char *model_file);
void space_close(struct space *space);

enum region_kind space_kind(const struct space *space, uint64_t address);

/* Null if they cannot be had. They are good until the next read. */
const void *space_view(struct space *space, uint64_t address, size_t size);
bool space_read(struct space *space, void *to, size_t size, uint64_t address);

/* The first page from `address` on that is in memory, or at least `end`. */
uint64_t space_next_resident(struct space *space, uint64_t address, uint64_t end);

/* The bytes of a range that are in memory. Of every `stride` runs of pages, it looks at one. */
uint64_t space_resident(struct space *space, uint64_t address, uint64_t size, uint64_t stride);
