/* The settings that decide an engine's speed, as it was asked for them. Its command line and
 * environment may hold a key or a prompt, so only whole numbers and words of ours come out. */
#pragma once

#include "target/engine.h"

enum { SETTING_WORD_SIZE = 8 };

/* What was not given is UNKNOWN or empty, never a default. */
struct engine_settings {
    uint64_t build; /* of llama.cpp */
    uint64_t batch, micro_batch, slots, threads;
    uint64_t context;                        /* in tokens, of all slots together */
    char flash_attention[SETTING_WORD_SIZE]; /* "on", "off" or "auto" */
    char cache_k[SETTING_WORD_SIZE], cache_v[SETTING_WORD_SIZE]; /* "q8_0" */
    bool is_tentative; /* some are from OLLAMA_* variables, which a model or a request overrules */
};

/* This reads the process's mappings and a symbol table: call it when the engine has changed. */
void engine_settings_read(const struct process *process, const struct engine *engine,
                          struct engine_settings *settings);

/* All but the build. Each text is a run of strings that end in NULs, as procfs has them. */
void engine_settings_parse(const char *arguments, size_t arguments_size, const char *environment,
                           size_t environment_size, struct engine_settings *settings);
