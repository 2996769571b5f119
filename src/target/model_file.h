/* Which model a process runs. */
#pragma once

#include "target/maps.h"

/* The largest model file that is mapped, or else one that an argument names. With neither, `name`
 * and `bytes` stay as they are. */
void model_file_find(const struct process *process, const mapping_list *maps, char *name,
                     size_t size, uint64_t *bytes);
