/* Which model a process runs. */
#pragma once

#include "target/maps.h"

/* The largest model that is mapped, or else one that an argument names. With neither, `name` and
 * `bytes` stay as they are. A model that is split in several files has the name of the first and
 * the size of all, or 0 if one is missing. */
void model_file_find(const struct process *process, const mapping_list *maps, char *name,
                     size_t size, uint64_t *bytes);
