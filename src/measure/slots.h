/* Tells the probes which of an engine's op numbers are special, and names the slots they count in.
 */
#pragma once

#include "model/snapshot.h"
#include "target/engine.h"

struct slots {
    char names[SLOTS][OP_NAME_SIZE];
};

void slots_assign(struct slots *slots, struct settings *settings, const struct engine *engine);

/* Takes any number. */
const char *slots_name(const struct slots *slots, uint32_t slot);
