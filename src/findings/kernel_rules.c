/* Weights for which ggml's kernels on this CPU are slow. A low share of the limit is no sign by
 * itself, as sound kernels differ several times over. So there must be a cause that was seen, with
 * a remedy in this build. */
#include <string.h>

#include "findings/rules.h"
#include "model/rates.h"
#include "util/text.h"

#define LEAST_COST_PCT 30
/* Of the limit for 8-bit products. Above these, repacked weights would win little. */
#define UNPACKED_PCT 50
#define FLOAT_PCT 25

enum { BUILD_WITH_REPACK_FLAG = 7500 }; /* earlier ones may know only --no-repack */

/* What ggml repacks in a build with that feature, from ggml-cpu/repack.cpp. The builds of
 * llama.cpp are ones that are known to: a kernel may have come earlier. */
static const struct {
    const char *type, *feature;
    double first_build, last_build;
} repackable[] = {
    { "q4_0", "avx2", 0, INFINITY },
    { "q4_0", "dotprod", 0, INFINITY },
    { "q4_K", "avx2", 0, 9222 }, /* later ones have a tiled kernel, which can be faster */
    { "q4_K", "dotprod", 7327, INFINITY },
    { "iq4_nl", "avx2", 7327, INFINITY },
    { "iq4_nl", "dotprod", 0, INFINITY },
    { "mxfp4", "avx2", 9222, INFINITY },
    { "mxfp4", "dotprod", 9222, INFINITY },
    { "q5_K", "dotprod", 9222, INFINITY },
    { "q6_K", "dotprod", 9222, INFINITY },
    { "q8_0", "dotprod", 9222, INFINITY },
};

static bool can_repack(const struct snapshot *delta, const char *type)
{
    double build = figure(delta->setup.build);
    for (size_t i = 0; i < COUNT_OF(repackable); i++)
        if (strcmp(repackable[i].type, type) == 0 &&
            has_word(delta->run.simd, repackable[i].feature) &&
            or_zero(delta->setup.build) >= repackable[i].first_build &&
            (isinf(repackable[i].last_build) || build <= repackable[i].last_build))
            return true;
    return false;
}

static bool is_left_unpacked(const struct snapshot *delta, const struct tensor *tensor)
{
    return tensor->is_repacked == false && can_repack(delta, tensor->weight_type);
}

/* Only llamafile's code multiplies whole matrices of floats, and on arm64 it lacks bf16. Otherwise
 * ggml takes one pair of rows at a time. */
static bool lacks_matrix_kernel(const char *simd, const char *type)
{
    return type_is_float(type) &&
           (!has_word(simd, "llamafile") || (strcmp(type, "bf16") == 0 && !has_word(simd, "avx2")));
}

/* The model's own type: quantised files keep a few floats, and so do image encoders. Models for
 * embeddings are meant to be run unquantised. */
static bool is_slow_float(const struct snapshot *delta, const struct tensor *tensor)
{
    return tensor->is_repacked == false &&
           lacks_matrix_kernel(delta->run.simd, tensor->weight_type) &&
           strcmp(tensor->weight_type, delta->setup.weight_type) == 0 &&
           delta->setup.has_pooling != true && can_repack(delta, "q4_0");
}

/* Beside a GPU, llama.cpp keeps the CPU's weights as the GPU can take them. ollama's user cannot
 * change the flags of its llama-server. */
static bool has_remedy(const struct evidence *evidence)
{
    const struct snapshot *delta = evidence->delta;
    return !(evidence->gpu_share > 0) && !delta->gpus.count &&
           !(is_ollama(evidence) && delta->setup.no_repack == true) &&
           delta->run.is_unoptimised != true &&
           figure(delta->run.model_bytes) >= SHARED_MODEL_BYTES;
}

RULE(slow_kernels, "slow-kernels", LASTING,
     "On a CPU, ggml is fastest with 4-bit weights that it has repacked, that is rearranged for "
     "the vector instructions while loading. --no-repack and LLAMA_ARG_REPACK=0 prevent that, to "
     "save the memory for a copy. Weights of 16 or 32 bits give the best answers, but are fast "
     "only in a build with llamafile's kernels, and BF16 only on x86-64. The table of weight types "
     "shows each type's speed.")
{
    const struct snapshot *delta = evidence->delta;
    bool no_repack = delta->setup.no_repack == true;
    if (!(no_repack || type_is_float(delta->setup.weight_type)) || !has_remedy(evidence))
        return ABSENT;
    /* Only prompts tell: decode is mostly a wait for memory, whatever the kernel. */
    struct product_sums slow = { 0 };
    const struct tensor *costliest = NULL;
    bool has_prompt = false;
    FOR_EACH (tensor, delta->tensors) {
        if (tensor->phase != PHASE_PREFILL || !(figure(tensor->ns) > 0))
            continue;
        has_prompt = true;
        if (!(no_repack ? is_left_unpacked : is_slow_float)(delta, tensor))
            continue;
        slow.ns += figure(tensor->ns);
        slow.flops += or_zero(tensor->flops);
        slow.bytes += or_zero(tensor->weight_bytes);
        costliest = !costliest || tensor->ns > costliest->ns ? tensor : costliest;
    }
    double cost_pct = 100 * ratio(slow.ns, rate_op_ns(delta, PHASES));
    if (!costliest || !(cost_pct >= LEAST_COST_PCT * threshold_scale))
        return has_prompt ? ABSENT : UNSURE;

    static const struct tensor quantised = { PHASE_PREFILL, .weight_type = "q4_0",
                                             .device = CPU_DEVICE };
    const struct limit limit = limit_of_products(delta, &quantised, slow);
    /* Idle cores and waits for a core have findings of their own. */
    double used = fmin(ratio(evidence_threads(evidence), figure(delta->machine.peak_cores)), 1);
    double pct = 100 * ratio(limit.ns, used * evidence_unhindered_ns(evidence, slow.ns));
    /* A busy engine keeps the peak from being measured, and AMX has none. The cause is then enough.
     */
    if (limit.kind == LIMIT_DISPROVED ||
        pct * threshold_scale > (no_repack ? UNPACKED_PCT : FLOAT_PCT))
        return ABSENT;
    char speed[64];
    TEXT_FORMAT(speed, "%.0f GFLOP/s", slow.flops / slow.ns);
    if (limit.kind == LIMIT_KNOWN)
        TEXT_FORMAT(speed, "%s, %.0f%% of the limit for 8 bits", speed, limit.reached_pct);
    if (!no_repack)
        return found(evidence, finding, loss_unbounded(cost_pct),
                     "Slow kernels: %s weights have no fast kernel in this build, and do %s: use "
                     "{a Q4_0 file}, which is less precise%s.",
                     costliest->weight_type, speed,
                     has_word(delta->run.simd, "avx2") ? "{, or a build with -DGGML_LLAMAFILE=ON}"
                                                       : "");
    bool has_room =
        memory_would_fit(delta, (struct memory_change){ .bytes = figure(delta->run.model_bytes) });
    bool is_bench = text_starts_with(delta->run.name, "llama-bench");
    if (has_room)
        finding->remedy = (struct remedy){
            .repack = true,
            .has_repack_flag = is_bench || figure(delta->setup.build) >= BUILD_WITH_REPACK_FLAG,
            .more_bytes = delta->run.model_bytes,
        };
    return found(evidence, finding, loss_unbounded(cost_pct),
                 "Slow kernels: %s weights are not repacked, and do %s: %s %s%s.",
                 costliest->weight_type, speed, has_room ? "leave out" : "leaving out",
                 is_bench ? "--repack 0" : "--no-repack",
                 has_room ? "" : " would help, but their copy may not fit in memory");
}
