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
    FOR_EACH (word, *words)
        free(*word);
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

static bool is_variable(const char *word)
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
        words_add(!parts->words.count && is_variable(word) ? &parts->variables : &parts->words,
                  word);
    }
    free(word);
    return !quote;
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
static bool looks_private(const char *word)
{
    static const char *const paths[] = { "*.gguf", "*.bin", NULL };
    static const char *const urls[] = { "*://*@*", "*://*[?]*", NULL };
    bool is_path = matches_any(word, paths) && !strstr(word, " -") && !strchr(word, '=');
    return (strpbrk(word, " \t\n{") && !is_path) || matches_any(word, urls);
}

/* Of a flag or a variable of any program. */
static bool names_private(const char *name, const char *value)
{
    static const char *const places[] = { "*file", "*path", "*dir", NULL };
    static const char *const secrets[] = { "*key",   "*keys",  "*key[-_]*", "*secret*", "*pass*",
                                           "*auth*", "*token", "*cred*",    NULL };
    static const char *const texts[] = { "*prompt*", "-p", "*message*", "*text", "*token*", NULL };
    bool is_number = !value[strspn(value, "0123456789.,-")];
    return !matches_any(name, places) &&
           (matches_any(name, secrets) || (!is_number && matches_any(name, texts)));
}

/* Appends the word as it may be shown, and what it hides to `hidden`. `flag` is the word before, if
 * that takes this one as its value. */
static void mask_word(const char *flag, const char *word, enum dialect dialect, word_list *shown,
                      word_list *hidden)
{
    bool is_joined = !flag && (is_variable(word) || (word[0] == '-' && strchr(word, '=')));
    const char *value = is_joined ? strchr(word, '=') + 1 : word;
    char *name = xcheck(is_joined ? strndup(word, strcspn(word, "=")) : strdup(flag ? flag : ""));
    const struct flag *known = flag_find(dialect ? dialect : LLAMA, name, strlen(name));
    bool is_private =
        (known && dialect && known->setting >= PRIVATE_TEXT) ||
        (known && known->setting >= PRIVATE_TEXT && !isdigit((unsigned char)*value)) ||
        names_private(name, value) || looks_private(value);
    const char *label = name + strspn(name, "-");
    if (!is_private || !*value || is_mask(value)) {
        words_add(shown, word);
    } else {
        words_add(hidden, value);
        *LIST_ADD(*shown) =
            xasprintf("%s%s<%s>", is_joined ? name : "", is_joined ? "=" : "",
                      strlen(label) > 3 && !label[strspn(label, NAME_BYTES "-")] ? label : "text");
    }
    free(name);
}

static void mask(const struct command *command, word_list *shown, word_list *hidden)
{
    FOR_EACH (variable, command->variables)
        mask_word(NULL, *variable, command->dialect, shown, hidden);
    for (size_t i = 0; i < command->words.count;) {
        enum dialect dialect = i < command->first_flag ? FOREIGN : command->dialect;
        const struct item item = item_at(&command->words, i, dialect ? dialect : LLAMA);
        if (i == 0 && command->first_flag)
            words_add(shown, item.name);
        else
            mask_word(NULL, item.name, dialect, shown, hidden);
        if (item.words > 1)
            mask_word(item.name, item.value, dialect, shown, hidden);
        i += item.words;
    }
}

void command_mask(const struct command *command, word_list *shown)
{
    word_list hidden = { 0 };
    if (command->variables.count)
        words_add(shown, "env");
    mask(command, shown, &hidden);
    words_free(&hidden);
}

void command_mask_in(const struct command *command, char *text)
{
    word_list shown = { 0 }, hidden = { 0 };
    mask(command, &shown, &hidden);
    FOR_EACH (secret, hidden)
        for (char *at = text; (at = strstr(at, *secret)); at += strlen(*secret))
            memset(at, '*', strlen(*secret));
    words_free(&shown);
    words_free(&hidden);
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
    word_list shown = { 0 }, hidden = { 0 };
    split(change, &parts);
    mask(&parts, &shown, &hidden);
    char *line = words_quote(&shown);
    words_free(&shown);
    words_free(&hidden);
    command_free(&parts);
    return line;
}
