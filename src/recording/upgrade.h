/* Brings a snapshot that an earlier release recorded into today's form. Nothing else knows of
 * those. */
#pragma once

#include "model/snapshot.h"

/* For a recording from before ops had devices. The rows must be sorted afterwards. */
void snapshot_upgrade(struct snapshot *snapshot);
