/* What the engine may use on each device, and what it holds there besides the known parts. */
#pragma once

#include "measure/memory/inventory.h"
#include "model/snapshot.h"

/* Adds the pools and the rows for `other`, from the allocations and the sensors' figures. */
void pools_report(struct kernel_counts counts, struct snapshot *snapshot);

/* Appends an empty row. Earlier ones may move. */
struct allocation *allocation_add(struct snapshot *snapshot, const char *device,
                                  enum memory_part part);
