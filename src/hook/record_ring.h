/* The hook's records, in shared memory. Writers never wait: they write over the oldest. Each reader
 * keeps its own place, and can tell what was written over. */
#pragma once

#include <stdbool.h>

#include "bpf/record.h"

enum { RECORD_CELLS = 8192, RECORD_CELL_BYTES = 88 };

struct record_cell {
    uint64_t stamp; /* twice its number from 1, plus 1 in a record's first cell; 0 while written */
    char bytes[RECORD_CELL_BYTES];
};

struct record_ring {
    uint64_t claimed;
    struct record_cell cells[RECORD_CELLS];
};

/* Whole cells are copied, so a record in memory has to fill its last. */
union padded_record {
    struct record record;
    char cells[sizeof(struct record) / RECORD_CELL_BYTES + 1][RECORD_CELL_BYTES];
};

static inline uint64_t record_cells(uint32_t size)
{
    return (size + RECORD_CELL_BYTES - 1) / RECORD_CELL_BYTES;
}

static inline void record_ring_write(struct record_ring *ring, const void *record, uint32_t size)
{
    uint64_t first = __atomic_fetch_add(&ring->claimed, record_cells(size), __ATOMIC_RELAXED);
    /* Backwards, so that a first cell that is ready means a whole record. */
    for (uint64_t i = record_cells(size); i--;) {
        struct record_cell *cell = &ring->cells[(first + i) % RECORD_CELLS];
        uint64_t done = i * RECORD_CELL_BYTES;
        __atomic_store_n(&cell->stamp, 0, __ATOMIC_RELAXED);
        __atomic_thread_fence(__ATOMIC_RELEASE);
        __builtin_memcpy(cell->bytes, (const char *)record + done,
                         size - done < RECORD_CELL_BYTES ? size - done : RECORD_CELL_BYTES);
        __atomic_store_n(&cell->stamp, 2 * (first + i + 1) + !i, __ATOMIC_RELEASE);
    }
}

static inline bool record_ring_copy(const struct record_ring *ring, uint64_t number, bool is_first,
                                    char *to)
{
    const struct record_cell *cell = &ring->cells[number % RECORD_CELLS];
    uint64_t before = __atomic_load_n(&cell->stamp, __ATOMIC_ACQUIRE);
    __builtin_memcpy(to, cell->bytes, RECORD_CELL_BYTES);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return before == 2 * (number + 1) + is_first &&
           __atomic_load_n(&cell->stamp, __ATOMIC_RELAXED) == before;
}

/* Copies the record at `*next`, or the first whole one after it, and moves on. False if there is
 * none yet. The ring may hold anything. */
static inline bool record_ring_read(const struct record_ring *ring, uint64_t *next,
                                    union padded_record *to)
{
    uint64_t claimed = __atomic_load_n(&ring->claimed, __ATOMIC_RELAXED);
    if (claimed - *next > RECORD_CELLS)
        *next = claimed - RECORD_CELLS;
    for (; *next != claimed; ++*next) {
        uint64_t stamp =
            __atomic_load_n(&ring->cells[*next % RECORD_CELLS].stamp, __ATOMIC_ACQUIRE);
        if (stamp / 2 <= *next && claimed - *next < RECORD_CELLS / 2)
            return false; /* claimed, and not yet written */
        bool whole = record_ring_copy(ring, *next, true, to->cells[0]) && to->record.size &&
                     to->record.size <= sizeof to->record;
        uint64_t cells = whole ? record_cells(to->record.size) : 0;
        for (uint64_t i = 1; i < cells; i++)
            whole &= record_ring_copy(ring, *next + i, false, to->cells[i]);
        if (whole && cells <= claimed - *next) {
            *next += cells;
            return true;
        }
    }
    return false;
}
