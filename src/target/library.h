/* What one mapped file has of ggml: probe sites, names and facts about its build. */
#pragma once

#include "target/names.h"

struct site {
    enum site_kind kind;
    uint64_t offset; /* in the file */
    bool cheap;
};

struct vocabulary {
    struct name_table ops, unary, glu, types;
};

enum layout { LAYOUT_UNCHECKED, LAYOUT_KNOWN, LAYOUT_UNKNOWN };

struct library {
    uint64_t base, extent; /* the bytes that it takes in its file */
    LIST_OF(struct site) sites;
    bool is_stripped;              /* a program that has ggml linked in, and no symbols */
    struct vocabulary *vocabulary; /* or null */
    enum layout layout;
    uint32_t members[MEMBERS];
    char fused[FUSED_SLOTS][NAME_SIZE]; /* "rms_norm_mul" */
    char version[48], simd[128];
    const char *engine; /* the program that this file gives away, or null */
    bool exports_ops, is_unoptimised;
    bool has_device; /* a back end that runs apart from the CPU */
    bool has_openvino;
};

void library_inspect(struct library *library, struct image *image, bool is_program);
bool library_has_ggml(const struct library *library);
void library_free(struct library *library);
