/* Finds the graph node behind each of the labels that ggml's Vulkan back end puts round its ops. */
#pragma once

#include "hook/device_ops.h"

enum { LONGEST_LABEL = 256 };

/* Adds `text` to a hash, as far as its end or its size. */
static inline uint32_t hash_text(uint32_t hash, const char *text, uint32_t size)
{
    for (uint32_t i = 0; i < size && text[i]; i++)
        hash = (hash ^ (uint8_t)text[i]) * 0x01000193;
    return hash;
}

/* Gives each span its tensor and slot. False unless every label is a node's. */
bool match_labels(struct counting *counting);
