/* An ELF program or library, read as data. Addresses are the file's own, before relocation. */
#pragma once

#include <stdint.h>

#include "target/maps.h"

struct image;

struct symbol {
    const char *name; /* untrusted; good until the visit returns */
    uint64_t address, size;
    uint64_t name_offset; /* where the name is in `fd` */
    bool is_exported;
};

/* Reads the ELF file that starts `base` bytes into `fd`, which stays the caller's, and open. */
struct image *image_open(int fd, uint64_t base, struct error *error);

/* Where the ELF file behind a mapping starts: at 0, unless it is mapped from inside an APK. */
uint64_t image_base(int fd, const mapping_list *maps, const struct mapping *mapping);

void image_close(struct image *image);

/* The part of `fd` that its segments load. */
void image_extent(const struct image *image, uint64_t *base, uint64_t *size);

/* EM_X86_64 or EM_AARCH64. */
int image_machine(const struct image *image);

/* Visits the defined functions of both symbol tables, so some of them twice. */
void image_functions(struct image *image, void (*visit)(const struct symbol *, void *context),
                     void *context);

bool image_find_variable(struct image *image, const char *name, uint64_t *address);

/* Whether the name of any symbol, defined or not, holds this short text. */
bool image_mentions(struct image *image, const char *text);

/* Where a short string is among the constants. */
bool image_find_string(struct image *image, const char *text, uint64_t *address);

/* Where .eh_frame_hdr is, whose table has the start of each function even in stripped code. */
bool image_unwind_index(const struct image *image, uint64_t *address);

/* Between addresses and offsets in `fd`. False for what no segment loads from the file. */
bool image_offset_of(const struct image *image, uint64_t address, uint64_t *offset);
bool image_address_of(const struct image *image, uint64_t offset, uint64_t *address);

/* Reads up to `size` bytes, as far as their segment goes, and returns how many. */
size_t image_read(const struct image *image, uint64_t address, void *bytes, size_t size);

/* Reads `count` pointers as the loader would set them. One that cannot be read is 0. */
void image_read_pointers(struct image *image, uint64_t address, uint64_t *pointers, size_t count);
