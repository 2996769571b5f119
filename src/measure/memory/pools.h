/* What the engine may use on each device, and what it holds there besides the known parts. */
#pragma once

#include "model/snapshot.h"

/* Adds the pools and the rows for `other`, from the allocations and the sensors' figures.
 * `resident_bytes` is the whole process's, and `file_bytes` those of them that are of files. */
void pools_report(uint64_t resident_bytes, uint64_t file_bytes, struct snapshot *snapshot);

/* Appends an empty row. Earlier ones may move. */
struct allocation *allocation_add(struct snapshot *snapshot, const char *device,
                                  enum memory_part part);
