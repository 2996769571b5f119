/* The settings that decide an engine's speed, as it was asked for them. Its command line and
 * environment may hold a key or a prompt, so only whole numbers, words of ours and a masked command
 * come out. */
#pragma once

#include "model/invocation.h"
#include "target/engine.h"
#include "target/model_header.h"

enum { SETTING_WORD_SIZE = 8 };

/* What was not given is UNKNOWN or empty, never a default. */
struct engine_settings {
    uint64_t build; /* of llama.cpp */
    uint64_t batch, micro_batch, slots, threads;
    uint64_t context;                        /* in tokens, of all slots together */
    char flash_attention[SETTING_WORD_SIZE]; /* "on", "off" or "auto" */
    char cache_k[SETTING_WORD_SIZE], cache_v[SETTING_WORD_SIZE]; /* "q8_0" */
    uint64_t cache_ram_mib, checkpoints;                         /* either may be 0 */
    bool is_server, lifts_cache_ram;                             /* llama-server, and with -1 */
    bool is_tentative;  /* some are from OLLAMA_* variables, which a model or a request overrules */
    bool can_fit;       /* with no -ngl, it would put on the GPUs only what they have room for */
    bool splits_rows;   /* of each matrix among the GPUs */
    bool trims_windows; /* it is sure to give a sliding window's cache no more than that needs */
    bool no_repack;     /* it was told to leave the weights as they are in the file */
    struct model_header model;
    struct invocation invocation;
};

/* This reads the process's mappings and a symbol table: call it when the engine or model changes.
 */
void engine_settings_read(const struct process *process, const struct engine *engine,
                          struct engine_settings *settings);

/* All but the build, the model and the invocation. Each text is a run of NUL-ended strings, as in
 * procfs. */
void engine_settings_parse(const char *arguments, size_t arguments_size, const char *environment,
                           size_t environment_size, struct engine_settings *settings);

/* Likewise. `folder` is the process's own, or empty if that is not known. */
void engine_invocation_parse(const char *arguments, size_t arguments_size, const char *environment,
                             size_t environment_size, const char *folder, bool is_ollama,
                             struct invocation *invocation);
