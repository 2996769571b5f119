#include "target/engine_settings.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model/schema.h"
#include "target/build_number.h"
#include "target/model_file.h"
#include "util/file.h"
#include "util/text.h"

enum { MAX_TEXT_BYTES = 1 << 20, MAX_DIGITS = 9, FIRST_BUILD_WITH_FIT = 7500 };

/* Whose flags a program takes. To any other program, -t or -c may mean anything. */
enum dialect {
    FOREIGN = 0,
    LLAMA = 1,
    BENCH = 2,
    OLLAMA = 4,
    PYTHON = 8,
    PACKAGED = LLAMA | 16, /* llama.cpp's, after some that the user did not give */
    SERVER = 32,           /* with either: it has a prompt cache */
};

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

enum setting {
    BATCH,
    MICRO_BATCH,
    CONTEXT,
    SLOT_CONTEXT,
    PARALLEL,
    THREADS,
    FLASH,
    NO_FLASH,
    REPACK,
    NO_REPACK,
    CACHE_K,
    CACHE_V,
    CACHE_KV,
    CACHE_RAM,
    CHECKPOINTS,
    SPLIT,      /* among GPUs, by hand, at which --fit gives up */
    SPLIT_MODE, /* likewise */
    SWA_FULL,
    CONFIG_FILE, /* replaces all the others */
    FREE_TEXT,   /* may look like a flag */
    SETTINGS
};

static const struct flag {
    enum setting setting;
    unsigned dialects;
    const char *names; /* spaced; with - for _, as llama.cpp takes either */
    const char *variable;
} flags[] = {
    { BATCH, LLAMA | BENCH, "-b --batch-size", "LLAMA_ARG_BATCH" },
    { MICRO_BATCH, LLAMA | BENCH, "-ub --ubatch-size", "LLAMA_ARG_UBATCH" },
    { CONTEXT, LLAMA, "-c --ctx-size", "LLAMA_ARG_CTX_SIZE" },
    { PARALLEL, LLAMA, "-np --parallel", "LLAMA_ARG_N_PARALLEL" },
    { THREADS, LLAMA | BENCH, "-t --threads", "LLAMA_ARG_THREADS" },
    { FLASH, LLAMA | BENCH, "-fa --flash-attn", "LLAMA_ARG_FLASH_ATTN" },
    { NO_FLASH, LLAMA, "-no-fa --no-flash-attn", NULL },
    { REPACK, LLAMA | BENCH, "--repack", "LLAMA_ARG_REPACK" },
    { NO_REPACK, LLAMA, "-nr --no-repack", "LLAMA_ARG_NO_REPACK" },
    { CACHE_K, LLAMA | BENCH, "-ctk --cache-type-k", "LLAMA_ARG_CACHE_TYPE_K" },
    { CACHE_V, LLAMA | BENCH, "-ctv --cache-type-v", "LLAMA_ARG_CACHE_TYPE_V" },
    { CACHE_RAM, SERVER, "-cram --cache-ram", "LLAMA_ARG_CACHE_RAM" },
    { CHECKPOINTS, SERVER, "-ctxcp --ctx-checkpoints --swa-checkpoints",
      "LLAMA_ARG_CTX_CHECKPOINTS" },
    { SPLIT, LLAMA, "-ts --tensor-split", "LLAMA_ARG_TENSOR_SPLIT" },
    { SPLIT_MODE, LLAMA | BENCH, "-sm --split-mode", "LLAMA_ARG_SPLIT_MODE" },
    { SWA_FULL, LLAMA, "--swa-full", "LLAMA_ARG_SWA_FULL" },
    { FREE_TEXT, LLAMA,
      "-p --prompt -sys --system-prompt -r --reverse-prompt --in-prefix --in-suffix --api-key "
      "-hft --hf-token -a --alias --grammar --chat-template --dry-sequence-breaker",
      NULL },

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
    { FLASH, PYTHON, "--flash-attn", "FLASH_ATTN" },
    { CACHE_K, PYTHON, "--type-k", "TYPE_K" },
    { CACHE_V, PYTHON, "--type-v", "TYPE_V" },
    { CONFIG_FILE, PYTHON, "--config-file", "CONFIG_FILE" },
};

struct word {
    char word[SETTING_WORD_SIZE];
    const char *spellings; /* spaced */
};

static const struct word switch_words[] = {
    { "on", "on 1 true t yes y enabled" },
    { "off", "off 0 false f no n disabled" },
    { "auto", "auto -1" },
    { "", NULL },
};

/* llama-cpp-python takes the numbers of enum ggml_type. */
static const struct word type_words[] = {
    { "f32", "f32 0" },   { "f16", "f16 1" },        { "bf16", "bf16 30" }, { "q4_0", "q4_0 2" },
    { "q4_1", "q4_1 3" }, { "q5_0", "q5_0 6" },      { "q5_1", "q5_1 7" },  { "q6_0", "q6_0" },
    { "q8_0", "q8_0 8" }, { "iq4_nl", "iq4_nl 20" }, { "", NULL },
};

struct strings {
    const char *at, *end;
};

/* Null after the last whole one. */
static const char *take(struct strings *strings)
{
    const char *string = strings->at;
    const char *nul = string < strings->end ? memchr(string, 0, strings->end - string) : NULL;
    strings->at = nul ? nul + 1 : strings->end;
    return nul ? string : NULL;
}

static const char *peek(struct strings strings)
{
    return take(&strings);
}

static bool is_among(const char *spaced, const char *text, size_t length, int (*fold)(int))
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

static enum dialect dialect_of(struct strings arguments)
{
    const char *program = take(&arguments), *first = take(&arguments), *second = take(&arguments);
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

static const struct flag *find_flag(enum dialect dialect, const char *name, size_t length)
{
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        if (flag->dialects & dialect && is_among(flag->names, name, length, to_hyphen))
            return flag;
    return NULL;
}

static bool is_value(const char *argument)
{
    return argument && (argument[0] != '-' || isdigit((unsigned char)argument[1]));
}

/* A flag with no value is passed over, since it is the value of some flag that we do not know. */
static void read_arguments(enum dialect dialect, struct strings arguments,
                           const char *values[SETTINGS])
{
    for (const char *argument; (argument = take(&arguments));) {
        size_t length = strcspn(argument, dialect & (OLLAMA | PYTHON) ? "=" : "");
        const struct flag *flag = find_flag(dialect, argument, length);
        if (!flag)
            continue;
        const char *value = NULL;
        if (flag->setting == NO_FLASH || flag->setting == NO_REPACK)
            value = "off";
        else if (argument[length])
            value = argument + length + 1;
        else if (flag->setting == FREE_TEXT || is_value(peek(arguments)))
            value = take(&arguments);
        else if (flag->setting == FLASH || flag->setting == SWA_FULL)
            value = "on";
        const char **kept = &values[flag->setting == NO_FLASH ? FLASH : flag->setting];
        if (value) /* to llama-bench, a flag given twice is a list */
            *kept = dialect == BENCH && *kept ? "" : value;
    }
}

/* Returns whether it has added any. */
static bool read_variables(enum dialect dialect, struct strings environment,
                           const char *values[SETTINGS])
{
    bool added = false;
    for (const char *entry; (entry = take(&environment));) {
        for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
            if (!(flag->dialects & dialect) || !flag->variable || values[flag->setting] ||
                !text_starts_with(entry, flag->variable) || entry[strlen(flag->variable)] != '=')
                continue;
            values[flag->setting] = entry + strlen(flag->variable) + 1;
            added = true;
        }
    }
    return added;
}

static uint64_t to_count(const char *value)
{
    size_t digits = value ? strspn(value, "0123456789") : 0;
    return digits && digits <= MAX_DIGITS && !value[digits] ? strtoull(value, NULL, 10) : UNKNOWN;
}

/* 0 and -1 leave the choice to the engine. */
static uint64_t to_number(const char *value)
{
    uint64_t number = to_count(value);
    return number ? number : UNKNOWN;
}

static void to_word(char word[SETTING_WORD_SIZE], const struct word *words, const char *value)
{
    while (words->spellings &&
           !(value && is_among(words->spellings, value, strlen(value), tolower)))
        words++;
    memcpy(word, words->word, SETTING_WORD_SIZE);
}

void engine_settings_parse(const char *arguments, size_t arguments_size, const char *environment,
                           size_t environment_size, struct engine_settings *settings)
{
    const char *values[SETTINGS] = { 0 };
    struct strings command = { arguments, arguments + arguments_size };
    enum dialect dialect = dialect_of(command);
    read_arguments(dialect, command, values);
    /* An ollama that gives its runner flags has weighed the variables already. */
    bool has_variables =
        dialect != BENCH && !(dialect == OLLAMA && values[CONTEXT]) &&
        read_variables(dialect, (struct strings){ environment, environment + environment_size },
                       values);
    if (values[CONFIG_FILE])
        memset(values, 0, sizeof values);

    *settings = (struct engine_settings){
        .build = UNKNOWN,
        .batch = to_number(values[BATCH]),
        .micro_batch = to_number(values[MICRO_BATCH]),
        .slots = to_number(values[PARALLEL]),
        .threads = to_number(values[THREADS]),
        .context = to_number(values[CONTEXT]),
        .cache_ram_mib = to_count(values[CACHE_RAM]),
        .checkpoints = to_count(values[CHECKPOINTS]),
        .is_server = dialect & SERVER,
        .lifts_cache_ram = values[CACHE_RAM] && to_count(values[CACHE_RAM]) == UNKNOWN,
        .is_tentative = dialect == OLLAMA && has_variables,
        .can_fit = (dialect & ~SERVER) == LLAMA && !values[SPLIT] && !values[SPLIT_MODE],
        .trims_windows = dialect & LLAMA && !values[SWA_FULL],
        .splits_rows = values[SPLIT_MODE] && strcmp(values[SPLIT_MODE], "row") == 0,
    };
    char repack[SETTING_WORD_SIZE];
    to_word(repack, switch_words, values[NO_REPACK] ? "off" : values[REPACK]);
    settings->no_repack = strcmp(repack, "off") == 0;
    uint64_t slot_context = to_number(values[SLOT_CONTEXT]);
    if (slot_context != UNKNOWN && settings->slots != UNKNOWN)
        settings->context = slot_context * settings->slots;
    to_word(settings->flash_attention, switch_words, values[FLASH]);
    to_word(settings->cache_k, type_words, values[values[CACHE_KV] ? CACHE_KV : CACHE_K]);
    to_word(settings->cache_v, type_words, values[values[CACHE_KV] ? CACHE_KV : CACHE_V]);
}

/* One that does not fit counts as empty, since a flag in the rest could overrule any. */
static size_t read_whole(const struct process *process, const char *name, char *text)
{
    ssize_t size = file_read(process->dir, name, text, MAX_TEXT_BYTES);
    return size > 0 && size < MAX_TEXT_BYTES - 1 ? (size_t)size : 0;
}

static void read_model(const struct process *process, const mapping_list *maps,
                       struct model_header *header)
{
    struct model_file file;
    char *bytes = xcalloc(1, MODEL_HEADER_BYTES);
    int fd =
        model_file_find(process, maps, &file) ? file_open_regular(process->dir, file.path, 0) : -1;
    ssize_t size = fd < 0 ? 0 : pread(fd, bytes, MODEL_HEADER_BYTES, 0);
    model_header_parse(bytes, size > 0 ? (size_t)size : 0, header);
    file_close(&fd);
    free(bytes);
}

void engine_settings_read(const struct process *process, const struct engine *engine,
                          struct engine_settings *settings)
{
    char *arguments = xcalloc(2, MAX_TEXT_BYTES), *environment = arguments + MAX_TEXT_BYTES;
    size_t arguments_size = engine->name ? read_whole(process, "cmdline", arguments) : 0;
    size_t environment_size = arguments_size ? read_whole(process, "environ", environment) : 0;
    engine_settings_parse(arguments, arguments_size, environment, environment_size, settings);
    explicit_bzero(arguments, arguments_size);
    explicit_bzero(environment, environment_size);
    free(arguments);
    mapping_list maps = { 0 };
    maps_read(process, &maps);
    /* ik_llama.cpp counts its own builds. */
    if (engine->name && !engine->is_ik)
        settings->build = build_number_find(process, &maps);
    settings->can_fit &= figure(settings->build) >= FIRST_BUILD_WITH_FIT;
    read_model(process, &maps, &settings->model);
    maps_free(&maps);
}
