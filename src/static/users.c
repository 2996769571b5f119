/* Users and groups from the plain files. glibc's name service would load the system's libraries. */
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "static/wrapped.h"
#include "util/list.h"

WRAPPED(struct passwd *, getpwuid, uid_t uid)
{
    FILE *file = fopen("/etc/passwd", "re");
    if (!file)
        return NULL;
    struct passwd *user = fgetpwent(file);
    while (user && user->pw_uid != uid)
        user = fgetpwent(file);
    fclose(file);
    return user;
}

WRAPPED(int, initgroups, const char *user, gid_t own)
{
    LIST_OF(gid_t) groups = { 0 };
    *LIST_ADD(groups) = own;
    FILE *file = fopen("/etc/group", "re");
    for (const struct group *group; file && (group = fgetgrent(file));)
        for (char **member = group->gr_mem; *member; member++)
            if (group->gr_gid != own && strcmp(*member, user) == 0)
                *LIST_ADD(groups) = group->gr_gid;
    if (file)
        fclose(file);
    int result = setgroups(groups.count, groups.at);
    LIST_FREE(groups);
    return result;
}

/* glob() names these two for a ~, which we never give it, and they bring a whole resolver. */
WRAPPED(int, __getpwnam_r, const char *name, struct passwd *entry, char *texts, size_t size,
        struct passwd **found)
{
    (void)name, (void)entry, (void)texts, (void)size;
    *found = NULL;
    return 0;
}

WRAPPED(int, __getlogin_r, char *name, size_t size)
{
    (void)name, (void)size;
    return -1;
}
