/* Brings a snapshot that an earlier release recorded into today's form. Nothing else knows of
 * those. */
#pragma once

#include "model/snapshot.h"

/* Leaves one of today's as it is. The rows must be sorted afterwards. */
void snapshot_upgrade(struct snapshot *snapshot);
