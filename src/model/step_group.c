#include "model/step_group.h"

enum { EXACT_SIZES = 8, LEAST_DEPTH = 64 };

/* clang-format off */
const struct field step_group_fields[] = {
    KEY(step_group, phase), KEY(step_group, size), KEY(step_group, depth),
    KEY(step_group, is_warm_up),
    COUNTER(step_group, steps), COUNTER(step_group, tokens), COUNTER(step_group, ns),
    COUNTER(step_group, undisturbed_ns),
    { 0 },
};
/* clang-format on */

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
