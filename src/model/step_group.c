#include "model/step_group.h"

enum { EXACT_SIZES = 8, LEAST_DEPTH = 64 };

static uint64_t top_two_bits(uint64_t value)
{
    unsigned shift = 0;
    while (value >> shift > 3)
        shift++;
    return value >> shift << shift;
}

uint64_t step_size_class(uint64_t size)
{
    return size < EXACT_SIZES ? size : top_two_bits(size);
}

uint64_t step_depth_class(uint64_t depth)
{
    return top_two_bits(depth / LEAST_DEPTH) * LEAST_DEPTH;
}
