#include "view/advice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "findings/remedy.h"
#include "util/text.h"

enum { LEAST_WIDTH = 8 };

enum kind { COMMAND, FLAGS, VARIABLE, PARAMETER, TRIAL };

static const struct {
    const char *name, *heading;
} kinds[] = {
    [COMMAND] = { "command", "These settings in one command" },
    [FLAGS] = { "flags", "These settings as llama.cpp's flags, for whatever starts it" },
    [VARIABLE] = { "variable", "For the environment of ollama serve" },
    [PARAMETER] = { "parameter", "For the model's Modelfile" },
    [TRIAL] = { "try", "To try it, with the engine stopped" },
};

struct advice {
    struct table *table;
    const struct snapshot *snapshot;
    struct remedy remedy;
    struct command command; /* as it runs now */
};

static void add_row(const struct advice *advice, enum kind kind, const char *text)
{
    size_t count = advice->table->rows.count;
    const struct advice_row *above = count ? table_row(advice->table, count - 1) : NULL;
    bool is_first = !above || above->kind != kinds[kind].name;
    const char *host = advice->snapshot->run.host;
    if (!text[0] || strlen(text) >= ADVICE_SIZE)
        return;
    struct advice_row *row = table_add(advice->table);
    row->kind = kinds[kind].name;
    TEXT_SET(row->text, text);
    if (is_first)
        TEXT_FORMAT(row->heading, "%s%s%s%s", kinds[kind].heading,
                    advice->snapshot->invocation.is_contained == true ? ", in its container" : "",
                    host[0] ? ", on " : "", host);
}

/* Frees the words. */
static void add_line(const struct advice *advice, enum kind kind, word_list *words)
{
    const char *folder = advice->snapshot->invocation.folder;
    word_list move = { 0 };
    words_add(&move, "cd");
    words_add(&move, folder);
    char *first = words_quote(&move), *second = words_quote(words),
         *both = xasprintf("%s && %s", first, second);
    add_row(advice, kind, folder[0] ? both : second);
    free(first);
    free(second);
    free(both);
    words_free(&move);
    words_free(words);
}

/* With a null `change`, --tune finds its own. */
static void add_trial(const struct advice *advice, bool is_server, const char *change)
{
    /* --load sends chats, which a model for embeddings does not take. */
    if ((change && !change[0]) || (is_server && advice->snapshot->setup.has_pooling == true))
        return;
    word_list shown = { 0 }, words = { 0 };
    command_mask(&advice->command, &shown);
    /* The variables go before ggmltop, where a change can overrule them. */
    size_t program = shown.count - advice->command.words.count;
    for (size_t i = 0; i < shown.count; i++) {
        if (i == program) {
            words_add(&words, "ggmltop");
            if (is_server) {
                words_add(&words, "--load");
                *LIST_ADD(words) = xasprintf("%" PRIu64, MAX(advice->remedy.clients, 1));
            }
            words_add(&words, change ? "--try" : "--tune");
            if (change)
                words_add(&words, change);
            words_add(&words, "--");
        }
        words_add(&words, shown.at[i]);
    }
    words_free(&shown);
    add_line(advice, TRIAL, &words);
}

static void advise_command(const struct advice *advice)
{
    struct command changed = { 0 };
    char change[MESSAGE_SIZE];
    command_copy(&changed, &advice->command);
    if (remedy_apply(&advice->remedy, &changed, change)) {
        word_list words = { 0 };
        command_mask(&changed, &words);
        add_line(advice, COMMAND, &words);
        add_trial(advice, changed.dialect & (SERVER | PYTHON),
                  remedy_is_all_flags(&advice->remedy, &advice->command) ? change : NULL);
    }
    command_free(&changed);
}

/* For an engine that another program starts, or whose command is not known in full. */
static void advise_flags(struct advice *advice)
{
    char change[MESSAGE_SIZE];
    if (advice->remedy.cores)
        advice->remedy.threads = advice->remedy.cores = 0;
    advice->remedy.fit &= remedy_is_all_flags(&advice->remedy, &advice->command);
    remedy_apply(&advice->remedy, &advice->command, change);
    if (advice->command.dialect != PYTHON)
        add_row(advice, FLAGS, change);
}

static void advise_ollama(const struct advice *advice)
{
    const struct remedy *remedy = &advice->remedy;
    const struct setup *setup = &advice->snapshot->setup;
    double slots = fmax(or_zero(setup->slots), 1),
           context = round((double)remedy->context / fmax((double)remedy->slots, slots));
    uint64_t batch = remedy->gap_batch ? remedy->gap_batch : remedy->batch;
    const struct {
        enum kind kind;
        bool is_due;
        const char *start;
        uint64_t number; /* or UNKNOWN for none */
    } settings[] = {
        { VARIABLE, remedy->slots, "OLLAMA_NUM_PARALLEL=", remedy->slots },
        { VARIABLE, remedy->cache_bits == 16, "OLLAMA_KV_CACHE_TYPE=f16", UNKNOWN },
        { VARIABLE, remedy->cache_bits == 8, "OLLAMA_KV_CACHE_TYPE=q8_0", UNKNOWN },
        { VARIABLE, remedy->limits_cache_ram, "LLAMA_ARG_CACHE_RAM=", remedy->cache_ram_mib },
        { VARIABLE, remedy->limits_checkpoints, "LLAMA_ARG_CTX_CHECKPOINTS=", remedy->checkpoints },
        { PARAMETER, remedy->threads, "PARAMETER num_thread ", remedy->threads },
        { PARAMETER, batch, "PARAMETER num_batch ", batch },
        { PARAMETER, context > ceil(or_zero(setup->context) / slots), "PARAMETER num_ctx ",
          (uint64_t)fmin(context, INT32_MAX) },
        { PARAMETER, remedy->fit, "PARAMETER num_gpu -1", UNKNOWN },
        { PARAMETER, remedy->no_drafts, "PARAMETER draft_num_predict 0", UNKNOWN },
    };
    char change[MESSAGE_SIZE] = "", text[64];
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (!settings[i].is_due)
            continue;
        TEXT_SET(text, settings[i].start);
        if (settings[i].number != UNKNOWN)
            TEXT_FORMAT(text, "%s%" PRIu64, text, settings[i].number);
        add_row(advice, settings[i].kind, text);
        if (settings[i].kind == VARIABLE)
            TEXT_FORMAT(change, "%s%s%s", change, change[0] ? " " : "", text);
    }
    add_trial(advice, true, change);
}

static void fill_advice(struct table *table, const struct scope *scope)
{
    if (!scope->findings || !scope->findings->count)
        return;
    const struct snapshot *snapshot = scope->delta;
    const char *line = snapshot->invocation.line;
    bool is_ollama = strcmp(snapshot->run.engine, "ollama") == 0;
    struct advice advice = { table, snapshot, .remedy = remedy_of_all(scope->findings, snapshot) };
    command_parse(&advice.command, line[0]     ? line
                                   : is_ollama ? "ollama serve"
                                               : snapshot->run.name);
    if (is_ollama && strcmp(snapshot->run.model, snapshot->run.model_file) != 0)
        *LIST_ADD(advice.command.variables) = xasprintf("GGMLTOP_MODEL=%s", snapshot->run.model);
    if (is_ollama)
        advise_ollama(&advice);
    else if (snapshot->invocation.is_whole == true)
        advise_command(&advice);
    else
        advise_flags(&advice);
    command_free(&advice.command);
}

static const struct column advice_columns[] = {
    DATA_COLUMN(advice_row, kind, UNIT_TEXT, "command, flags, variable, parameter or try"),
    DATA_COLUMN(advice_row, text, UNIT_TEXT, "the line to paste"),
    { 0 },
};

const struct table_class advice_table = {
    .key = "advice",
    .panel = "advice",
    .name_key = "kind",
    .row_size = sizeof(struct advice_row),
    .columns = advice_columns,
    .heading = "Advice",
    .fill = fill_advice,
};

struct cell advice_wrap(struct shell_rows *rows, int width)
{
    struct cell row;
    const char *start = rows->rest, *opening = rows->is_quoted ? "'" : "";
    size_t room = (size_t)CLAMP(width, LEAST_WIDTH, (int)sizeof row.text - 1) - strlen(opening);
    size_t length = strlen(start);
    if (length > room) {
        /* The best place to end is before a flag, then between words, and then anywhere. */
        bool is_quoted = rows->is_quoted, is_escaped = false;
        int best = 0;
        for (size_t i = 1; i < room; i++) {
            char last = start[i - 1];
            is_quoted ^= last == '\'' && !is_escaped;
            is_escaped = last == '\\' && !is_quoted && !is_escaped;
            int rank = is_quoted || last != ' ' ? 1 : start[i] == '-' && 2 * i > room ? 3 : 2;
            if (is_escaped || (start[i] & 0xc0) == 0x80 || rank < best || i + 1 + is_quoted > room)
                continue;
            best = rank;
            length = i;
            rows->is_quoted = is_quoted;
        }
    }
    rows->rest += length;
    TEXT_FORMAT(row.text, "%s%.*s%s", opening, (int)length, start,
                !*rows->rest      ? ""
                : rows->is_quoted ? "'\\"
                                  : "\\");
    return row;
}
