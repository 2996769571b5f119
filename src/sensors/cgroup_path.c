#include "sensors/cgroup_path.h"

#include <stdlib.h>
#include <string.h>

#include "util/text.h"

static bool lists(char *commas, const char *word)
{
    for (const char *item; (item = strsep(&commas, ","));)
        if (strcmp(item, word) == 0)
            return true;
    return false;
}

/* Lines are "4:cpu,cpuacct:/path", or "0::/path" for version 2. Returns the version, or 0. */
static int find_group(const char *membership, const char *controller, char group[PATH_MAX])
{
    int version = 0;
    for (size_t length; *membership && version != 1; membership += length + !!membership[length]) {
        length = strcspn(membership, "\n");
        char line[PATH_MAX], *rest = line;
        if (length >= sizeof line)
            continue;
        *(char *)mempcpy(line, membership, length) = '\0';
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        bool unified = controllers && !*controllers;
        if (rest && *rest == '/' && (unified || lists(controllers, controller))) {
            version = unified ? 2 : 1;
            strcpy(group, rest);
        }
    }
    return version;
}

/* mountinfo writes a space as \040. */
static void unescape(char *text)
{
    char *to = text;
    for (const char *at = text; *at; to++) {
        bool escaped = *at == '\\' && strspn(at + 1, "01234567") >= 3;
        *to = (char)(escaped ? (at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0') : *at);
        at += escaped ? 4 : 1;
    }
    *to = '\0';
}

/* A line is "ID PARENT DEVICE ROOT POINT OPTIONS... - TYPE SOURCE OPTIONS". */
static bool is_under_mount(char *line, const char *controller, const char *group,
                           struct cgroup_path *path)
{
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += 3;
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    if (path->version == 2 ? strcmp(type, "cgroup2") != 0
                           : strcmp(type, "cgroup") != 0 || !lists(strsep(&tail, "\n"), controller))
        return false;
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    char *root = strsep(&line, " "), *point = strsep(&line, " ");
    if (!root || !point)
        return false;
    unescape(root);
    unescape(point);
    /* A container may have only its own part of the hierarchy mounted. */
    size_t shared = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, shared) != 0 || (group[shared] && group[shared] != '/'))
        return false;
    const char *below = strcmp(group + shared, "/") == 0 ? "" : group + shared;
    if (strstr(below, "/../") || text_ends_with(below, "/.."))
        return false; /* outside our cgroup namespace */
    path->mount_length = strlen(point);
    return snprintf(path->folder, sizeof path->folder, "%s%s", point, below) < PATH_MAX;
}

bool cgroup_locate(const char *membership, FILE *mountinfo, const char *controller,
                   struct cgroup_path *path)
{
    char group[PATH_MAX];
    path->version = find_group(membership, controller, group);
    if (!path->version || fseek(mountinfo, 0, SEEK_SET) != 0)
        return false;
    char *line = NULL;
    size_t size = 0;
    bool found = false;
    while (!found && getline(&line, &size, mountinfo) > 0)
        found = is_under_mount(line, controller, group, path);
    free(line);
    return found;
}

bool cgroup_ascend(struct cgroup_path *path)
{
    char *slash = strrchr(path->folder + path->mount_length, '/');
    if (slash)
        *slash = '\0';
    return slash;
}
