/* Lists the blocks that glibc's malloc has given an engine, which runs on meanwhile. */
#pragma once

#include "measure/memory/space.h"

/* No smaller block is of interest, and a vocabulary has a million of them. */
enum { BLOCK_HEAD = 96 };

struct block {
    uint64_t address, size;
    uint64_t words[BLOCK_HEAD / 8]; /* its first */
};

typedef void block_visitor(void *context, const struct block *block);

/* False if some may have been missed: the heap changed under us, is swapped out or is too large. */
bool heap_walk(struct space *space, block_visitor *visit, void *context);
