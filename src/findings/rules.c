#include "findings/rules.h"

#include "util/text.h"

const struct rule rules[MAX_FINDINGS] = {
    { "cpu-quota", judge_cpu_quota, LASTING,
      "The engine's cgroup may use only so much CPU time in each period, and the kernel stops all "
      "of its threads when that is spent. The engine sees every core of the host and not the "
      "limit, so it starts too many threads, and they spend the quota spinning. The limit comes "
      "from docker --cpus, a Kubernetes CPU limit or systemd's CPUQuota." },
    { "oversubscribed", judge_oversubscribed, LASTING,
      "ggml's threads meet at a barrier after every op, and spin while they wait. With more "
      "threads than cores, one spins on the very core that another needs to finish its part. "
      "Fewer threads are faster, often many times over." },
    { "contention", judge_contention, LASTING,
      "The engine's threads were ready to run, but other processes had the cores. Every op waits "
      "for its slowest thread, so one busy core holds up all of them. top shows who else runs." },
    { "no-simd", judge_no_simd, INSTANT,
      "ggml's CPU kernels are chosen when it is compiled, and this build leaves out vector "
      "instructions that the CPU has. Packages made to run everywhere often do. Build on this "
      "machine with -DGGML_NATIVE=ON, or take a build with GGML_CPU_ALL_VARIANTS, such as "
      "llama.cpp's own releases." },
    { "paging", judge_paging, LASTING,
      "Every token reads all the weights. When they do not fit in memory, the kernel drops some "
      "to make room for the next, and reads them again from the model's file or from swap for "
      "each token. The disk then sets the speed." },
    { "outside-model", judge_outside_model, LASTING,
      "Between two steps the engine picks the next token and hands it on, on one thread, while "
      "the model waits. A grammar or JSON schema, costly samplers on a large vocabulary, or a "
      "slow application can take longer than the model itself. The hot functions show which." },
    { "long-context", judge_long_context, LASTING,
      "Each new token attends to all the tokens before it, so attention takes longer as the "
      "context fills, while the rest of the model stays the same. A shorter prompt or history "
      "brings the speed back." },
    { "prefill-stall", judge_prefill_stall, SUDDEN,
      "The server puts a new prompt into the same step as the other clients' next tokens, and "
      "they wait until all of it is done. A smaller batch cuts the prompt into more steps, with a "
      "token for everybody in each. The prompt itself takes slightly longer." },
    { "cpu-fallback", judge_cpu_fallback, LASTING,
      "Each step is split between the GPU and the CPU, and the two take turns. Either some layers "
      "were not offloaded, or the GPU's back end lacks an op for this model or weight type. If "
      "the GPU's memory is full, a smaller quantization or context makes room." },
    { "little-cores", judge_little_cores, LASTING,
      "This CPU has fast cores and slow ones. Every op ends when its slowest thread does, so one "
      "thread on a slow core sets the pace for all. Fewer threads, kept on the fast cores, are "
      "faster." },
    { "thermal", judge_thermal, LASTING,
      "The device lowers its clock to keep from overheating, so a long run is slower than its "
      "first minute. Better cooling helps. So may fewer threads, as decoding is mostly bound by "
      "memory and the extra threads add little but heat." },
    { "stalled", judge_stalled, INSTANT,
      "A step has lasted far longer than its tokens can explain. Threads that sleep wait for a "
      "lock, a device or a disk; threads that spin wait at a barrier for one that never comes. "
      "The thread and syscall panels and the hot functions show where each one is." },
};

enum verdict found(struct finding *finding, double cost_pct, const char *format, ...)
{
    finding->cost_pct = fmin(fmax(cost_pct, 0), 100);
    va_list arguments;
    va_start(arguments, format);
    text_vformat(finding->text, sizeof finding->text, format, arguments);
    va_end(arguments);
    return PRESENT;
}
