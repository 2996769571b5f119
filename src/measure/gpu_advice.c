#include "measure/gpu_advice.h"

#include <string.h>

#include "util/text.h"

/* A back end may be one row in a few graphs, such as the first, and have its ops in the others. */
static const struct op *untimed_backend(const struct snapshot *snapshot)
{
    FOR_EACH (op, snapshot->ops) {
        bool is_untimed = op_is_backend(op) && op_is_off_cpu(op);
        FOR_EACH (other, snapshot->ops)
            is_untimed &= other->name[0] == '[' || !text_starts_with(other->device, op->device);
        if (is_untimed)
            return op;
    }
    return NULL;
}

void gpu_advise(const struct engine *engine, const struct instrument *instrument,
                struct snapshot *snapshot)
{
    const struct op *op = untimed_backend(snapshot);
    if (!op || snapshot->run.waits_for_ops == true)
        return;
    if (instrument->tally->totals.piped_graphs) {
        TEXT_SET(snapshot->run.gpu_ops_why,
                 "Prompts are not timed by op, since several GPUs work on them at once.");
        return;
    }
    bool can_stamp = strcmp(op->device, "Vulkan") == 0 && !instrument->times_gpus;
    bool is_scheduled = instrument->tally->totals.hits[SITE_SCHED];
    const char *advice = "start the engine as ggmltop --gpu-ops -- COMMAND";
    if (engine->ops_linked_in)
        advice = "use a build with shared libraries";
    else if (can_stamp)
        advice = "start the engine as ggmltop -- COMMAND";
    else if (!is_scheduled)
        advice = "run ggmltop --gpu-ops on a program that has a scheduler, such as an RPC client";
    else if (instrument->times_gpus && !instrument->waits_for_gpus)
        advice = "add --gpu-ops";
    else if (instrument->times_gpus)
        advice = "update ggmltop: this ggml's graphs cannot be timed by waits";
    TEXT_FORMAT(snapshot->run.gpu_ops_why, "To see each op on %s, %s.", op->device, advice);
}
