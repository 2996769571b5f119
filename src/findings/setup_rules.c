/* Causes in how the engine was built, and where its model was put. */
#include <stdio.h>
#include <string.h>

#include "findings/rules.h"
#include "util/clock.h"
#include "util/text.h"

#define ALL_ON_GPU 0.9
#define CHOOSING_NS (1.5 * NS_PER_S)
#define PAGING_BYTES_PER_S 4e6
#define FALLBACK_PCT 15
#define FALLBACK_MATMUL_PCT 2
#define SLOW_ATTENTION_PCT 40

/* Usual figures, for where nothing in the run can tell. */
#define OPTIMISED_SPEEDUP 14
#define GPU_SPEEDUP 5
#define FAST_ATTENTION_SPEEDUP 3

static bool has_word(const char *words, const char *word)
{
    for (size_t length; *words; words += length + !!words[length]) {
        length = strcspn(words, " ");
        if (length == strlen(word) && strncmp(words, word, length) == 0)
            return true;
    }
    return false;
}

static const char *format_bytes(char text[16], double bytes)
{
    if (bytes < 1e9)
        snprintf(text, 16, "%.0f MB", bytes / 1e6);
    else
        snprintf(text, 16, "%.1f GB", bytes / 1e9);
    return text;
}

/* Until its ops show where the work is done, an engine with a GPU gets the benefit of the doubt. */
static bool cpu_kernels_matter(const struct evidence *evidence)
{
    /* At its start ggml loads each variant of the kernels in turn, to choose one. */
    bool has_chosen = evidence->has_had_ops || evidence->age_ns > CHOOSING_NS;
    return has_chosen && evidence->gpu_share <= ALL_ON_GPU &&
           !(evidence->run.has_gpu_code == true && evidence_has_steps(evidence) &&
             !evidence->has_had_ops);
}

RULE(no_simd, "no-simd", INSTANT,
     "ggml's CPU kernels are chosen when it is compiled, and this build leaves out vector "
     "instructions that the CPU has. Packages made to run everywhere often do. Build on this "
     "machine with -DGGML_NATIVE=ON, or take a build with GGML_CPU_ALL_VARIANTS, such as "
     "llama.cpp's own releases.")
{
    /* The gravest first. AVX-512 and SVE gain too little to be worth an alarm. */
    static const struct {
        const char *word, *name;
        double cost_pct;
    } sets[] = {
        { "avx", "AVX", 85 },
        { "neon", "NEON", 85 },
        { "avx2", "AVX2", 35 },
        { "dotprod", "DOTPROD", 35 },
    };
    const char *built = evidence->run.simd, *offered = evidence->machine.simd;
    if (!cpu_kernels_matter(evidence))
        return ABSENT;
    for (size_t i = 0; built[0] && i < COUNT_OF(sets); i++) {
        if (!has_word(offered, sets[i].word) || has_word(built, sets[i].word))
            continue;
        return found(evidence, finding, sets[i].cost_pct * (1 - evidence->gpu_share),
                     "No SIMD: built without this CPU's %s: rebuild with "
                     "-DGGML_NATIVE=ON.",
                     i == 0 && has_word(offered, "avx2") ? "AVX2" : sets[i].name);
    }
    return ABSENT;
}

RULE(debug_build, "debug-build", INSTANT,
     "ggml's CPU kernels were compiled without optimisation, as in a Debug build or one with no "
     "build type. Android Studio's debug variants and Rust's dev profile do this to the libraries "
     "that they build.")
{
    if (evidence->run.is_unoptimised != true || !cpu_kernels_matter(evidence))
        return ABSENT;
    return found(evidence, finding, cost_of(OPTIMISED_SPEEDUP) * (1 - evidence->gpu_share),
                 "Debug build: ggml was compiled without optimisation: rebuild with "
                 "-DCMAKE_BUILD_TYPE=Release.");
}

RULE(paging, "paging", LASTING,
     "Every token reads all the weights. When they do not fit in memory, the kernel drops some "
     "to make room for the next, and reads them again from the model's file or from swap for "
     "each token. The disk then sets the speed.")
{
    const struct period *period = &evidence->period;
    const struct machine *machine = &evidence->machine;
    double per_s = period->disk_bytes / period->elapsed_ns * NS_PER_S;
    double model = figure(evidence->run.model_bytes), limit = figure(machine->memory_limit_bytes);
    /* What is read for the first time stays, and reading other files causes no faults. */
    bool is_dropped = period->resident_growth < period->disk_bytes / 4;
    bool is_again = figure(machine->lifetime_disk_bytes) >
                    1.2 * (model > 0 ? model : 2 * figure(machine->resident_bytes));
    bool is_weights = period->major_faults > 0 || model > limit;
    /* Swapped weights are read without the file, and the steps tell that from loading. */
    if (!(per_s >= PAGING_BYTES_PER_S * threshold_scale && is_dropped && is_weights &&
          (is_again || (evidence_has_steps(evidence) && evidence->usual_step_ns > 0))))
        return ABSENT;
    char rate[16], size[16], room[16], sizes[64] = "The model does not fit in memory";
    if (model > 0 && limit < 2 * model)
        TEXT_FORMAT(sizes, "The model is %s, the limit %s", format_bytes(size, model),
                    format_bytes(room, limit));
    double awake_pct = 100 * (period->run_ns + period->wait_ns) /
                       (evidence_threads(evidence) * period->elapsed_ns);
    return found(evidence, finding, fmin(fmax(100 - awake_pct, 50), 99),
                 "Paging: reading %s/s from disk. %s: add memory or use a smaller quantisation.",
                 format_bytes(rate, per_s), sizes);
}

/* Only the engine knows what a layer needs on each card, so no number of layers is ever named. */
static const char *offload_advice(const struct evidence *evidence, char text[96])
{
    const struct setup *setup = &evidence->setup;
    if (is_ollama(evidence))
        return "load it again without {-ngl}";
    if (setup->can_fit != true || setup->context == UNKNOWN)
        return "raise {-ngl} only as far as the GPU's memory allows";
    /* Unless the context is given, --fit makes room by cutting it. */
    text_format(text, 96, "use --fit on -c %.0f in place of any -ngl, -cmoe, -ncmoe or -ot",
                figure(setup->context));
    return text;
}

RULE(gpu_unused, "gpu-unused", LASTING,
     "This machine has a graphics card, and every op runs on the CPU. Either the build has no back "
     "end for it, the driver cannot be reached from where the engine runs, or a setting keeps the "
     "layers off it. llama.cpp's --list-devices and ollama's log show what the engine finds.")
{
    const char *maker = evidence->machine.gpu_maker;
    if (!maker[0] || evidence->run.gpu_ops_why[0] || evidence->period.gpu_ns > 0)
        return ABSENT;
    /* With no ops to go by, only a build that cannot use it is sure not to. */
    bool has_code = evidence->run.has_gpu_code != false;
    if (!(evidence->period.op_ns > 0) && (has_code || !evidence->run.model[0]))
        return UNSURE;
    char advice[96];
    if (has_code)
        return found(
            evidence, finding, cost_of(GPU_SPEEDUP),
            "GPU unused: every op runs on the CPU, beside an %s GPU: %s{, with no -dev none}.",
            maker, offload_advice(evidence, advice));
    return found(evidence, finding, cost_of(GPU_SPEEDUP),
                 "GPU unused: the engine has loaded no back end for this machine's %s GPU: take a "
                 "build with %s, and pass the GPU into any container.",
                 maker, strcmp(maker, "NVIDIA") == 0 ? "CUDA or Vulkan" : "Vulkan");
}

static bool is_quantised(const char *type)
{
    return type[0] == 'q' || type[0] == 'i';
}

static bool has_slow_cache(const struct setup *setup)
{
    return is_quantised(setup->kv_type) || is_quantised(setup->v_type);
}

RULE(cpu_fallback, "cpu-fallback", LASTING,
     "Each step is split between the GPU and the CPU, and the two take turns. Either some layers "
     "were not offloaded, or the GPU's back end lacks an op for this model or weight type. If "
     "the GPU's memory is full, a smaller quantisation makes room.")
{
    const struct period *period = &evidence->period;
    if (!(period->op_ns > 0))
        return UNSURE;
    double all_ns = period->gpu_ns + period->fallback_ns;
    double pct = 100 * ratio(period->fallback_ns, all_ns),
           cost_pct = pct * cost_of(GPU_SPEEDUP) / 100;
    if (!(100 * ratio(period->fallback_matmul_ns, all_ns) >=
          FALLBACK_MATMUL_PCT * threshold_scale)) {
        if (!(pct >= FALLBACK_PCT * threshold_scale) ||
            (has_slow_cache(&evidence->setup) &&
             strcmp(evidence->fallback_op, "FLASH_ATTN_EXT") == 0))
            return ABSENT;
        return found(evidence, finding, cost_pct,
                     "CPU fallback: %.0f%% of each step runs on the CPU, mostly %s, which %s did "
                     "not take: try a newer build or another type.",
                     pct, evidence->fallback_op, evidence->gpu);
    }
    char advice[96];
    if (evidence->are_gpus_full)
        return found(
            evidence, finding, cost_pct,
            "CPU fallback: %.0f%% of each step runs on the CPU, as %s is full: free some of "
            "its memory, or use a smaller quantisation.",
            pct, evidence->gpu);
    return found(evidence, finding, cost_pct,
                 "CPU fallback: %.0f%% of each step runs on the CPU, not on %s: %s.", pct,
                 evidence->gpu, offload_advice(evidence, advice));
}

RULE(slow_attention, "slow-attention", LASTING,
     "The CPU's fast attention kernel for prompts takes only a cache of 16-bit numbers, and a "
     "GPU's often wants one type for both keys and values. With any other cache, attention goes "
     "token by token on the CPU. The better types take more memory.")
{
    const struct period *period = &evidence->period;
    const struct setup *setup = &evidence->setup;
    if (!has_slow_cache(setup))
        return ABSENT;
    /* While decoding, only a GPU has a faster kernel. */
    bool on_gpu = period->gpu_ns > 0;
    double pct = 100 * (on_gpu ? ratio(period->cpu_flash_ns, period->op_ns)
                               : ratio(period->prefill_flash_ns, period->prefill_op_ns));
    if (!(pct >= SLOW_ATTENTION_PCT * threshold_scale))
        return isnan(pct) ? UNSURE : ABSENT;
    const char *types = on_gpu && strcmp(setup->kv_type, setup->v_type) != 0
                            ? "{-ctk q8_0 -ctv q8_0}"
                            : "{-ctk f16 -ctv f16}";
    bool has_room = evidence_has_room(evidence, figure(setup->context), 0);
    return found(evidence, finding, pct * cost_of(FAST_ATTENTION_SPEEDUP) / 100,
                 "Slow attention: with a cache of %s and %s it takes %.0f%% of %s: %s%s%s.",
                 setup->kv_type, setup->v_type[0] ? setup->v_type : setup->kv_type, pct,
                 on_gpu ? "each step, on the CPU" : "a prompt's time", has_room ? "use " : "",
                 types, has_room ? "" : " would help, but may not fit in memory");
}
