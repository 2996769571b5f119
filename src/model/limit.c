#include "model/limit.h"

#include <string.h>

#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"

/* A cache still holds a good part of weights that are a little larger than itself. */
#define CACHE_FACTOR 1.5
/* An engine that beats the measurement by less has only measured better. */
#define MEASURING_ERROR 1.15
/* What a CUDA context may take on a GPU that has no part of the model. */
#define CONTEXT_BYTES 768e6

/* Where the decode steps ran. */
struct placement {
    bool has_ops, on_gpu;
    bool is_remote; /* in part: the bandwidth there cannot be seen */
    bool at_once;   /* the GPUs share each tensor. Otherwise they have layers, and take turns */
};

static struct placement placement_of(const struct snapshot *delta)
{
    struct placement placement = { .on_gpu = rate_gpu_share(delta, PHASE_DECODE) > 0,
                                   .at_once = delta->setup.splits_rows == true };
    FOR_EACH (op, delta->ops) {
        if (op->phase != PHASE_DECODE)
            continue;
        placement.has_ops = true;
        bool has_run = op->calls || op->ns;
        placement.is_remote |= has_run && text_starts_with(op->device, "RPC");
        placement.at_once |= has_run && text_starts_with(op->device, META_DEVICE);
    }
    return placement;
}

/* An engine opens every GPU, whether or not it puts weights there. That shows only beside another:
 * by the engine's memory on them or, where the drivers do not tell that, by their work. */
static bool is_unused(const struct snapshot *delta, const struct gpu *gpu)
{
    double own = figure(gpu->peak_own_bytes);
    FOR_EACH (other, delta->gpus) {
        double others = figure(other->peak_own_bytes);
        bool lacks_memory = isnan(own) && others > 0 && strcmp(gpu->driver, other->driver) == 0;
        bool lacks_work = isnan(own) && isnan(others) && gpu->busy_span_ns && !gpu->busy_ns &&
                          figure(other->busy_ns) > 0;
        if (lacks_memory || lacks_work || (own < CONTEXT_BYTES && own < others / 2))
            return true;
    }
    return false;
}

/* Each GPU is taken to read a part of a step in proportion to the engine's memory on it. */
static double gpu_bandwidth(const struct snapshot *delta, struct placement placement)
{
    double bytes = 0, in_turn_s = 0, at_once_s = 0, slowest = INFINITY, fastest = 0;
    size_t count = 0;
    FOR_EACH (gpu, delta->gpus) {
        double own = figure(gpu->peak_own_bytes), bandwidth = figure(gpu->bandwidth);
        if (is_unused(delta, gpu))
            continue;
        if (!(bandwidth > 0))
            return NAN;
        count++;
        bytes += own;
        in_turn_s += own / bandwidth;
        at_once_s = fmax(at_once_s, own / bandwidth);
        slowest = fmin(slowest, bandwidth);
        fastest = fmax(fastest, bandwidth);
    }
    if (!count || placement.is_remote || (count > 1 && !placement.has_ops))
        return NAN;
    if (count == 1 || (slowest == fastest && !placement.at_once)) /* the parts do not matter */
        return fastest;
    return ratio(bytes, placement.at_once ? at_once_s : in_turn_s);
}

static double cpu_weight_bytes(const struct snapshot *delta)
{
    double bytes = 0;
    FOR_EACH (tensor, delta->tensors)
        if (tensor->phase == PHASE_DECODE && tensor->weight_bytes != UNKNOWN &&
            strcmp(tensor->device, CPU_DEVICE) == 0)
            bytes += figure(tensor->weight_bytes);
    return bytes;
}

static double reading_ns(const struct snapshot *delta, double bytes, bool on_gpu, double gpu_rate)
{
    const struct machine *machine = &delta->machine;
    if (machine->given_bandwidth != UNKNOWN)
        return NS_PER_S * ratio(bytes, figure(machine->given_bandwidth));
    double cpu_bytes = on_gpu ? fmin(cpu_weight_bytes(delta), bytes) : bytes;
    double cpu_s = cpu_bytes > 0 ? ratio(cpu_bytes, figure(machine->bandwidth)) : 0;
    return NS_PER_S * (cpu_s + (on_gpu ? (bytes - cpu_bytes) / gpu_rate : 0));
}

static enum limit_kind kind_of(const struct snapshot *delta, const struct limit *limit, bool on_gpu,
                               double gpu_rate)
{
    const struct machine *machine = &delta->machine;
    if (!(limit->step_bytes > 0 && figure(delta->tokens.decode_ns) > 0))
        return LIMIT_NO_STEPS;
    if (!on_gpu && limit->step_bytes <= CACHE_FACTOR * figure(machine->cache_bytes))
        return LIMIT_IN_CACHE;
    if (isnan(limit->ns))
        return on_gpu && isnan(gpu_rate) ? LIMIT_UNKNOWN_GPU : LIMIT_UNMEASURED;
    bool is_beaten = limit->ns > MEASURING_ERROR * figure(delta->tokens.decode_ns);
    return is_beaten && machine->given_bandwidth == UNKNOWN ? LIMIT_DISPROVED : LIMIT_KNOWN;
}

struct limit limit_of(const struct snapshot *delta)
{
    const struct tokens *tokens = &delta->tokens;
    double step_bytes = ratio(figure(tokens->weight_bytes) + figure(tokens->cache_bytes),
                              figure(tokens->decode_steps));
    /* The tokens and the time are of all steps, so the bytes must be too. */
    double bytes = step_bytes * (figure(tokens->decode_steps) + figure(tokens->unsized_steps));
    const struct placement placement = placement_of(delta);
    double gpu_rate = gpu_bandwidth(delta, placement);
    struct limit limit = {
        .step_bytes = step_bytes,
        .ns = reading_ns(delta, bytes, placement.on_gpu, gpu_rate),
    };
    limit.kind = kind_of(delta, &limit, placement.on_gpu, gpu_rate);
    if (limit.kind != LIMIT_KNOWN)
        limit.ns = NAN;
    else if (delta->machine.given_bandwidth == UNKNOWN)
        limit.ns = fmin(limit.ns, figure(tokens->decode_ns));
    limit.bandwidth = NS_PER_S * ratio(bytes, limit.ns);
    limit.per_s = NS_PER_S * ratio(figure(tokens->decode), limit.ns);
    limit.reached_pct = 100 * ratio(limit.ns, figure(tokens->decode_ns));
    return limit;
}
