/* What an engine holds at one moment: ggml's buffers, and the sequences that llama.cpp has saved.
 */
#pragma once

#include "measure/memory/buffer_type.h"
#include "model/memory.h"
#include "target/engine.h"

/* The buffers of one device that are for the same thing. Each KV cache has its own. */
struct holding {
    char device[DEVICE_NAME_SIZE];
    enum memory_part part;
    const char *kind;
    uint64_t bytes, resident_bytes;
    uint64_t needed_bytes;    /* as in struct allocation */
    uint64_t quantised_width; /* the numbers in a layer's key, unless they are halves */
    uint64_t tensors; /* of a KV cache of llama.cpp's: the ggml context that has them, or 0 */
    uint64_t cells, streams; /* likewise. The first is for each of the second */
};

enum coverage {
    COVERS_FILES,   /* its memory cannot be read, or showed no buffer: only the mapped weights */
    COVERS_SURVEYS, /* the buffers that the surveyed graphs use */
    COVERS_HEAP,
};

/* Of the whole process. The others are parts of the first. */
struct kernel_counts {
    uint64_t resident_bytes, file_bytes, shared_bytes, locked_bytes;
};

struct inventory {
    LIST_OF(struct holding) holdings;
    enum coverage coverage;
    bool is_readable;
    bool is_interrupted; /* the walk of the heap did not reach its end */
    bool is_sampled;     /* the resident bytes are estimates */
    struct kernel_counts counts;
    bool has_half_masks;  /* attention's masks are made as halves, not converted to them */
    uint64_t score_heads; /* whose scores attention keeps in memory: none with flash attention */
};

typedef LIST_OF(uint64_t) address_list;

/* `surveyed` has ggml contexts that are known to be alive. False if the process has gone. */
bool inventory_take(struct inventory *inventory, const struct process *process,
                    const struct engine *engine, const address_list *surveyed);
