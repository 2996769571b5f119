#include "model/rates.h"

#include <string.h>

#include "util/clock.h"

static double per_second(uint64_t tokens, uint64_t ns)
{
    return ratio(figure(tokens), figure(ns) / NS_PER_S);
}

double rate_decode_per_s(const struct snapshot *delta)
{
    return per_second(delta->tokens.decode, delta->tokens.decode_ns);
}

double rate_prefill_per_s(const struct snapshot *delta)
{
    return per_second(delta->tokens.prefill, delta->tokens.prefill_ns);
}

uint64_t rate_steps(const struct snapshot *delta)
{
    uint64_t count = 0;
    FOR_EACH (steps, delta->steps)
        count += steps->steps;
    return count;
}

double rate_busy_ns(const struct snapshot *delta)
{
    double ns = 0;
    FOR_EACH (steps, delta->steps)
        ns += figure(steps->ns);
    return ns;
}

double rate_graphs_per_s(const struct snapshot *delta)
{
    return ratio(figure(delta->tokens.graphs), rate_busy_ns(delta) / NS_PER_S);
}

double rate_op_ns(const struct snapshot *delta, enum phase phase)
{
    double ns = 0;
    FOR_EACH (op, delta->ops)
        if (op->phase == phase || phase == PHASES)
            ns += figure(op->ns);
    return ns;
}

/* Without flash attention, most of it is the two matrix multiplications that have no weights. */
double rate_attention_ns(const struct snapshot *delta, enum phase phase)
{
    double ns = 0, all_ns = 0, products_ns = 0;
    FOR_EACH (op, delta->ops)
        if (op->phase == phase &&
            (strcmp(op->name, "FLASH_ATTN_EXT") == 0 || strcmp(op->name, "SOFT_MAX") == 0))
            ns += figure(op->ns);
    FOR_EACH (tensor, delta->tensors) {
        if (tensor->phase != phase)
            continue;
        all_ns += figure(tensor->ns);
        if (strcmp(tensor->op, "MUL_MAT") == 0 && !tensor->weight_type[0])
            products_ns += figure(tensor->ns);
    }
    return ns + (products_ns > 0 ? products_ns / all_ns * rate_op_ns(delta, phase) : 0);
}

double rate_gpu_share(const struct snapshot *delta, enum phase phase)
{
    double ns = 0, gpu_ns = 0;
    bool has_rows = false, has_gpu_row = false;
    FOR_EACH (op, delta->ops) {
        if (phase != PHASES && op->phase != phase)
            continue;
        ns += or_zero(op->ns);
        gpu_ns += op_is_off_cpu(op) ? or_zero(op->ns) : 0;
        has_rows = true;
        has_gpu_row |= op_is_off_cpu(op);
    }
    /* With a reason and no row, the GPU's work is out of sight. */
    if (delta->run.gpu_ops_why[0] && !has_gpu_row && phase == PHASES)
        return 1;
    return ns > 0 ? gpu_ns / ns : has_rows ? has_gpu_row : delta->gpus.count > 0;
}

double rate_outside_pct(const struct snapshot *delta)
{
    double between = figure(delta->tokens.between_ns);
    return 100 * ratio(between, between + figure(delta->tokens.decode_ns));
}

double rate_overhead_pct(const struct snapshot *delta)
{
    double elapsed = figure(delta->run.elapsed_ns), busy = rate_busy_ns(delta);
    double probes = delta->cost.probes_ns == UNKNOWN ? 0 : figure(delta->cost.probes_ns);
    /* A step that outlasts the interval has not been counted yet. */
    if (!(busy > 2 * probes) && delta->tokens.open_step_ns)
        busy = elapsed;
    double of_probes = busy > probes ? probes / (busy - probes) : 0;
    return 100 * (of_probes + ratio(figure(delta->cost.monitor_ns), elapsed));
}

double rate_traced_pct(const struct snapshot *delta)
{
    double traced = 0;
    FOR_EACH (steps, delta->steps)
        traced += figure(steps->traced);
    return 100 * ratio(traced, (double)rate_steps(delta));
}
