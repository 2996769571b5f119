#include "model/flags.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "util/list.h"
#include "util/text.h"

/* Shell patterns. The first that fits counts. */
static const struct {
    const char *name;
    const char *argument; /* its first, or the one after -m; or null */
    enum dialect dialect;
} programs[] = {
    { "*", "llama_cpp.server", PYTHON },
    { "ollama*", "runner", OLLAMA },
    { "ollama_llama_server*", NULL, OLLAMA },
    { "com.docker.llama-server", NULL, PACKAGED | SERVER },
    { "*llamafile*", NULL, PACKAGED },
    { "ape*", "*llamafile*", PACKAGED }, /* its loader, as installed or as it unpacks itself */
    { ".ape*", "*llamafile*", PACKAGED },
    { "llama-bench*", NULL, BENCH },
    { "llama*", "bench", BENCH },
    { "llama-simple*", NULL, FOREIGN }, /* these two take a prompt as bare words */
    { "llama-run*", NULL, FOREIGN },
    { "llama-server*", NULL, LLAMA | SERVER },
    { "llama*", "serve*", LLAMA | SERVER },
    { "llama*", NULL, LLAMA },
};

/* Flags in one row take each other's place. */
const struct flag flags[] = {
    { BATCH, LLAMA | BENCH, "-b --batch-size", "LLAMA_ARG_BATCH" },
    { MICRO_BATCH, LLAMA | BENCH, "-ub --ubatch-size", "LLAMA_ARG_UBATCH" },
    { CONTEXT, LLAMA, "-c --ctx-size", "LLAMA_ARG_CTX_SIZE" },
    { PARALLEL, LLAMA, "-np --parallel", "LLAMA_ARG_N_PARALLEL" },
    { SHARED_CACHE, LLAMA, "-kvu --kv-unified -no-kvu --no-kv-unified", "LLAMA_ARG_KV_UNIFIED" },
    { JOINT_STEPS, LLAMA, "-cb --cont-batching -nocb --no-cont-batching",
      "LLAMA_ARG_CONT_BATCHING" },
    { THREADS, LLAMA | BENCH, "-t --threads", "LLAMA_ARG_THREADS" },
    { BATCH_THREADS, LLAMA, "-tb --threads-batch", NULL },
    { PLACEMENT, LLAMA | BENCH, "-C --cpu-mask -Cr --cpu-range", NULL },
    { PLACEMENT, LLAMA, "-Cb --cpu-mask-batch -Crb --cpu-range-batch", NULL },
    { PLACEMENT, LLAMA | BENCH, "--cpu-strict", NULL },
    { PLACEMENT, LLAMA, "--cpu-strict-batch", NULL },
    { PLACEMENT, LLAMA | BENCH, "--poll", NULL },
    { PLACEMENT, LLAMA, "--poll-batch", NULL },
    { FLASH, LLAMA | BENCH, "-fa --flash-attn", "LLAMA_ARG_FLASH_ATTN" },
    { NO_FLASH, LLAMA, "-no-fa --no-flash-attn", NULL },
    { REPACK, LLAMA | BENCH, "--repack", "LLAMA_ARG_REPACK" },
    { NO_REPACK, LLAMA, "-nr --no-repack", "LLAMA_ARG_NO_REPACK" },
    { CACHE_K, LLAMA | BENCH, "-ctk --cache-type-k", "LLAMA_ARG_CACHE_TYPE_K" },
    { CACHE_V, LLAMA | BENCH, "-ctv --cache-type-v", "LLAMA_ARG_CACHE_TYPE_V" },
    { CACHE_RAM, SERVER, "--cache-ram -cram", "LLAMA_ARG_CACHE_RAM" },
    { CACHE_PROMPT, SERVER, "--cache-prompt --no-cache-prompt", "LLAMA_ARG_CACHE_PROMPT" },
    { CHECKPOINTS, SERVER, "--ctx-checkpoints -ctxcp --swa-checkpoints",
      "LLAMA_ARG_CTX_CHECKPOINTS" },
    { GPU_SHARE, LLAMA | BENCH, "-ngl --gpu-layers --n-gpu-layers", "LLAMA_ARG_N_GPU_LAYERS" },
    { GPU_SHARE, LLAMA, "-cmoe --cpu-moe", "LLAMA_ARG_CPU_MOE" },
    { GPU_SHARE, LLAMA | BENCH, "-ncmoe --n-cpu-moe", "LLAMA_ARG_N_CPU_MOE" },
    { GPU_SHARE, LLAMA | BENCH, "-ot --override-tensor", "LLAMA_ARG_OVERRIDE_TENSOR" },
    { FIT, LLAMA, "--fit -fit", "LLAMA_ARG_FIT" },
    { SPLIT, LLAMA, "-ts --tensor-split", "LLAMA_ARG_TENSOR_SPLIT" },
    { SPLIT_MODE, LLAMA | BENCH, "-sm --split-mode", "LLAMA_ARG_SPLIT_MODE" },
    { DEVICES, LLAMA | BENCH, "-dev --device", "LLAMA_ARG_DEVICE" },
    { SWA_FULL, LLAMA, "--swa-full", "LLAMA_ARG_SWA_FULL" },
    { DRAFTS, LLAMA, "-md --model-draft --spec-draft-model", "LLAMA_ARG_SPEC_DRAFT_MODEL" },
    { DRAFTS, LLAMA, "-hfd -hfrd --hf-repo-draft --spec-draft-hf", NULL },
    { DRAFTS, LLAMA, "--spec-type --spec-default", "LLAMA_ARG_SPEC_TYPE" },
    { HOST, SERVER, "--host", "LLAMA_ARG_HOST" },
    { PORT, SERVER, "--port", "LLAMA_ARG_PORT" },
    { API_PREFIX, SERVER, "--api-prefix", "LLAMA_ARG_API_PREFIX" },
    { API_KEY_FILE, SERVER, "--api-key-file", "LLAMA_ARG_API_KEY_FILE" },
    { API_KEY, LLAMA, "--api-key", "LLAMA_API_KEY" },
    { FREE_TEXT, LLAMA, "-a --alias", NULL },
    { PRIVATE_TEXT, LLAMA | BENCH, "-hft --hf-token", NULL },
    { PRIVATE_TEXT, LLAMA, "-p --prompt", NULL },
    { PRIVATE_TEXT, LLAMA, "-sys --system-prompt", NULL },
    { PRIVATE_TEXT, LLAMA, "-r --reverse-prompt", NULL },
    { PRIVATE_TEXT, LLAMA, "--in-prefix", NULL },
    { PRIVATE_TEXT, LLAMA, "--in-suffix", NULL },
    { PRIVATE_TEXT, LLAMA, "--grammar -j --json-schema", NULL },
    { PRIVATE_TEXT, LLAMA, "--chat-template", NULL },
    { PRIVATE_TEXT, LLAMA, "--dry-sequence-breaker", NULL },
    { PRIVATE_TEXT, LLAMA, "-l --logit-bias", NULL },

    { BATCH, OLLAMA, "--batch-size", NULL },
    { CONTEXT, OLLAMA, "--ctx-size", NULL },
    { SLOT_CONTEXT, OLLAMA, "", "OLLAMA_CONTEXT_LENGTH" },
    { PARALLEL, OLLAMA, "--parallel", "OLLAMA_NUM_PARALLEL" },
    { THREADS, OLLAMA, "--threads", NULL },
    { FLASH, OLLAMA, "--flash-attn", "OLLAMA_FLASH_ATTENTION" },
    { CACHE_KV, OLLAMA, "--kv-cache-type", "OLLAMA_KV_CACHE_TYPE" },

    { BATCH, PYTHON, "--n-batch", "N_BATCH" },
    { MICRO_BATCH, PYTHON, "--n-ubatch", "N_UBATCH" },
    { CONTEXT, PYTHON, "--n-ctx", "N_CTX" },
    { THREADS, PYTHON, "--n-threads", "N_THREADS" },
    { BATCH_THREADS, PYTHON, "--n-threads-batch", "N_THREADS_BATCH" },
    { FLASH, PYTHON, "--flash-attn", "FLASH_ATTN" },
    { CACHE_K, PYTHON, "--type-k", "TYPE_K" },
    { CACHE_V, PYTHON, "--type-v", "TYPE_V" },
    { HOST, PYTHON, "--host", "HOST" },
    { PORT, PYTHON, "--port", "PORT" },
    { API_KEY, PYTHON, "--api-key", "API_KEY" },
    { CONFIG_FILE, PYTHON, "--config-file", "CONFIG_FILE" },
    { 0 },
};

bool is_spelled(const char *spaced, const char *text, size_t length, int (*fold)(int))
{
    for (size_t size; (size = strcspn(spaced, " ")); spaced += size + !!spaced[size]) {
        size_t same = 0;
        while (size == length && same < size && fold((unsigned char)text[same]) == spaced[same])
            same++;
        if (same == size)
            return true;
    }
    return false;
}

static int to_hyphen(int c)
{
    return c == '_' ? '-' : c;
}

enum dialect dialect_of(const char *program, const char *first, const char *second)
{
    if (second && strcmp(first, "-m") == 0)
        first = second;
    for (size_t i = 0; program && i < COUNT_OF(programs); i++) {
        const char *wanted = programs[i].argument;
        if (fnmatch(programs[i].name, text_base_name(program), 0) == 0 &&
            (!wanted || (first && fnmatch(wanted, first, 0) == 0)))
            return programs[i].dialect;
    }
    return FOREIGN;
}

const struct flag *flag_find(enum dialect dialect, const char *name, size_t length)
{
    for (const struct flag *flag = flags; flag->names; flag++)
        if (flag->dialects & dialect && is_spelled(flag->names, name, length, to_hyphen))
            return flag;
    return NULL;
}

const struct flag *flag_for(enum dialect dialect, enum setting setting)
{
    for (const struct flag *flag = flags; flag->names; flag++)
        if (flag->dialects & dialect && flag->setting == setting)
            return flag;
    return NULL;
}

bool flag_takes(const struct flag *flag, const char *next)
{
    return next && (next[0] != '-' || isdigit((unsigned char)next[1]) ||
                    (flag && flag->setting >= FREE_TEXT));
}
