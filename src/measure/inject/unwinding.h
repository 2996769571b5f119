/* An unwinder asks the loader where the tables of a function are, and the loader has never heard of
 * injected code. unwinding.c runs inside the engine, between the two, and answers for that code. */
#pragma once

#include <stdint.h>

#define UNWINDING_SYMBOL "ggmltop_unwinding"

enum { IMAGE_UNWINDING, IMAGE_HOOK, IMAGES };

struct unwinding {
    uint64_t find_object, iterate; /* the real _dl_find_object and dl_iterate_phdr */
    struct injected_image {
        uint64_t start, end, segments, segment_count, frame_index;
        uint64_t link_map[5]; /* its public part: the bias, the name, and nulls */
    } images[IMAGES];
    char name[16];
};
