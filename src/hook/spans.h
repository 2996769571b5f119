/* The ops that devices have done for one graph, however they were timed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MOST_SPANS = 8192 };

struct device_span {
    uint64_t start_ns, ns; /* by the host's clock */
    uint64_t idle_ns;      /* before it, in which its device had no commands */
    uint64_t tensor;       /* or 0, and then it goes by its label */
    uint32_t label;        /* the hash of its first op's name and that tensor's */
    uint16_t nodes;        /* that were fused */
    uint8_t slot;
    bool may_go_on; /* from the one before, which had the same label */
};

struct device_spans {
    uint32_t count;
    bool is_incomplete; /* some are missing */
    struct device_span at[MOST_SPANS];
};

enum { LONGEST_LABEL = 256 };

/* Adds `text` to a hash, as far as its end or its size. */
static inline uint32_t hash_text(uint32_t hash, const char *text, uint32_t size)
{
    for (uint32_t i = 0; i < size && text[i]; i++)
        hash = (hash ^ (uint8_t)text[i]) * 0x01000193;
    return hash;
}
