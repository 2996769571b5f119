#include "measure/memory/heap.h"

#include <string.h>

/* A chunk begins with the size of the one before, if that is free, and then its own with flags. */
enum { HEADER = 16, LEAST_CHUNK = 32, PREVIOUS_IN_USE = 1, IS_MAPPED = 2, FLAGS = 7 };

/* A thread's arena has heaps at multiples of this, which begin with a struct heap_info. */
#define ARENA_BYTES (UINT64_C(64) << 20)

/* Before the first chunk are the arena's struct, or the thread variables of a static program. */
enum { LONGEST_PREFIX = 4096, PROVING_CHUNKS = 8, GGML_ALIGNMENT = 64 };

/* After so many bytes with no header, a mapping is another allocator's or a driver's. */
#define LONGEST_GAP (UINT64_C(64) << 20)

struct walk {
    struct space *space;
    block_visitor *visit;
    void *context;
};

/* 0 if there is no chunk at that place. */
static uint64_t header_at(struct space *space, uint64_t at)
{
    uint64_t header = 0;
    space_read(space, &header, sizeof header, at + 8);
    bool is_valid = !(header & (IS_MAPPED | 8)) && header >= HEADER && header < UINT64_C(1) << 46;
    return is_valid ? header : 0;
}

/* The last is the free rest, which may have grown since, or else two marks. */
static bool is_last(const struct space *space, uint64_t at, uint64_t size, uint64_t end)
{
    return at + 2 * LEAST_CHUNK > end || (at + size >= end && (at + size) % space->page == 0);
}

static bool starts_chunks(struct space *space, uint64_t at, uint64_t end)
{
    for (int i = 0; i < PROVING_CHUNKS; i++) {
        uint64_t header = header_at(space, at), size = header & ~(uint64_t)FLAGS;
        if (size < LEAST_CHUNK || (!i && !(header & PREVIOUS_IN_USE)))
            return false;
        if (is_last(space, at, size, end))
            return at + size == end || i;
        at += size;
    }
    return true;
}

static bool walk_chunks(const struct walk *walk, uint64_t start, uint64_t end)
{
    struct space *space = walk->space;
    uint64_t at = start;
    while (!starts_chunks(space, at, end))
        if ((at += HEADER) - start > LONGEST_PREFIX)
            return false;
    for (uint64_t header = header_at(space, at); header;) {
        uint64_t size = header & ~(uint64_t)FLAGS;
        if (is_last(space, at, size, end))
            return true;
        struct block block = { .address = at + HEADER, .size = size - 8 };
        bool is_read = block.size >= BLOCK_HEAD &&
                       space_read(space, block.words, sizeof block.words, block.address);
        at += size;
        header = at < end ? header_at(space, at) : 0;
        if (is_read && header & PREVIOUS_IN_USE)
            walk->visit(walk->context, &block);
    }
    return false;
}

/* A large block has a mapping of its own. An aligned one leaves the first header as it was. */
static void visit_mapped(const struct walk *walk, uint64_t at, uint64_t size)
{
    uint64_t inner[2] = { 0 };
    space_read(walk->space, inner, sizeof inner, at + GGML_ALIGNMENT - HEADER);
    uint64_t offset =
        inner[0] == GGML_ALIGNMENT - HEADER && inner[1] & IS_MAPPED ? GGML_ALIGNMENT : HEADER;
    struct block block = { .address = at + offset, .size = size - offset };
    if (space_read(walk->space, block.words, sizeof block.words, block.address))
        walk->visit(walk->context, &block);
}

/* The kernel joins neighbouring mappings, so any page may be the first of an arena or a block. */
static bool walk_mappings(const struct walk *walk, const struct region *region)
{
    uint64_t page = walk->space->page;
    bool is_whole = true;
    uint64_t end = MIN(region->end, region->start + LONGEST_GAP);
    for (uint64_t at = region->start, size;
         (at = space_next_resident(walk->space, at, end)) < end && walk->space->allowance > 0;
         at += size) {
        uint64_t words[4] = { 0 };
        space_read(walk->space, words, sizeof words, at);
        /* Since glibc 2.43, the size of a mapped chunk leaves its header out. */
        uint64_t mapped = (words[1] + HEADER) & ~(uint64_t)(2 * HEADER - 1);
        size = page;
        if (at % ARENA_BYTES == 0 && words[0] % ARENA_BYTES - 1 < GGML_ALIGNMENT && words[2] &&
            words[2] % page == 0 && words[2] <= words[3] && words[3] <= ARENA_BYTES) {
            size = words[2];
            is_whole &= walk_chunks(walk, at + sizeof words, at + size);
        } else if (words[0] <= 1 && (words[1] & FLAGS) == IS_MAPPED && mapped &&
                   mapped % page == 0 && mapped <= region->end - at) {
            size = mapped;
            visit_mapped(walk, at, size);
        }
        end = size == page ? end : MIN(region->end, at + size + LONGEST_GAP);
    }
    return is_whole;
}

bool heap_walk(struct space *space, block_visitor *visit, void *context)
{
    const struct walk walk = { space, visit, context };
    bool is_whole = true;
    FOR_EACH (region, space->regions) {
        if (region->kind == REGION_HEAP)
            is_whole &= walk_chunks(&walk, region->start, region->end);
        if (region->kind == REGION_ANONYMOUS)
            is_whole &= walk_mappings(&walk, region);
    }
    return is_whole && space->allowance > 0;
}
