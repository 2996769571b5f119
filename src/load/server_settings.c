#include "load/server_settings.h"

#include <ctype.h>
#include <fcntl.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model/command.h"
#include "util/file.h"
#include "util/text.h"

enum { MOST_BYTES = 1 << 20, MOST_GROUPS = 256 };

static void read_words(const struct process *process, const char *name, word_list *words)
{
    char *text = xcalloc(1, MOST_BYTES);
    ssize_t size = file_read(process->dir, name, text, MOST_BYTES);
    for (const char *at = text; at < text + size; at += strlen(at) + 1)
        words_add(words, at);
    free(text);
}

static void read_command(const struct process *process, struct command *command)
{
    word_list words = { 0 };
    read_words(process, "cmdline", &words);
    LIST_ADD(words);
    command_init(command, words.at);
    words_free(&words);
    read_words(process, "environ", &command->variables);
}

bool server_is_known(const struct process *process)
{
    struct command command;
    read_command(process, &command);
    bool is_known = command.dialect & (SERVER | PYTHON);
    command_free(&command);
    return is_known;
}

/* `status` is its file of that name. */
static bool become_its_user(char *status)
{
    uint64_t user = proc_labelled(status, "Uid:"), group = proc_labelled(status, "Gid:");
    char *at = strstr(status, "\nGroups:");
    gid_t groups[MOST_GROUPS];
    size_t count = 0;
    if (!at || user >= UINT32_MAX || group >= UINT32_MAX)
        return false;
    at += strlen("\nGroups:");
    while (count < MOST_GROUPS && isdigit((unsigned char)at[strspn(at, " \t")]))
        groups[count++] = (gid_t)strtoul(at, &at, 10);
    return !user ||
           (setgroups(count, groups) == 0 && setgid((gid_t)group) == 0 && setuid((uid_t)user) == 0);
}

/* In a child with the server's rights, or a server could have root send it any file. */
static void read_as_its_user(const struct process *process, const char *path, char *text,
                             size_t size)
{
    char status[4096];
    int ends[2];
    if (file_read(process->dir, "status", status, sizeof status) <= 0 ||
        pipe2(ends, O_CLOEXEC) != 0)
        return;
    pid_t child = fork();
    if (child == 0) {
        int folder = openat(process->dir, path[0] == '/' ? "root" : "cwd", O_PATH);
        if (geteuid() == 0 && !become_its_user(status))
            _exit(EXIT_FAILURE);
        int file = file_open_regular(folder, path + strspn(path, "/"), 0);
        ssize_t length = file < 0 ? -1 : read(file, text, size - 1);
        _exit(length <= 0 || !file_write_all(ends[1], text, (size_t)length));
    }
    close(ends[1]);
    ssize_t length = read(ends[0], text, size - 1);
    text[MAX(length, 0)] = '\0';
    close(ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
}

static bool read_key(struct server_settings *settings, const struct command *command,
                     const struct process *process, struct error *error)
{
    const char *keys = command_value(command, API_KEY);
    const char *path = command_value(command, API_KEY_FILE);
    char text[sizeof settings->key] = "";
    if (keys && keys[0]) {
        text_clean(settings->key, sizeof settings->key, keys,
                   command->dialect & PYTHON ? SIZE_MAX : strcspn(keys, ","));
    } else if (path) {
        read_as_its_user(process, path, text, sizeof text);
        char *rest, *line = strtok_r(text, "\r\n", &rest);
        while (line && line[0] == '#')
            line = strtok_r(NULL, "\r\n", &rest);
        if (!line)
            return fail(error, "the server's --api-key-file is no regular file with a key that "
                               "its user may read");
        TEXT_SET(settings->key, line);
    }
    return true;
}

static uint64_t number_of(const struct command *command, enum setting setting)
{
    const char *value = command_value(command, setting);
    return value && isdigit((unsigned char)value[0]) ? strtoull(value, NULL, 10) : 0;
}

bool server_settings_read(struct server_settings *settings, const struct process *process,
                          struct error *error)
{
    struct command command;
    read_command(process, &command);
    if (!(command.dialect & PYTHON))
        command.dialect |= LLAMA | SERVER; /* it may have any name */
    const char *prefix = command_value(&command, API_PREFIX);
    const char *shared = command_value(&command, SHARED_CACHE);
    *settings = (struct server_settings){
        .context = number_of(&command, CONTEXT),
        .slots = number_of(&command, PARALLEL),
        .shares_cache = shared && !strstr(shared, "no-") &&
                        !is_spelled("0 off false disabled", shared, strlen(shared), tolower),
    };
    TEXT_SET(settings->prefix, prefix ? prefix : "");
    bool is_read = read_key(settings, &command, process, error);
    command_free(&command);
    return is_read;
}
