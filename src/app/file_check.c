#include "app/file_check.h"

#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "app/in_use.h"
#include "history/history.h"
#include "util/file.h"
#include "util/list.h"
#include "util/text.h"

enum { MOST_LINKS = 40 };

/* What all spellings of a file share: its inode, or until it exists, its folder's and its name. */
struct identity {
    bool is_known;
    struct stat inode;
    char name[NAME_MAX + 1];
};

struct named_file {
    const char *option, *path;
    struct identity identity;
};

static struct identity identify_path(const char *path)
{
    struct identity identity = { 0 };
    char at[PATH_MAX], link[PATH_MAX];
    if ((identity.is_known = stat(path, &identity.inode) == 0) || strlen(path) >= sizeof at)
        return identity;
    snprintf(at, sizeof at, "%s", path);
    /* Writing to a link that leads nowhere makes its target. */
    ssize_t length;
    for (int links = 0; links < MOST_LINKS && (length = readlink(at, link, sizeof link)) > 0;
         links++) {
        size_t folder = link[0] == '/' ? 0 : (size_t)(text_base_name(at) - at);
        snprintf(at + folder, sizeof at - folder, "%.*s", (int)length, link);
    }
    size_t folder = (size_t)(text_base_name(at) - at);
    snprintf(identity.name, sizeof identity.name, "%.*s", NAME_MAX, at + folder);
    at[folder] = '\0';
    identity.is_known = stat(folder ? at : ".", &identity.inode) == 0;
    return identity;
}

/* "-" is `stream`. A device such as /dev/null stays unknown, since any number may share it. */
static struct identity identify(const char *path, int stream)
{
    struct identity identity = { 0 };
    if (is_dash(path)) {
        identity.is_known = fstat(stream, &identity.inode) == 0;
    } else if (path) {
        identity = identify_path(path);
        identity.is_known &= !S_ISCHR(identity.inode.st_mode);
    }
    return identity;
}

static bool is_same(const struct identity *a, const struct identity *b)
{
    return a->is_known && b->is_known && file_is_same(&a->inode, &b->inode) &&
           strcmp(a->name, b->name) == 0;
}

/* A bare word that names no file yet, like the `run` of `ollama run`, is not taken for a file. */
static bool word_names(const char *word, const struct identity *file)
{
    struct identity named = identify_path(word);
    return is_same(&named, file) && (!named.name[0] || strpbrk(word, "./"));
}

/* Whether any part of `text` between the separators, with `suffix` after it, names the file. */
static bool any_part(const char *text, const char *separators, const char *suffix,
                     const struct identity *file)
{
    bool is_named = false;
    while (!is_named && *(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        char *part = xasprintf("%.*s%s", (int)length, text, suffix);
        is_named = word_names(part, file);
        free(part);
        text += length;
    }
    return is_named;
}

static bool command_names(char *const *command, const struct identity *file)
{
    const char *search_path = getenv("PATH");
    char *program = xasprintf("/%s", command[0]);
    bool is_named = search_path && any_part(search_path, ":", program, file);
    free(program);
    /* As a word, as in --model=FILE, in a list, or in the script of sh -c, quoted or not. */
    for (; *command && !is_named; command++) {
        const char *value = strchr(*command, '=');
        is_named = word_names(*command, file) || (value && word_names(value + 1, file)) ||
                   any_part(*command, "'\"", "", file) ||
                   any_part(*command, " \t\n'\"=,:;&|<>()", "", file);
    }
    return is_named;
}

static bool history_holds(const char *path, const struct stat *file)
{
    DIR *folder = path ? opendir(path) : NULL;
    if (!folder)
        return false;
    bool holds = false;
    struct stat own;
    for (const struct dirent *entry; !holds && (entry = readdir(folder));)
        holds = history_number_of(entry->d_name) &&
                fstatat(dirfd(folder), entry->d_name, &own, 0) == 0 && file_is_same(&own, file);
    closedir(folder);
    return holds;
}

/* By its name, in any folder, since another ggmltop may keep a history there. A hard link has
 * another name. */
static bool is_of_history(const struct options *options, const struct named_file *output)
{
    const struct identity *identity = &output->identity;
    if (identity->name[0] || !S_ISREG(identity->inode.st_mode))
        return history_number_of(identity->name);
    char real[PATH_MAX];
    bool is_one = realpath(is_dash(output->path) ? "/proc/self/fd/1" : output->path, real) &&
                  history_number_of(text_base_name(real));
    const char *const folders[] = {
        options->replay,  options->history,        options->diff[0],
        options->diff[1], options->load.recording, history_of_service()
    };
    for (size_t i = 0; i < COUNT_OF(folders) && identity->inode.st_nlink > 1; i++)
        is_one = is_one || history_holds(folders[i], &identity->inode);
    return is_one;
}

static bool refuse(const struct named_file *output, const char *why, struct error *error)
{
    if (is_dash(output->path))
        return fail(error, "cannot write to standard output: %s", why);
    return fail(error, "%s will not write over %.120s: %s; choose another name", output->option,
                output->path, why);
}

static bool check_output(const struct options *options, const struct named_file *output,
                         struct error *error)
{
    const struct {
        const char *path, *why;
    } inputs[] = {
        { options->replay, "--replay reads it" },
        { options->load.recording, "--load reads it" },
        { options->diff[0], "--diff reads it" },
        { options->diff[1], "--diff reads it" },
        { options->measure.command ? "-" : NULL, "it is the command's input" },
    };
    mode_t mode = output->identity.inode.st_mode;
    /* A terminal or a socket is rightly both read and written. */
    for (size_t i = 0; i < COUNT_OF(inputs) && (S_ISREG(mode) || S_ISFIFO(mode)); i++) {
        struct identity input = identify(inputs[i].path, STDIN_FILENO);
        if (is_same(&input, &output->identity))
            return refuse(output, inputs[i].why, error);
    }
    if (is_of_history(options, output))
        return refuse(output, "it counts as a file of a history", error);
    if (is_dash(output->path) || !(S_ISREG(mode) || output->identity.name[0]))
        return true;
    /* With --ssh or --adb, the command's words name files of the other machine. */
    if (options->measure.command && !options->device_count &&
        command_names(options->measure.command, &output->identity))
        return refuse(output, "the command names it", error);
    struct error why;
    return !file_is_in_use(output->path, &why) || refuse(output, why.text, error);
}

bool files_check(const struct options *options, struct error *error)
{
    struct named_file outputs[] = {
        { .option = options->output ? "-o" : "standard output",
          .path = options->output || options->format == FORMAT_NONE ? options->output : "-" },
        { .option = "--record", .path = options->record },
        { .option = "--trace", .path = options->timeline },
        { .option = "--prometheus", .path = options->prometheus },
        { .option = "--report", .path = options->report },
    };
    for (struct named_file *output = outputs; output < outputs + COUNT_OF(outputs); output++) {
        if (!output->path)
            continue;
        output->identity = identify(output->path, STDOUT_FILENO);
        for (const struct named_file *earlier = outputs; earlier < output; earlier++)
            if (is_same(&earlier->identity, &output->identity))
                return fail(error, "%s and %s would both write to %.120s: give each its own file",
                            earlier->option, output->option,
                            is_dash(output->path) ? "standard output" : output->path);
        if (!check_output(options, output, error))
            return false;
    }
    return true;
}
