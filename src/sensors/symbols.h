/* Names the code in one ELF file. Only the functions' extents stay in memory. */
#pragma once

#include "model/machine.h"
#include "util/list.h"

struct extent {
    uint32_t offset, size; /* from the file's base */
    uint32_t name;         /* likewise; 0 for a function that only the unwind table has */
    uint32_t rank;         /* among names for one address, the lowest is used */
};

typedef LIST_OF(struct extent) extent_list;

struct symbols {
    int fd; /* or -1, and then every place is an offset */
    uint64_t base;
    char library[64];
    uint64_t address_less_offset; /* of its code */
    extent_list named, unnamed;   /* by offset */
};

/* Takes over `fd`, which may be -1. `code_offset` is that of any instruction in the file. */
void symbols_load(struct symbols *symbols, int fd, uint64_t base, uint64_t code_offset,
                  const char *path);
void symbols_free(struct symbols *symbols);

/* Names the function at an offset in the file, and returns for how many bytes that holds. */
uint64_t symbols_name(const struct symbols *symbols, uint64_t offset, struct function *function);

/* Without the parameters. What is not a C++ name is copied, and what is too long is cut. */
void symbols_demangle(char *to, size_t size, const char *name);
