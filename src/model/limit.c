#include "model/limit.h"

#include "model/rates.h"
#include "util/clock.h"

/* A cache still holds a good part of weights that are a little larger than itself. */
#define CACHE_FACTOR 1.5
/* An engine that beats the measurement by less has only measured better. */
#define MEASURING_ERROR 1.15

static bool decodes_on_gpu(const struct snapshot *delta)
{
    bool has_ops = false;
    FOR_EACH (op, delta->ops) {
        if (op->phase == PHASE_DECODE && op_is_off_cpu(op))
            return true;
        has_ops |= op->phase == PHASE_DECODE;
    }
    return !has_ops && delta->gpus.count;
}

/* Layers run one after the other, so several GPUs are no faster than one. */
static double gpu_bandwidth(const struct snapshot *delta)
{
    double best = 0;
    FOR_EACH (gpu, delta->gpus) {
        if (gpu->bandwidth == UNKNOWN)
            return NAN;
        best = fmax(best, figure(gpu->bandwidth));
    }
    return best > 0 ? best : NAN;
}

static double reading_ns(const struct snapshot *delta, double bytes, bool on_gpu)
{
    const struct machine *machine = &delta->machine;
    if (machine->given_bandwidth != UNKNOWN)
        return NS_PER_S * ratio(bytes, figure(machine->given_bandwidth));
    double cpu_bytes = on_gpu ? fmin(rate_cpu_weight_bytes(delta), bytes) : bytes;
    double cpu_s = cpu_bytes > 0 ? ratio(cpu_bytes, figure(machine->bandwidth)) : 0;
    return NS_PER_S * (cpu_s + (on_gpu ? (bytes - cpu_bytes) / gpu_bandwidth(delta) : 0));
}

static enum limit_kind kind_of(const struct snapshot *delta, const struct limit *limit, bool on_gpu)
{
    const struct machine *machine = &delta->machine;
    if (!(limit->step_bytes > 0 && figure(delta->tokens.decode_ns) > 0))
        return LIMIT_NO_STEPS;
    if (!on_gpu && limit->step_bytes <= CACHE_FACTOR * figure(machine->cache_bytes))
        return LIMIT_IN_CACHE;
    if (isnan(limit->ns))
        return on_gpu && isnan(gpu_bandwidth(delta)) ? LIMIT_UNKNOWN_GPU : LIMIT_UNMEASURED;
    bool is_beaten = limit->ns > MEASURING_ERROR * figure(delta->tokens.decode_ns);
    return is_beaten && machine->given_bandwidth == UNKNOWN ? LIMIT_DISPROVED : LIMIT_KNOWN;
}

struct limit limit_of(const struct snapshot *delta)
{
    const struct tokens *tokens = &delta->tokens;
    double bytes = figure(tokens->weight_bytes) + figure(tokens->cache_bytes);
    bool on_gpu = decodes_on_gpu(delta);
    struct limit limit = {
        .step_bytes = ratio(bytes, figure(tokens->decode_steps)),
        .ns = reading_ns(delta, bytes, on_gpu),
    };
    limit.kind = kind_of(delta, &limit, on_gpu);
    if (limit.kind != LIMIT_KNOWN)
        limit.ns = NAN;
    else if (delta->machine.given_bandwidth == UNKNOWN)
        limit.ns = fmin(limit.ns, figure(tokens->decode_ns));
    limit.bandwidth = NS_PER_S * ratio(bytes, limit.ns);
    limit.per_s = NS_PER_S * ratio(figure(tokens->decode), limit.ns);
    limit.reached_pct = 100 * ratio(limit.ns, figure(tokens->decode_ns));
    return limit;
}
