/* Which model a process runs. */
#pragma once

#include <limits.h>

#include "target/maps.h"

/* A model that is split in several files has the path of the first and the size of all, or 0 if
 * one is missing. */
struct model_file {
    char path[PATH_MAX]; /* from /proc/PID */
    uint64_t bytes;
    bool is_mapped;
};

/* The largest model that is mapped, or else one that an argument names. */
bool model_file_find(const struct process *process, const mapping_list *maps,
                     struct model_file *file);
