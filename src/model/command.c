#include "model/command.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

#define SPACES " \t\r\n"
#define NAME_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

void words_add(word_list *words, const char *word)
{
    char *copy = xstrdup(word); /* first, as it may be one of the list's */
    *LIST_ADD(*words) = copy;
}

void words_free(word_list *words)
{
    FOR_EACH (word, *words) {
        if (*word)
            explicit_bzero(*word, strlen(*word)); /* it may be a secret */
        free(*word);
    }
    LIST_FREE(*words);
}

static const char *word_at(const word_list *words, size_t index)
{
    return index < words->count ? words->at[index] : NULL;
}

static void cut(word_list *words, size_t index, size_t count)
{
    for (size_t i = index; i < index + count; i++)
        free(words->at[i]);
    words->count -= count;
    memmove(words->at + index, words->at + index + count,
            (words->count - index) * sizeof *words->at);
}

static void insert(word_list *words, size_t index, const char *word)
{
    words_add(words, word);
    char *added = words->at[words->count - 1];
    memmove(words->at + index + 1, words->at + index,
            (words->count - 1 - index) * sizeof *words->at);
    words->at[index] = added;
}

bool word_is_variable(const char *word)
{
    return word[0] != '=' && !isdigit((unsigned char)word[0]) &&
           word[strspn(word, NAME_BYTES)] == '=';
}

void command_init(struct command *command, char *const *words)
{
    *command = (struct command){ .first_flag = 1 };
    for (; *words; words++)
        words_add(&command->words, *words);
    const word_list *all = &command->words;
    for (size_t i = 0; i < all->count && !command->dialect; i++) {
        /* A model's file may have a program's name. */
        if (i && (text_ends_with(all->at[i], ".gguf") || strcmp(all->at[i - 1], "-m") == 0))
            continue;
        command->dialect = dialect_of(all->at[i], word_at(all, i + 1), word_at(all, i + 2));
        command->first_flag = command->dialect ? i + 1 : 1;
    }
    if (!command->dialect && all->count > 2 && text_ends_with(all->at[0], "sh") &&
        strcmp(all->at[1], "-c") == 0)
        command->first_flag = 3;
}

void command_copy(struct command *to, const struct command *from)
{
    struct command copy = { .first_flag = from->first_flag, .dialect = from->dialect };
    FOR_EACH (word, from->variables)
        words_add(&copy.variables, *word);
    FOR_EACH (word, from->words)
        words_add(&copy.words, *word);
    command_free(to);
    *to = copy;
}

void command_free(struct command *command)
{
    words_free(&command->variables);
    words_free(&command->words);
}

static bool are_same(const word_list *one, const word_list *other)
{
    bool is_same = one->count == other->count;
    for (size_t i = 0; is_same && i < one->count; i++)
        is_same = strcmp(one->at[i], other->at[i]) == 0;
    return is_same;
}

bool command_is_same(const struct command *one, const struct command *other)
{
    return are_same(&one->words, &other->words) && are_same(&one->variables, &other->variables);
}

/* A flag with its value, or a word that is neither. */
struct item {
    const struct flag *flag; /* null if it is not known */
    const char *name, *value;
    size_t length; /* of the name */
    size_t words;
};

static struct item item_at(const word_list *words, size_t index, enum dialect dialect)
{
    const char *name = words->at[index];
    struct item item = { .name = name, .length = strcspn(name, "="), .words = 1 };
    if (flag_takes(NULL, name))
        return (struct item){ .name = name, .words = 1 };
    item.flag = flag_find(dialect, name, item.length);
    if (name[item.length])
        item.value = name + item.length + 1;
    else if (flag_takes(item.flag, word_at(words, index + 1)))
        item.value = words->at[index + item.words++];
    return item;
}

static enum setting setting_of(const struct flag *flag)
{
    return flag->setting == NO_FLASH ? FLASH : flag->setting == NO_REPACK ? REPACK : flag->setting;
}

static bool decide_the_same(const struct item *one, const struct item *other)
{
    if (one->flag && other->flag)
        return one->flag == other->flag || (one->flag->setting != other->flag->setting &&
                                            setting_of(one->flag) == setting_of(other->flag));
    return one->length && one->length == other->length &&
           strncmp(one->name, other->name, one->length) == 0;
}

/* Not by wordexp, which would expand them. False if a quote is left open. */
static bool split(const char *change, struct command *parts)
{
    char *word = xstrdup(change), quote = 0;
    for (const char *at = change; *(at += strspn(at, SPACES));) {
        size_t length = 0;
        for (; *at && (quote || !strchr(SPACES, *at)); at++) {
            if (*at == '\\' && at[1] && (!quote || (quote == '"' && strchr("\"\\", at[1]))))
                word[length++] = *++at;
            else if (quote ? *at == quote : *at == '\'' || *at == '"')
                quote = quote ? '\0' : *at;
            else
                word[length++] = *at;
        }
        word[length] = '\0';
        words_add(!parts->words.count && word_is_variable(word) ? &parts->variables : &parts->words,
                  word);
    }
    free(word);
    return !quote;
}

void command_parse(struct command *command, const char *line)
{
    struct command parts = { 0 };
    split(line + (text_starts_with(line, "env ") ? strlen("env ") : 0), &parts);
    LIST_ADD(parts.words);
    command_init(command, parts.words.at);
    command->variables = parts.variables;
    words_free(&parts.words);
}

bool change_is_whole(const char *change)
{
    struct command parts = { 0 };
    bool is_whole = split(change, &parts);
    command_free(&parts);
    return is_whole;
}

static bool remove_variable(struct command *command, const char *name, size_t length)
{
    size_t count = command->variables.count;
    for (size_t i = count; i-- > 0;)
        if (strncmp(command->variables.at[i], name, length) == 0 &&
            command->variables.at[i][length] == '=')
            cut(&command->variables, i, 1);
    return command->variables.count < count;
}

/* Takes out the like of `new` before `*end`, and returns where the last was, or else the end. */
static size_t make_place(struct command *command, const struct item *new, size_t *end)
{
    size_t place = SIZE_MAX;
    for (size_t i = command->first_flag; i < *end;) {
        struct item old = item_at(&command->words, i, command->dialect);
        if (!decide_the_same(&old, new)) {
            i += old.words;
            continue;
        }
        /* After a switch that we do not know may come a word of its own, such as a file. */
        size_t words = old.flag || new->value ? old.words : 1;
        cut(&command->words, place = i, words);
        *end -= MIN(words, *end - i);
    }
    return MIN(place, command->words.count);
}

void command_apply(struct command *command, const char *change)
{
    struct command parts = { 0 };
    split(change, &parts);
    FOR_EACH (variable, parts.variables) {
        remove_variable(command, *variable, strcspn(*variable, "="));
        words_add(&command->variables, *variable);
    }
    size_t end = command->words.count;
    for (size_t i = 0; i < parts.words.count;) {
        const struct item new = item_at(&parts.words, i, command->dialect);
        /* A flag that the change repeats, such as --lora, is meant twice. */
        bool is_repeated = false;
        for (size_t j = 0; j < i; j++)
            is_repeated |= strcmp(parts.words.at[j], new.name) == 0;
        size_t place = is_repeated ? command->words.count : make_place(command, &new, &end);
        end += place <= end && place < command->words.count ? new.words : 0;
        for (size_t j = 0; j < new.words; j++)
            insert(&command->words, place + j, parts.words.at[i++]);
    }
    command_free(&parts);
}

void command_run_by(struct command *command, const char *program, const char *argument)
{
    insert(&command->words, 0, program);
    insert(&command->words, 1, argument);
    command->first_flag += 2;
}

static bool decides(const struct flag *flag, enum dialect dialect, enum setting setting)
{
    return flag && flag->dialects & dialect && setting_of(flag) == setting;
}

bool command_remove(struct command *command, enum setting setting)
{
    bool had_any = false;
    for (size_t i = command->first_flag; i < command->words.count;) {
        const struct item item = item_at(&command->words, i, command->dialect);
        bool is_its = decides(item.flag, command->dialect, setting);
        if (is_its)
            cut(&command->words, i, item.words);
        else
            i += item.words;
        had_any |= is_its;
    }
    for (const struct flag *flag = flags; flag->names; flag++)
        if (decides(flag, command->dialect, setting) && flag->variable)
            had_any |= remove_variable(command, flag->variable, strlen(flag->variable));
    return had_any;
}

const char *command_value(const struct command *command, enum setting setting)
{
    const char *value = NULL;
    for (const struct flag *flag = flags; flag->names; flag++)
        FOR_EACH (variable, command->variables)
            if (decides(flag, command->dialect, setting) && flag->variable &&
                text_starts_with(*variable, flag->variable) &&
                (*variable)[strlen(flag->variable)] == '=')
                value = *variable + strlen(flag->variable) + 1;
    for (size_t i = command->first_flag; i < command->words.count;) {
        const struct item item = item_at(&command->words, i, command->dialect);
        if (decides(item.flag, command->dialect, setting))
            value = item.value ? item.value : item.name;
        i += item.words;
    }
    return value;
}

static bool matches_any(const char *text, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, text, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

static bool is_mask(const char *word)
{
    return word[0] == '<' && strcmp(word + 1 + strspn(word + 1, NAME_BYTES "-"), ">") == 0;
}

/* A sentence or a script, as opposed to a path with a space in it, or a URL with a login in it. */
static bool looks_private(const char *word, bool names_a_place)
{
    static const char *const paths[] = { "*.gguf", "*.bin", NULL };
    static const char *const urls[] = { "*://*@*", "*://*[?]*", NULL };
    bool is_path = (matches_any(word, paths) || (names_a_place && *word == '/')) &&
                   !strstr(word, " -") && !strchr(word, '=');
    return (strpbrk(word, " \t\n{") && !is_path) || matches_any(word, urls);
}

static bool names_place(const char *name)
{
    static const char *const places[] = { "*file",   "*path",  "*dir",   "-m",    "-md",
                                          "-mm",     "-f",     "*model", "*lora", "*mmproj",
                                          "*models", "*cache", NULL };
    return matches_any(name, places);
}

static bool is_number(const char *value)
{
    return !value[strspn(value, "0123456789.,-")];
}

/* Of a flag or a variable of any program. */
static bool names_private(const char *name, const char *value)
{
    static const char *const places[] = { "*file", "*path", "*dir", NULL };
    static const char *const secrets[] = { "*key",   "*keys",  "*key[-_]*", "*secret*", "*pass*",
                                           "*auth*", "*token", "*cred*",    NULL };
    static const char *const texts[] = { "*prompt*", "-p", "*message*", "*text", "*token*", NULL };
    return !matches_any(name, places) &&
           (matches_any(name, secrets) || (!is_number(value) && matches_any(name, texts)));
}

static const struct flag *flag_named(enum dialect dialect, const char *name)
{
    for (const struct flag *flag = flags; flag->names; flag++)
        if (flag->variable && strcmp(flag->variable, name) == 0)
            return flag;
    return flag_find(dialect ? dialect : LLAMA, name, strlen(name));
}

static bool is_harmless(const struct flag *known, const char *name, const char *value)
{
    enum { LONGEST_NUMBER = 16, LONGEST_FLAG = 48 };
    static const char *const names[] = {
        "-hf",      "-hf[rf]", "*hf?repo", "*model?url", "*model?alias", "*format",
        "*pooling", "*-mode",  "*numa",    "*scaling",   "*samplers",    "*rpc",
        "*devices", "*_host",  "*alive",   "OMP_*",      "-o",           NULL,
    };
    static const char switches[] = "on off auto true false none all serve server bench cli";
    size_t length = strlen(value);
    if (!*name && *value == '-')
        return length <= LONGEST_FLAG && !value[strspn(value, NAME_BYTES "-")];
    return known || (is_number(value) && length <= LONGEST_NUMBER) ||
           is_spelled(switches, value, length, tolower) || names_place(name) ||
           matches_any(name, names) || text_ends_with(value, ".gguf");
}

struct masking {
    bool is_strict;
    word_list shown, hidden;
    bool has_relative_path;
};

/* Appends the word as it may be shown, and what that hides. `flag` is the word before, if that
 * takes this one as its value. */
static void mask_word(const char *flag, const char *word, enum dialect dialect,
                      struct masking *masking)
{
    bool is_joined = !flag && (word_is_variable(word) || (word[0] == '-' && strchr(word, '=')));
    const char *value = is_joined ? strchr(word, '=') + 1 : word;
    char *name = xcheck(is_joined ? strndup(word, strcspn(word, "=")) : strdup(flag ? flag : ""));
    /* A sentence may begin with a dash, and have a = in it. */
    if (is_joined && name[strspn(name, NAME_BYTES "-.")]) {
        is_joined = false;
        value = word;
        name[0] = '\0';
    }
    const struct flag *known = flag_named(dialect, name);
    bool is_private =
        (known && known->setting >= PRIVATE_TEXT && (dialect || !isdigit((unsigned char)*value))) ||
        names_private(name, value) || looks_private(value, names_place(name)) ||
        (masking->is_strict && !is_harmless(known, name, value));
    const char *label = name + strspn(name, "-");
    masking->has_relative_path |= *value && *value != '/' &&
                                  strcmp(value, "llama_cpp.server") != 0 &&
                                  (names_place(name) || text_ends_with(value, ".gguf"));
    if (!is_private || !*value || is_mask(value)) {
        words_add(&masking->shown, word);
    } else {
        words_add(&masking->hidden, value);
        *LIST_ADD(masking->shown) =
            xasprintf("%s%s<your-%s>", is_joined ? name : "", is_joined ? "=" : "",
                      strlen(label) > 3 && !label[strspn(label, NAME_BYTES "-")] ? label : "text");
    }
    free(name);
}

/* It shows a word for each variable, and then one for each word. */
static struct masking mask(const struct command *command, bool is_strict)
{
    struct masking masking = { .is_strict = is_strict };
    FOR_EACH (variable, command->variables)
        mask_word(NULL, *variable, command->dialect, &masking);
    for (size_t i = 0; i < command->words.count;) {
        enum dialect dialect = i < command->first_flag ? FOREIGN : command->dialect;
        const struct item item = item_at(&command->words, i, dialect ? dialect : LLAMA);
        if (i == 0 && command->first_flag) {
            words_add(&masking.shown, item.name);
            masking.has_relative_path |= item.name[0] != '/' && strchr(item.name, '/');
        } else {
            mask_word(NULL, item.name, dialect, &masking);
        }
        if (item.words > 1)
            mask_word(item.name, item.value, dialect, &masking);
        i += item.words;
    }
    return masking;
}

static void masking_free(struct masking *masking)
{
    words_free(&masking->shown);
    words_free(&masking->hidden);
}

void command_mask(const struct command *command, word_list *shown)
{
    struct masking masking = mask(command, false);
    if (command->variables.count)
        words_add(shown, "env");
    FOR_EACH (word, masking.shown)
        words_add(shown, *word);
    masking_free(&masking);
}

void command_hide(struct command *command)
{
    struct masking masking = mask(command, true);
    size_t variables = command->variables.count;
    command_free(command);
    for (size_t i = 0; i < masking.shown.count; i++)
        words_add(i < variables ? &command->variables : &command->words, masking.shown.at[i]);
    masking_free(&masking);
}

bool command_has_relative_path(const struct command *command)
{
    struct masking masking = mask(command, false);
    masking_free(&masking);
    return masking.has_relative_path;
}

void command_mask_in(const struct command *command, char *text)
{
    struct masking masking = mask(command, false);
    FOR_EACH (secret, masking.hidden)
        for (char *at = text; (at = strstr(at, *secret)); at += strlen(*secret))
            memset(at, '*', strlen(*secret));
    masking_free(&masking);
}

static void quote(FILE *out, const char *word)
{
    char *clean = xstrdup(word);
    text_clean(clean, strlen(clean) + 1, clean, SIZE_MAX);
    const char *value = clean + strspn(clean, NAME_BYTES "-");
    /* A quoted name would no longer make a variable. */
    value = *value == '=' ? value + 1 : clean;
    fwrite(clean, 1, (size_t)(value - clean), out);
    if (is_mask(value) || (*value && !value[strspn(value, NAME_BYTES "-+=.,:/@%")])) {
        fputs(value, out);
    } else {
        fputc('\'', out);
        for (; *value; value++)
            fprintf(out, *value == '\'' ? "'\\%c'" : "%c", *value);
        fputc('\'', out);
    }
    free(clean);
}

char *words_quote(const word_list *shown)
{
    char *line;
    size_t size;
    FILE *out = xcheck(open_memstream(&line, &size));
    FOR_EACH (word, *shown) {
        fputs(word == shown->at ? "" : " ", out);
        quote(out, *word);
    }
    fclose(out);
    return xcheck(line);
}

char *change_quote(enum dialect dialect, const char *change)
{
    struct command parts = { .dialect = dialect };
    split(change, &parts);
    struct masking masking = mask(&parts, false);
    char *line = words_quote(&masking.shown);
    masking_free(&masking);
    command_free(&parts);
    return line;
}
