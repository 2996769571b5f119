/* Where a process's cgroup is, from its `cgroup` file and our own `mountinfo`. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

struct cgroup_path {
    char folder[PATH_MAX];
    size_t mount_length; /* the folders above this much of it are no cgroups */
    int version;
};

/* Prefers the version 1 hierarchy that has the controller, as the kernel does. */
bool cgroup_locate(const char *membership, FILE *mountinfo, const char *controller,
                   struct cgroup_path *path);

/* Moves to the parent. False at the top of what is mounted. */
bool cgroup_ascend(struct cgroup_path *path);
