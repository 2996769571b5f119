#include "target/engine_settings.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model/command.h"
#include "model/schema.h"
#include "target/build_number.h"
#include "target/model_file.h"
#include "target/model_name.h"
#include "util/file.h"
#include "util/text.h"

enum { MAX_TEXT_BYTES = 1 << 20, MAX_DIGITS = 9, FIRST_BUILD_WITH_FIT = 7500 };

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

static enum dialect dialect_in(struct strings arguments)
{
    const char *program = take(&arguments), *first = take(&arguments), *second = take(&arguments);
    return dialect_of(program, first, second);
}

/* A flag with no value is passed over, since it is the value of some flag that we do not know. */
static void read_arguments(enum dialect dialect, struct strings arguments,
                           const char *values[SETTINGS])
{
    for (const char *argument; (argument = take(&arguments));) {
        size_t length = strcspn(argument, dialect & (OLLAMA | PYTHON) ? "=" : "");
        const struct flag *flag = flag_find(dialect, argument, length);
        if (!flag)
            continue;
        const char *value = NULL;
        if (flag->setting == NO_FLASH || flag->setting == NO_REPACK)
            value = "off";
        else if (argument[length])
            value = argument + length + 1;
        else if (flag_takes(flag, peek(arguments)))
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
        for (const struct flag *flag = flags; flag->names; flag++) {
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
           !(value && is_spelled(words->spellings, value, strlen(value), tolower)))
        words++;
    memcpy(word, words->word, SETTING_WORD_SIZE);
}

void engine_settings_parse(const char *arguments, size_t arguments_size, const char *environment,
                           size_t environment_size, struct engine_settings *settings)
{
    const char *values[SETTINGS] = { 0 };
    struct strings command = { arguments, arguments + arguments_size };
    enum dialect dialect = dialect_in(command);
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

/* The variables that a command needs to start the same engine. */
static const struct {
    const char *pattern;
    unsigned dialects;
} needed_variables[] = {
    { "LLAMA_ARG_*", LLAMA },
    { "LLAMA_CACHE=*", LLAMA | BENCH },
    { "GGML_*", LLAMA | BENCH | PYTHON },
    { "OMP_*", LLAMA | BENCH | PYTHON },
    { "*_VISIBLE_DEVICES=*", LLAMA | BENCH | PYTHON },
    { "LD_LIBRARY_PATH=*", LLAMA | BENCH | PYTHON },
    { "MODEL=*", PYTHON },
    { "N_*", PYTHON },
    { "OLLAMA_MODELS=*", OLLAMA },
    { "OLLAMA_HOST=*", OLLAMA },
    { "OLLAMA_KEEP_ALIVE=*", OLLAMA },
    { "OLLAMA_MAX_*", OLLAMA },
};

static bool is_needed(enum dialect dialect, const char *entry)
{
    size_t length = strcspn(entry, "=");
    bool is_among = false;
    for (size_t i = 0; i < COUNT_OF(needed_variables); i++)
        is_among |= needed_variables[i].dialects & dialect &&
                    fnmatch(needed_variables[i].pattern, entry, 0) == 0;
    for (const struct flag *flag = flags; flag->names; flag++)
        is_among |= flag->dialects & dialect && dialect != BENCH && flag->variable &&
                    strlen(flag->variable) == length && text_starts_with(entry, flag->variable);
    return is_among && word_is_variable(entry);
}

/* Whether `size` bytes hold it just as it is. */
static bool is_showable(const char *text, size_t size)
{
    char clean[INVOCATION_SIZE];
    text_clean(clean, MIN(size, sizeof clean), text, SIZE_MAX);
    return strcmp(clean, text) == 0;
}

void engine_invocation_parse(const char *arguments, size_t arguments_size, const char *environment,
                             size_t environment_size, const char *folder, bool is_ollama,
                             struct invocation *invocation)
{
    static const char ollama[] = "ollama\0serve"; /* people do not start its runner */
    struct strings words = { arguments, arguments + arguments_size },
                   entries = { environment, environment + environment_size };
    struct command command = { .first_flag = 1, .dialect = is_ollama ? OLLAMA : dialect_in(words) };
    *invocation = (struct invocation){ 0 };
    if (!command.dialect)
        return;
    if (command.dialect == OLLAMA)
        words = (struct strings){ ollama, ollama + sizeof ollama };
    bool is_whole = (command.dialect & PACKAGED) != PACKAGED;
    /* More words than this make too long a line anyway. */
    for (const char *word; command.words.count < INVOCATION_SIZE && (word = take(&words));)
        words_add(&command.words, word);
    for (const char *entry;
         command.variables.count < INVOCATION_SIZE && (entry = take(&entries));) {
        is_whole &= !text_starts_with(entry, ROUTER_VARIABLE);
        if (is_needed(command.dialect, entry))
            words_add(&command.variables, entry);
    }
    command_hide(&command);
    if (command_has_relative_path(&command)) {
        is_whole &= folder[0] == '/' && is_showable(folder, sizeof invocation->folder);
        TEXT_SET(invocation->folder, is_whole ? folder : "");
    }
    word_list shown = { 0 };
    command_mask(&command, &shown);
    char *line = words_quote(&shown);
    bool is_true = is_showable(line, sizeof invocation->line);
    FOR_EACH (word, shown)
        is_true &= is_showable(*word, sizeof invocation->line);
    TEXT_SET(invocation->line, is_true ? line : "");
    invocation->is_whole = is_whole && is_true;
    free(line);
    words_free(&shown);
    command_free(&command);
}

static bool has_other_root(const struct process *process)
{
    struct stat its, ours;
    return fstatat(process->dir, "root", &its, 0) == 0 && stat("/", &ours) == 0 &&
           !file_is_same(&its, &ours);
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
    char folder[PATH_MAX] = "";
    if (readlinkat(process->dir, "cwd", folder, sizeof folder - 1) < 0 ||
        text_ends_with(folder, " (deleted)"))
        folder[0] = '\0';
    engine_invocation_parse(arguments, arguments_size, environment, environment_size, folder,
                            engine->name && strcmp(engine->name, "ollama") == 0,
                            &settings->invocation);
    settings->invocation.is_contained = has_other_root(process);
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
