/* Reads ggml's structs of function pointers, whose number differs between versions. */
#pragma once

#include "measure/memory/space.h"
#include "model/buckets.h"

struct buffer_type {
    uint64_t address;
    char name[DEVICE_NAME_SIZE]; /* as in llama.cpp's log: "CPU_Mapped", "CUDA0" */
};

/* Copies the `count` members that follow at least `least` functions, some of which may be null. */
bool members_after_functions(struct space *space, uint64_t address, size_t least, uint64_t *members,
                             size_t count);

/* False if there is none at that address. */
bool buffer_type_read(struct space *space, uint64_t address, struct buffer_type *type);

bool buffer_type_is_host(const struct buffer_type *type);
