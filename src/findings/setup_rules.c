/* Causes in how the engine was built, and where its model was put. */
#include <stdio.h>
#include <string.h>

#include "findings/rules.h"
#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"

#define ALL_ON_GPU 0.9
#define CHOOSING_NS (1.5 * NS_PER_S)
#define PAGING_BYTES_PER_S 4e6
#define FALLBACK_PCT 15
#define FALLBACK_MATMUL_PCT 2
#define SLOW_ATTENTION_PCT 40

#define FULL_GPU 0.9
#define FIT_MARGIN_BYTES 1.5e9 /* --fit leaves 1 GiB of a card free, and part of a layer */
#define ALL_OF_IT_PCT 99       /* less than a stall, which comes first */

bool has_word(const char *words, const char *word)
{
    for (size_t length; *words; words += length + !!words[length]) {
        length = strcspn(words, " ");
        if (length == strlen(word) && strncmp(words, word, length) == 0)
            return true;
    }
    return false;
}

/* Until its ops show where the work is done, an engine with a GPU gets the benefit of the doubt. */
static bool cpu_kernels_matter(const struct evidence *evidence)
{
    /* At its start ggml loads each variant of the kernels in turn, to choose one. */
    bool has_chosen = evidence->has_had_ops || evidence->age_ns > CHOOSING_NS;
    return has_chosen && evidence->gpu_share <= ALL_ON_GPU &&
           !(evidence->delta->run.has_gpu_code == true && evidence_has_steps(evidence) &&
             !evidence->has_had_ops);
}

/* All of the CPU's work is slow, and nothing in the run tells by how much. */
static struct loss loss_of_kernels(const struct evidence *evidence)
{
    return loss_unbounded(ALL_OF_IT_PCT * (1 - evidence->gpu_share));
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
    } sets[] = {
        { "avx", "AVX" },
        { "neon", "NEON" },
        { "avx2", "AVX2" },
        { "dotprod", "DOTPROD" },
    };
    const char *built = evidence->delta->run.simd, *offered = evidence->delta->machine.simd;
    if (!cpu_kernels_matter(evidence))
        return ABSENT;
    for (size_t i = 0; built[0] && i < COUNT_OF(sets); i++) {
        if (!has_word(offered, sets[i].word) || has_word(built, sets[i].word))
            continue;
        return found(evidence, finding, loss_of_kernels(evidence),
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
    if (evidence->delta->run.is_unoptimised != true || !cpu_kernels_matter(evidence))
        return ABSENT;
    return found(evidence, finding, loss_of_kernels(evidence),
                 "Debug build: ggml was compiled without optimisation: rebuild with "
                 "-DCMAKE_BUILD_TYPE=Release.");
}

RULE(paging, "paging", LASTING,
     "Every token reads all the weights. When they do not fit in memory, the kernel drops some "
     "to make room for the next, and reads them again from the model's file or from swap for "
     "each token. The disk then sets the speed.")
{
    const struct machine *machine = &evidence->delta->machine;
    double disk_bytes = or_zero(machine->disk_bytes);
    double per_s = disk_bytes / evidence->elapsed_ns * NS_PER_S;
    double model = figure(evidence->delta->run.model_bytes),
           limit = figure(machine->memory_limit_bytes);
    /* What is read for the first time stays, and reading other files causes no faults. */
    bool is_dropped = evidence_resident_growth(evidence) < disk_bytes / 4;
    bool is_again = figure(machine->lifetime_disk_bytes) >
                    1.2 * (model > 0 ? model : 2 * figure(machine->resident_bytes));
    bool is_weights = figure(machine->major_faults) > 0 || model > limit;
    /* Swapped weights are read without the file, and the steps tell that from loading. */
    if (!(per_s >= PAGING_BYTES_PER_S * threshold_scale && is_dropped && is_weights &&
          (is_again || (evidence_has_steps(evidence) && evidence->step_ns > 0))))
        return ABSENT;
    char rate[16], size[16], room[16], sizes[64] = "The model does not fit in memory";
    if (model > 0 && limit < 2 * model)
        TEXT_FORMAT(sizes, "The model is %s, the limit %s", format_bytes(size, model),
                    format_bytes(room, limit));
    double awake_pct = 100 * (evidence->load.run_ns + evidence->load.wait_ns) /
                       (evidence_threads(evidence) * evidence->elapsed_ns);
    return found(evidence, finding, loss_unbounded(fmin(100 - awake_pct, ALL_OF_IT_PCT)),
                 "Paging: reading %s/s from disk. %s: add memory or use a smaller quantisation.",
                 format_bytes(rate, per_s), sizes);
}

/* Only the engine knows what a layer needs on each card, so no number of layers is ever named. */
static const char *offload_advice(const struct evidence *evidence, char text[96],
                                  struct remedy *remedy)
{
    const struct setup *setup = &evidence->delta->setup;
    remedy->fit = is_ollama(evidence);
    if (is_ollama(evidence))
        return "load it again without {-ngl}";
    if (setup->can_fit != true || setup->context == UNKNOWN)
        return "raise {-ngl} only as far as the GPU's memory allows";
    *remedy = (struct remedy){ .fit = true, .context = setup->context };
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
    const char *maker = evidence->delta->machine.gpu_maker;
    if (!maker[0] || evidence->delta->run.gpu_ops_why[0] ||
        (evidence->has_had_ops && evidence->gpu_share > 0))
        return ABSENT;
    /* With no ops to go by, only a build that cannot use it is sure not to. */
    bool has_code = evidence->delta->run.has_gpu_code != false;
    if (!(rate_op_ns(evidence->delta, PHASES) > 0) && (has_code || !evidence->delta->run.model[0]))
        return UNSURE;
    char advice[96];
    if (has_code)
        return found(
            evidence, finding, loss_of_kernels(evidence),
            "GPU unused: every op runs on the CPU, beside an %s GPU: %s{, with no -dev none}.",
            maker, offload_advice(evidence, advice, &finding->remedy));
    return found(evidence, finding, loss_of_kernels(evidence),
                 "GPU unused: the engine has loaded no back end for this machine's %s GPU: take a "
                 "build with %s, and pass the GPU into any container.",
                 maker, strcmp(maker, "NVIDIA") == 0 ? "CUDA or Vulkan" : "Vulkan");
}

static bool is_quantised(const char *type)
{
    return type[0] == 'q' || type[0] == 'i';
}

static bool is_within_bits(const char *type, uint64_t bits)
{
    /* One that was not given is f16. */
    return is_quantised(type) || (bits == 16 && (!type[0] || strcmp(type, "f16") == 0));
}

static bool has_slow_cache(const struct setup *setup)
{
    return is_quantised(setup->kv_type) || is_quantised(setup->v_type);
}

/* The ops of the phases in which a GPU had any. */
struct split {
    double gpu_ns, cpu_ns, cpu_matmul_ns;
    const struct op *on_gpu, *on_cpu; /* the costliest */
};

static struct split split_of(const struct snapshot *delta)
{
    struct split split = { 0 };
    double shares[PHASES];
    for (enum phase phase = 0; phase < PHASES; phase++)
        shares[phase] = rate_gpu_share(delta, phase);
    FOR_EACH (op, delta->ops) {
        double ns = op->phase < PHASES && shares[op->phase] > 0 ? or_zero(op->ns) : 0;
        const struct op **costliest = op_is_off_cpu(op) ? &split.on_gpu : &split.on_cpu;
        /* The CPU looks up the input embeddings even when every layer is offloaded. */
        if (!ns || (!op_is_off_cpu(op) && strcmp(op->name, "GET_ROWS") == 0))
            continue;
        *(op_is_off_cpu(op) ? &split.gpu_ns : &split.cpu_ns) += ns;
        split.cpu_matmul_ns += !op_is_off_cpu(op) && text_starts_with(op->name, "MUL_MAT") ? ns : 0;
        if (strcmp(op->device, NO_DEVICE) != 0 && (!*costliest || op->ns > (*costliest)->ns))
            *costliest = op;
    }
    return split;
}

static bool are_gpus_full(const struct snapshot *delta)
{
    bool are_full = delta->gpus.count;
    FOR_EACH (gpu, delta->gpus) {
        double total = figure(gpu->total_bytes), left = total - figure(gpu->used_bytes);
        are_full &= left < fmax((1 - FULL_GPU) * total, fmin(FIT_MARGIN_BYTES, total / 2));
    }
    return are_full;
}

RULE(cpu_fallback, "cpu-fallback", LASTING,
     "Each step is split between the GPU and the CPU, and the two take turns. Either some layers "
     "were not offloaded, or the GPU's back end lacks an op for this model or weight type. If "
     "the GPU's memory is full, a smaller quantisation makes room.")
{
    const struct split split = split_of(evidence->delta);
    if (!split.on_gpu || !split.on_cpu)
        return rate_op_ns(evidence->delta, PHASES) > 0 ? ABSENT : UNSURE;
    double all_ns = split.gpu_ns + split.cpu_ns, pct = 100 * ratio(split.cpu_ns, all_ns);
    if (!(100 * ratio(split.cpu_matmul_ns, all_ns) >= FALLBACK_MATMUL_PCT * threshold_scale)) {
        if (!(pct >= FALLBACK_PCT * threshold_scale) ||
            (has_slow_cache(&evidence->delta->setup) &&
             strcmp(split.on_cpu->name, "FLASH_ATTN_EXT") == 0))
            return ABSENT;
        return found(evidence, finding, loss_of_part(pct),
                     "CPU fallback: %.0f%% of each step runs on the CPU, mostly %s, which %s did "
                     "not take: try a newer build or another type.",
                     pct, split.on_cpu->name, split.on_gpu->device);
    }
    char advice[96];
    if (are_gpus_full(evidence->delta))
        return found(
            evidence, finding, loss_of_part(pct),
            "CPU fallback: %.0f%% of each step runs on the CPU, as %s is full: free some of "
            "its memory, or use a smaller quantisation.",
            pct, split.on_gpu->device);
    return found(evidence, finding, loss_of_part(pct),
                 "CPU fallback: %.0f%% of each step runs on the CPU, not on %s: %s.", pct,
                 split.on_gpu->device, offload_advice(evidence, advice, &finding->remedy));
}

RULE(slow_attention, "slow-attention", LASTING,
     "The CPU's fast attention kernel for prompts takes only a cache of 16-bit numbers, and a "
     "GPU's often wants one type for both keys and values. With any other cache, attention goes "
     "token by token on the CPU. The better types take more memory.")
{
    const struct setup *setup = &evidence->delta->setup;
    if (!has_slow_cache(setup))
        return ABSENT;
    /* While decoding, only a GPU has a faster kernel. */
    bool on_gpu = evidence->gpu_share > 0;
    double flash_ns = 0;
    FOR_EACH (op, evidence->delta->ops)
        if (strcmp(op->name, "FLASH_ATTN_EXT") == 0 && !op_is_off_cpu(op) &&
            (on_gpu || op->phase == PHASE_PREFILL))
            flash_ns += or_zero(op->ns);
    double pct =
        100 * ratio(flash_ns, rate_op_ns(evidence->delta, on_gpu ? PHASES : PHASE_PREFILL));
    if (!(pct >= SLOW_ATTENTION_PCT * threshold_scale))
        return isnan(pct) ? UNSURE : ABSENT;
    uint64_t bits = on_gpu && strcmp(setup->kv_type, setup->v_type) != 0 ? 8 : 16;
    const char *types = bits == 8 ? "{-ctk q8_0 -ctv q8_0}" : "{-ctk f16 -ctv f16}";
    bool has_room =
        memory_would_fit(evidence->delta, (struct memory_change){ .cache_growth = WIDENING });
    if (has_room && is_within_bits(setup->kv_type, bits) && is_within_bits(setup->v_type, bits))
        finding->remedy.cache_bits = bits;
    return found(evidence, finding, loss_of_part(pct),
                 "Slow attention: with a cache of %s and %s it takes %.0f%% of %s: %s%s%s.",
                 setup->kv_type, setup->v_type[0] ? setup->v_type : setup->kv_type, pct,
                 on_gpu ? "each step, on the CPU" : "a prompt's time", has_room ? "use " : "",
                 types, has_room ? "" : " would help, but may not fit in memory");
}
