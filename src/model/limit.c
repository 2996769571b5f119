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

/* Each product's limit goes over all rows. No engine has so many, but a recording might. */
enum { MOST_ROWS = 8192 };

/* Where a phase's steps ran. */
struct placement {
    bool has_ops, on_gpu;
    bool is_remote; /* in part: the bandwidth there cannot be seen */
    bool at_once;   /* the GPUs share each tensor. Otherwise they have layers, and take turns */
};

static struct placement placement_of(const struct snapshot *delta, enum phase phase)
{
    struct placement placement = { .on_gpu = rate_gpu_share(delta, phase) > 0,
                                   .at_once = delta->setup.splits_rows == true };
    FOR_EACH (op, delta->ops) {
        if (op->phase != phase)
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

static double cpu_weight_bytes(const struct snapshot *delta, enum phase phase)
{
    double bytes = 0;
    FOR_EACH (tensor, delta->tensors)
        if (tensor->phase == phase && tensor->weight_bytes != UNKNOWN &&
            strcmp(tensor->device, CPU_DEVICE) == 0)
            bytes += figure(tensor->weight_bytes);
    return bytes;
}

static double reading_ns(const struct snapshot *delta, double bytes, bool on_gpu, double gpu_rate)
{
    const struct machine *machine = &delta->machine;
    if (machine->given_bandwidth != UNKNOWN)
        return NS_PER_S * ratio(bytes, figure(machine->given_bandwidth));
    double cpu_bytes = on_gpu ? fmin(cpu_weight_bytes(delta, PHASE_DECODE), bytes) : bytes;
    double cpu_s = cpu_bytes > 0 ? ratio(cpu_bytes, figure(machine->bandwidth)) : 0;
    return NS_PER_S * (cpu_s + (on_gpu ? (bytes - cpu_bytes) / gpu_rate : 0));
}

/* The peak is of vector instructions, which matrix units outrun. */
static bool has_peak(const struct snapshot *delta, enum phase phase)
{
    return !(rate_gpu_share(delta, phase) > 0) && !strstr(delta->run.simd, "amx") &&
           !strstr(delta->run.simd, "sme");
}

/* From the sums of `count` steps, whose ops are those of `phase`. */
static struct step_cost mean_cost(const struct snapshot *delta, enum phase phase, uint64_t count,
                                  double bytes, uint64_t int8_kops, uint64_t float_kops)
{
    const struct machine *machine = &delta->machine;
    struct step_cost step = {
        .count = or_zero(count),
        .bytes = ratio(bytes, figure(count)),
        .int8 = 1000 * ratio(figure(int8_kops), figure(count)),
        .floats = 1000 * ratio(figure(float_kops), figure(count)),
    };
    double seconds = ratio(step.int8, figure(machine->int8_peak)) +
                     ratio(step.floats, figure(machine->float_peak));
    step.arithmetic_ns = seconds > 0 && has_peak(delta, phase) ? NS_PER_S * seconds : NAN;
    return step;
}

static bool fits_cache(const struct snapshot *delta, double bytes)
{
    return bytes <= CACHE_FACTOR * figure(delta->machine.cache_bytes);
}

static void time_reading(const struct snapshot *delta, struct step_cost *step, bool on_gpu,
                         double byte_ns)
{
    step->is_in_cache = !on_gpu && fits_cache(delta, step->bytes);
    step->reading_ns = step->is_in_cache ? NAN : step->bytes * byte_ns;
}

double step_least_ns(const struct step_cost *step, double factor)
{
    return fmax(step->reading_ns, factor * step->arithmetic_ns);
}

/* The tokens and the time are of all steps, so those whose work is not known count as the mean. */
static struct limit work_of(const struct snapshot *delta, enum phase phase)
{
    const struct tokens *tokens = &delta->tokens;
    struct limit limit = { 0 };
    if (phase == PHASE_PREFILL) {
        limit.tokens = figure(tokens->prefill);
        limit.taken_ns = figure(tokens->prefill_ns);
        limit.step = mean_cost(delta, phase, tokens->prefill_graphs, figure(tokens->prefill_bytes),
                               tokens->prefill_int8_kops, tokens->prefill_float_kops);
        limit.step.count *= fmax(ratio(limit.tokens, figure(tokens->sized_prefill)), 0);
        return limit;
    }
    limit.tokens = figure(tokens->decode);
    limit.taken_ns = figure(tokens->decode_ns);
    limit.step = mean_cost(delta, phase, tokens->decode_steps,
                           figure(tokens->weight_bytes) + figure(tokens->cache_bytes),
                           tokens->decode_int8_kops, tokens->decode_float_kops);
    limit.step.count += limit.step.count ? or_zero(tokens->unsized_steps) : 0;
    limit.mixed =
        mean_cost(delta, PHASE_PREFILL, tokens->sized_mixed_steps, figure(tokens->mixed_bytes),
                  tokens->mixed_int8_kops, tokens->mixed_float_kops);
    return limit;
}

static double times(double count, double each)
{
    return count > 0 ? count * each : 0;
}

/* The least time of those steps, if it is their arithmetic that sets it. */
static double arithmetic_bound_ns(const struct step_cost *step)
{
    return step->arithmetic_ns == step_least_ns(step, 1) ? step->count * step->arithmetic_ns : 0;
}

const struct step_cost *limit_main_step(const struct limit *limit)
{
    return limit->step.count > 0 ? &limit->step : &limit->mixed;
}

static enum limit_kind kind_of(const struct snapshot *delta, enum phase phase,
                               const struct limit *limit, double measured_ns, bool lacks_gpu_rate)
{
    const struct step_cost *step = limit_main_step(limit);
    if (!(step->count > 0 && step->bytes > 0 && limit->taken_ns > 0))
        return LIMIT_NO_STEPS;
    if (phase == PHASE_PREFILL && isnan(step->arithmetic_ns))
        return has_peak(delta, phase) ? LIMIT_UNMEASURED : LIMIT_NO_PEAK;
    if (step->is_in_cache && isnan(limit->ns))
        return LIMIT_IN_CACHE;
    if (isnan(limit->ns) || (!step->is_in_cache && isnan(step->reading_ns)))
        return lacks_gpu_rate ? LIMIT_UNKNOWN_GPU : LIMIT_UNMEASURED;
    return measured_ns > MEASURING_ERROR * limit->taken_ns ? LIMIT_DISPROVED : LIMIT_KNOWN;
}

struct limit limit_of(const struct snapshot *delta, enum phase phase)
{
    struct limit limit = work_of(delta, phase);
    struct step_cost *step = &limit.step, *mixed = &limit.mixed;
    const struct placement placement = placement_of(delta, phase);
    double gpu_rate = gpu_bandwidth(delta, placement);
    double bytes = times(step->count, step->bytes) + times(mixed->count, mixed->bytes);
    double all_read_ns = reading_ns(delta, bytes, placement.on_gpu, gpu_rate);
    time_reading(delta, step, placement.on_gpu, ratio(all_read_ns, bytes));
    time_reading(delta, mixed, placement.on_gpu, ratio(all_read_ns, bytes));
    limit.ns =
        times(step->count, step_least_ns(step, 1)) + times(mixed->count, step_least_ns(mixed, 1));

    /* What the user gave stands, whatever the engine does. */
    bool is_given = delta->machine.given_bandwidth != UNKNOWN;
    double arithmetic_ns = arithmetic_bound_ns(step) + arithmetic_bound_ns(mixed);
    limit.is_arithmetic = 2 * arithmetic_ns > limit.ns;
    limit.kind = kind_of(delta, phase, &limit, is_given ? arithmetic_ns : limit.ns,
                         placement.on_gpu && isnan(gpu_rate));
    if (limit.kind != LIMIT_KNOWN) {
        limit.ns = limit.reading_ns = NAN;
        limit.is_arithmetic = false;
    } else {
        limit.bound = limit.is_arithmetic ? "arithmetic" : "memory";
        limit.ns = is_given && !limit.is_arithmetic ? limit.ns : fmin(limit.ns, limit.taken_ns);
        bool is_cached = limit_main_step(&limit)->is_in_cache;
        limit.reading_ns = is_cached ? NAN : is_given ? all_read_ns : fmin(all_read_ns, limit.ns);
    }
    limit.bandwidth = NS_PER_S * ratio(bytes, limit.reading_ns);
    limit.per_s = NS_PER_S * ratio(limit.tokens, limit.ns);
    limit.reached_pct = 100 * ratio(limit.ns, limit.taken_ns);
    return limit;
}

bool type_is_float(const char *type)
{
    return type[0] == 'f' || strcmp(type, "bf16") == 0;
}

/* A tensor's row does not tell which of several cards it was on. */
static double device_bandwidth(const struct snapshot *delta, enum phase phase, bool on_gpu)
{
    const struct machine *machine = &delta->machine;
    if (machine->given_bandwidth != UNKNOWN)
        return figure(machine->given_bandwidth);
    if (!on_gpu)
        return figure(machine->bandwidth);
    return delta->gpus.count == 1 ? gpu_bandwidth(delta, placement_of(delta, phase)) : NAN;
}

struct limit limit_of_products(const struct snapshot *delta, const struct tensor *like,
                               struct product_sums sums)
{
    if (delta->tensors.count + delta->ops.count + delta->gpus.count > MOST_ROWS)
        return (struct limit){ LIMIT_NO_STEPS, .ns = NAN, .reached_pct = NAN };
    enum phase phase = (enum phase)like->phase;
    bool on_gpu = strcmp(like->device, CPU_DEVICE) != 0;
    bool is_float = type_is_float(like->weight_type);
    uint64_t kops = sums.flops < 1e21 ? (uint64_t)(sums.flops / 1000) : UNKNOWN;
    struct limit limit = {
        .taken_ns = sums.ns,
        .step = mean_cost(delta, phase, 1, sums.bytes, is_float ? 0 : kops, is_float ? kops : 0),
    };
    struct step_cost *cost = &limit.step;
    /* Weights stay in the cache only if those of a whole step do. */
    double steps = figure(snapshot_steps(delta, phase)->steps);
    cost->is_in_cache = !on_gpu && fits_cache(delta, ratio(cpu_weight_bytes(delta, phase), steps));
    double reading_s = ratio(sums.bytes, device_bandwidth(delta, phase, on_gpu));
    cost->reading_ns = cost->is_in_cache ? NAN : NS_PER_S * reading_s;
    limit.ns = step_least_ns(cost, 1);
    /* Graphs without tokens, such as an image's, are batches as a prompt is. */
    limit.kind =
        kind_of(delta, phase == PHASE_GRAPH ? PHASE_PREFILL : phase, &limit, limit.ns, on_gpu);
    if (limit.kind == LIMIT_KNOWN) {
        limit.is_arithmetic = limit.ns == cost->arithmetic_ns;
        limit.bound = limit.is_arithmetic ? "arithmetic" : "memory";
    }
    limit.ns = limit.kind == LIMIT_KNOWN ? fmin(limit.ns, sums.ns) : NAN;
    limit.reached_pct = 100 * ratio(limit.ns, sums.ns);
    return limit;
}
