/* Which build of llama.cpp a process runs. */
#pragma once

#include "target/maps.h"

/* From its libraries' names, or the number that `--version` prints. UNKNOWN if neither tells. */
uint64_t build_number_find(const struct process *process, const mapping_list *maps);
