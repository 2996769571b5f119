/* Tells the probes which of an engine's op numbers are special, and names the slots they count in.
 */
#pragma once

#include "model/timeline.h"
#include "target/engine.h"

struct slots {
    char names[FIRST_DEVICE][OP_NAME_SIZE];
};

void slots_assign(struct slots *slots, struct settings *settings, const struct engine *engine);

/* The slot in which the same op is counted now. It differs for a back end that was not yet known.
 */
uint32_t slots_resolve(const struct tally *tally, uint32_t slot);

/* Takes any number. */
struct op_identity slots_identify(const struct slots *slots, const struct tally *tally,
                                  uint32_t slot);
