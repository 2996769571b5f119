#include "source/remote/login.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "target/process.h"
#include "util/file.h"
#include "util/text.h"

static bool adopt_environment(const struct process *shell)
{
    FILE *file = fdopen(openat(shell->dir, "environ", O_RDONLY | O_CLOEXEC), "r");
    if (!file)
        return false;
    clearenv();
    char *entry = NULL;
    for (size_t size = 0; getdelim(&entry, &size, '\0', file) > 0;) {
        char *value = entry;
        const char *name = strsep(&value, "=");
        if (value)
            setenv(name, value, true);
    }
    free(entry);
    fclose(file);
    return true;
}

/* On Android the groups are what lets a command read /sdcard or open a socket. */
static bool adopt_groups(char *status)
{
    LIST_OF(gid_t) groups = { 0 };
    char *rest = strstr(status, "\nGroups:");
    if (rest)
        rest[strcspn(rest + 1, "\n") + 1] = '\0';
    for (const char *word; (word = strsep(&rest, " \t"));)
        if (*word >= '0' && *word <= '9')
            *LIST_ADD(groups) = (gid_t)strtoul(word, NULL, 10);
    bool set = setgroups(groups.count, groups.at) == 0;
    LIST_FREE(groups);
    return set;
}

static void set_number(const char *variable, uint64_t number)
{
    char text[24];
    TEXT_FORMAT(text, "%llu", (unsigned long long)number);
    setenv(variable, text, true);
}

static bool adopt_user(const struct process *shell)
{
    char status[16384];
    if (file_read(shell->dir, "status", status, sizeof status) < 0)
        return false;
    uint64_t uid = proc_labelled(status, "Uid:");
    unsetenv("SUDO_UID");
    if (uid == geteuid())
        return true;
    set_number("SUDO_UID", uid);
    set_number("SUDO_GID", proc_labelled(status, "Gid:"));
    return adopt_groups(status);
}

bool login_adopt(pid_t shell, struct error *error)
{
    struct process process;
    if (!process_open(&process, shell, error))
        return false;
    int folder = openat(process.dir, "cwd", O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool adopted = fchdir(folder) == 0 && adopt_environment(&process) && adopt_user(&process);
    if (!adopted)
        fail(error, "cannot run a command as the user who logged in: %s", strerror(errno));
    file_close(&folder);
    process_close(&process);
    return adopted;
}
