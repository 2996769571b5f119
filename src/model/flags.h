/* The flags and variables of the engines that we know, by the setting that each decides. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Whose flags a program takes. To any other program, -t or -c may mean anything. */
enum dialect {
    FOREIGN = 0,
    LLAMA = 1,
    BENCH = 2,
    OLLAMA = 4, /* its runner */
    PYTHON = 8,
    PACKAGED = LLAMA | 16, /* llama.cpp's, after some that the user did not give */
    SERVER = 32,           /* with either: it has a prompt cache */
};

enum setting {
    BATCH,
    MICRO_BATCH,
    CONTEXT,
    SLOT_CONTEXT,
    PARALLEL,
    SHARED_CACHE, /* one for all slots */
    JOINT_STEPS,  /* continuous batching */
    THREADS,
    BATCH_THREADS,
    PLACEMENT, /* of threads on cores, and how they wait */
    FLASH,
    NO_FLASH,
    REPACK,
    NO_REPACK,
    CACHE_K,
    CACHE_V,
    CACHE_KV,
    CACHE_RAM,
    CACHE_PROMPT,
    CHECKPOINTS,
    GPU_SHARE,  /* what goes to a GPU, by hand */
    FIT,        /* or by --fit */
    SPLIT,      /* among GPUs, by hand, at which --fit gives up */
    SPLIT_MODE, /* likewise */
    DEVICES,
    SWA_FULL,
    DRAFTS,
    HOST,
    PORT,
    API_PREFIX,
    API_KEY_FILE,
    CONFIG_FILE, /* replaces all the others */

    /* The values from here on may look like a flag. */
    FREE_TEXT,
    PRIVATE_TEXT, /* a secret, a prompt or token ids: no output may have it, or the next */
    API_KEY,
    SETTINGS
};

extern const struct flag {
    enum setting setting;
    unsigned dialects;
    const char *names; /* spaced; with - for _, as llama.cpp takes either */
    const char *variable;
} flags[]; /* ends with null names */

/* By a program's name and its first two arguments, each of which may be null. */
enum dialect dialect_of(const char *program, const char *first, const char *second);

/* Null if that dialect has no flag of that name. */
const struct flag *flag_find(enum dialect dialect, const char *name, size_t length);

/* Its first for that setting, or null. Every build that has the setting knows its first name. */
const struct flag *flag_for(enum dialect dialect, enum setting setting);

/* Whether the next word, which may be null, is the value of a flag, which may be unknown. */
bool flag_takes(const struct flag *flag, const char *next);

/* Whether the text, with `fold` applied to each byte, is one of the spaced words. */
bool is_spelled(const char *spaced, const char *text, size_t length, int (*fold)(int));
