#include "util/own_folder.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/text.h"

static bool is_ours(const char *folder, mode_t forbidden)
{
    struct stat status;
    return lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & forbidden);
}

static bool make_folder(const char *folder)
{
    mkdir(folder, 0700);
    return is_ours(folder, S_IWGRP | S_IWOTH);
}

/* The folders that the remote source keeps ggmltop in. Not /tmp, where a folder may be cleared away
 * and made again by someone else while a command still names it. */
bool own_folder(enum folder_place place, char folder[PATH_MAX])
{
    const char *home = getenv("HOME");
    if (place == IN_CACHE) {
        if (!home || home[0] != '/' || !home[1] || !is_ours(home, S_IWOTH))
            return false;
        text_format(folder, PATH_MAX, "%s/.cache", home);
        mkdir(folder, 0700);
        text_format(folder, PATH_MAX, "%s/.cache/ggmltop", home);
        return make_folder(folder);
    }
    if (place == ON_PHONE) {
        text_format(folder, PATH_MAX, "/data/local/tmp/ggmltop-%u", geteuid());
        return make_folder(folder);
    }
    if (!realpath("/proc/self/exe", folder))
        return false;
    *strrchr(folder, '/') = '\0';
    return is_ours(folder, S_IRWXG | S_IRWXO);
}
