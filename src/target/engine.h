/* The ggml in one process, recognised by what it maps and what those files export. */
#pragma once

#include "target/library.h"

struct engine_file {
    uint64_t device, inode;
    int fd;
    bool mapped; /* false after dlclose */
    bool is_program, is_ik;
    struct library library;
};

/* Files known to have no ggml, so that each is read once however many processes map it. */
typedef LIST_OF(uint64_t) plain_files;

/* Zeroed, it has seen nothing. */
struct engine {
    LIST_OF(struct engine_file) files; /* only ever grows, so an index stays good */
    unsigned sites;                    /* a bit for each kind that a mapped file has */
    const struct vocabulary *vocabulary;
    enum layout layout;
    const char *name; /* "llama.cpp"; null if there is no sign of ggml */
    char version[48], simd[128];
    char model[128], model_file[128]; /* the first is its file's name, unless a front has another */
    bool is_model_mapped;
    uint64_t model_bytes; /* 0 if unknown */
    bool is_ik;           /* its ggml is ik_llama.cpp's, which forked in 2024 */
    bool is_unoptimised;
    bool has_front; /* its parent takes the requests for it: ollama, or llama-server's router */
    bool has_device, has_hook, ops_linked_in; /* the last: called with no dynamic symbol between */
    char problem[MESSAGE_SIZE];               /* with reading its files */
};

#define SITE_BIT(kind) (1u << (kind))

/* The hook's name when it is mapped from memory, and what tells it under any other. */
#define HOOK_NAME "ggmltop-hook"
#define HOOK_SYMBOL "ggmltop_injection"

/* Looks at the process's mappings again. */
void engine_refresh(struct engine *engine, const struct process *process, plain_files *plain);
void engine_free(struct engine *engine);

/* Why no op can be timed, or null. */
const char *engine_why_no_ops(const struct engine *engine);
