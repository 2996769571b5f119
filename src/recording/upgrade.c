#include "recording/upgrade.h"

#include <string.h>

#include "util/text.h"

/* Only a name such as [CUDA] told of a GPU. */
static void name_device(struct op *op)
{
    if (!op->device[0] && op_is_backend(op) && strcmp(op->name, "[BLAS]") != 0 &&
        strcmp(op->name, "[back end]") != 0)
        text_clean(op->device, sizeof op->device, op->name + 1, strcspn(op->name + 1, "]"));
}

void snapshot_upgrade(struct snapshot *snapshot)
{
    if (!snapshot->run.model_file[0])
        TEXT_SET(snapshot->run.model_file, snapshot->run.model);
    if (snapshot->tokens.unsized_steps == UNKNOWN && snapshot->tokens.decode_steps != UNKNOWN)
        snapshot->tokens.unsized_steps = 0;
    FOR_EACH (op, snapshot->ops)
        name_device(op);
    if (snapshot->tokens.sequence_steps == UNKNOWN && snapshot->tokens.sequences != UNKNOWN)
        snapshot->tokens.sequence_steps = snapshot_steps(snapshot, PHASE_DECODE)->steps +
                                          snapshot_steps(snapshot, PHASE_PREFILL)->steps;
}
