#include "troubles.h"

#include <string.h>

#include "util/clock.h"
#include "util/text.h"

#define GB UINT64_C(1000000000)

uint64_t interval_share(const struct snapshot *interval, double share)
{
    return (uint64_t)(share * (double)interval->run.elapsed_ns);
}

static uint64_t per_second(const struct snapshot *interval, double rate)
{
    return (uint64_t)ceil(rate * (double)interval->run.elapsed_ns / NS_PER_S);
}

void interval_threads(struct snapshot *interval, size_t count, double running, double waiting)
{
    interval->run.compute_threads = count;
    interval->threads.count = 0;
    for (size_t i = 0; i <= count; i++) /* the last one only listens */
        *LIST_ADD(interval->threads) = (struct thread){
            .tid = 100 + i,
            .core = i,
            .run_ns = interval_share(interval, i < count ? running : 0.001),
            .wait_ns = interval_share(interval, i < count ? waiting : 0),
        };
}

void interval_op(struct snapshot *interval, const char *name, double share)
{
    struct op *op = LIST_ADD(interval->ops);
    TEXT_SET(op->name, name);
    if (name[0] == '[' && strcmp(name, "[BLAS]") != 0)
        text_clean(op->device, sizeof op->device, name + 1, strcspn(name + 1, "]"));
    op->phase = PHASE_DECODE;
    op->ns = interval_share(interval, share);
}

void interval_cache(struct snapshot *interval, const char *device, uint64_t free_bytes)
{
    struct allocation *cache = LIST_ADD(interval->allocations);
    struct pool *pool = LIST_ADD(interval->pools);
    *cache = (struct allocation){
        .part = MEMORY_KV_CACHE, .kind = "full", .cells = 4096, .token_bytes = 131072
    };
    cache->bytes = cache->resident_bytes = cache->cells * cache->token_bytes;
    *pool =
        (struct pool){ .limited_by = "machine", .limit_bytes = 32 * GB, .free_bytes = free_bytes };
    TEXT_SET(cache->device, device);
    TEXT_SET(pool->device, device);
}

static void decode(struct snapshot *interval, double per_s, double share)
{
    uint64_t steps = per_second(interval, per_s), ns = interval_share(interval, share);
    interval->steps.count = 0;
    *LIST_ADD(interval->steps) =
        (struct steps){ .phase = PHASE_DECODE, .steps = steps, .ns = ns, .traced = steps };
    interval->tokens = (struct tokens){ .decode = steps, .decode_ns = ns };
    interval->tokens.depth = 100 * steps;
    interval->tokens.between_ns = steps ? interval->run.elapsed_ns - ns : 0;
}

void interval_healthy(struct snapshot *interval, uint64_t ns)
{
    snapshot_clear(interval);
    interval->run = (struct run){ .elapsed_ns = ns,
                                  .generation = 1,
                                  .state = RUN_RUNNING,
                                  .pid = 100,
                                  .model_bytes = 4 * GB,
                                  .simd = "sse3 avx avx2 fma" };
    decode(interval, 40, 0.97);
    interval_threads(interval, 4, 0.98, 0.01);
    interval_op(interval, "MUL_MAT", 0.87);
    interval_op(interval, "FLASH_ATTN_EXT", 0.1);
    struct machine *machine = &interval->machine;
    TEXT_SET(machine->simd, "avx avx2 fma avx512");
    interval->setup.context = 4096;
    interval_cache(interval, CPU_DEVICE, 16 * GB);
    machine->available_bytes = 16 * GB;
    machine->writable_bytes = machine->anonymous_bytes = GB;
    machine->usable_cpus = 4;
    machine->resident_bytes = machine->lifetime_disk_bytes = 4 * GB;
    machine->disk_bytes = machine->major_faults = 0;
    machine->clock_khz = machine->clock_cap_khz = machine->clock_top_khz = 3000000;
    machine->temperature_mc = 60000;
}

void interval_idle(struct snapshot *interval)
{
    decode(interval, 0, 0);
    interval_threads(interval, 4, 0.001, 0.002);
    interval->ops.count = 0;
}

void interval_loading(struct snapshot *interval)
{
    static uint64_t loaded = GB / 10;
    interval_idle(interval);
    interval_threads(interval, 1, 0.4, 0.3);
    interval->machine.disk_bytes = per_second(interval, 1e8);
    interval->machine.major_faults = 5;
    loaded += interval->machine.disk_bytes;
    interval->machine.resident_bytes = interval->machine.lifetime_disk_bytes = loaded;
}

void interval_without_probes(struct snapshot *interval)
{
    for (const struct part *part = snapshot_parts; part->name; part++)
        if (snapshot_part(interval, part) == &interval->tokens)
            part_blank(part, &interval->tokens);
    interval->steps.count = interval->ops.count = interval->requests.count = 0;
    interval->run.compute_threads = UNKNOWN;
}

/* Throttled threads count as waiting, so this looks like contention too. */
void interval_quota(struct snapshot *interval)
{
    interval_threads(interval, 4, 0.5, 0.5);
    interval->machine.quota_permille = 2000;
    interval->machine.quota_periods = per_second(interval, 10);
    interval->machine.throttled_periods = per_second(interval, 10);
    interval->machine.throttled_ns = interval_share(interval, 2);
}

void interval_oversubscribed(struct snapshot *interval)
{
    interval_threads(interval, 8, 0.5, 0.5);
}

void interval_contention(struct snapshot *interval)
{
    interval_threads(interval, 4, 0.6, 0.4);
}

void interval_no_simd(struct snapshot *interval)
{
    TEXT_SET(interval->run.simd, "sse3 avx512_vbmi");
}

void interval_paging(struct snapshot *interval)
{
    interval_threads(interval, 4, 0.02, 0);
    interval->machine.memory_limit_bytes = interval->machine.resident_bytes = 3 * GB;
    interval->machine.disk_bytes = per_second(interval, 5e8);
    interval->machine.lifetime_disk_bytes = 9 * GB;
    interval->machine.major_faults = 2;
}

void interval_memory_growth(struct snapshot *interval)
{
    static uint64_t cache;
    cache += per_second(interval, 1e8);
    interval->machine.writable_bytes = interval->machine.anonymous_bytes = GB + cache;
    *LIST_ADD(interval->allocations) =
        (struct allocation){ CPU_DEVICE, MEMORY_PROMPT_CACHE, .bytes = cache };
    interval->pools.at[0].free_bytes = GB;
}

void interval_outside_model(struct snapshot *interval)
{
    decode(interval, 20, 0.4);
}

void interval_long_context(struct snapshot *interval)
{
    interval->ops.at[0].ns = interval_share(interval, 0.3);
    interval->ops.at[1].ns = interval_share(interval, 0.7);
    interval->tokens.depth *= 80;
}

void interval_cpu_fallback(struct snapshot *interval)
{
    interval_op(interval, "[Vulkan]", 0.97);
}

void interval_little_cores(struct snapshot *interval)
{
    interval->machine.usable_cpus = 8;
    interval->machine.big_cores = 0xf0;
    interval->machine.little_cores = 0x0f;
    interval->machine.little_capacity_pct = 40;
}

void interval_thermal(struct snapshot *interval)
{
    decode(interval, 20, 0.97);
    interval->machine.temperature_mc = 92000;
    interval->machine.clock_khz = 1500000;
}

void interval_stalled(struct snapshot *interval)
{
    interval_idle(interval);
    interval->tokens.open_step_ns = 4 * NS_PER_S;
    interval->tokens.open_decode = 1;
}

void interval_reading(struct snapshot *interval, double of_limit)
{
    interval->machine.bandwidth = 200 * GB;
    interval->tokens.decode_steps = interval->tokens.decode;
    interval->tokens.weight_bytes = (uint64_t)(of_limit * 200 * (double)interval->tokens.decode_ns);
}

/* Half of the time is in floats, whose peak is half as high. */
void interval_computing(struct snapshot *interval, double of_peak)
{
    double ns = of_peak * (double)interval->tokens.decode_ns;
    interval->machine.int8_peak = 2000 * GB;
    interval->machine.float_peak = 1000 * GB;
    interval->tokens.decode_int8_kops = (uint64_t)ns;
    interval->tokens.decode_float_kops = (uint64_t)(ns / 2);
}

void interval_few_threads(struct snapshot *interval)
{
    interval_threads(interval, 2, 0.98, 0.01);
    interval_reading(interval, 0.3);
    interval->machine.usable_cores = 4;
    interval->machine.idle_permille = 1950;
}

void interval_debug_build(struct snapshot *interval)
{
    interval->run.is_unoptimised = true;
}

void interval_gpu_unused(struct snapshot *interval)
{
    TEXT_SET(interval->machine.gpu_maker, "NVIDIA");
}

void interval_slow_attention(struct snapshot *interval)
{
    TEXT_SET(interval->setup.kv_type, "f16");
    TEXT_SET(interval->setup.v_type, "q4_0");
    interval_op(interval, "FLASH_ATTN_EXT", 0.6);
    interval_op(interval, "MUL_MAT", 0.4);
    interval->ops.at[2].phase = interval->ops.at[3].phase = PHASE_PREFILL;
}

/* A prompt whose products do 100 GFLOP/s, on cores that can do 1,000. */
void interval_slow_kernels(struct snapshot *interval)
{
    TEXT_SET(interval->setup.weight_type, "bf16");
    interval->machine.int8_peak = 1000 * GB;
    interval->machine.float_peak = 250 * GB;
    interval->machine.peak_cores = interval->machine.usable_cores = 4;
    interval->machine.bandwidth = 50 * GB;
    FOR_EACH (op, interval->ops)
        op->phase = PHASE_PREFILL;
    uint64_t ns = interval->ops.at[0].ns;
    *LIST_ADD(interval->tensors) = (struct tensor){
        PHASE_PREFILL,
        "MUL_MAT",
        "ffn_up",
        "bf16",
        "4096x4096",
        CPU_DEVICE,
        .is_repacked = false,
        .calls = 10,
        .ns = ns,
        .flops = 100 * ns,
        .weight_bytes = ns / 4,
    };
}

void interval_small_batch(struct snapshot *interval)
{
    interval->tokens.small_batches = per_second(interval, 20);
    interval->tokens.prefill = interval->tokens.small_batch_tokens =
        2 * interval->tokens.small_batches;
    interval->tokens.prefill_ns = interval_share(interval, 0.5);
}

void interval_bad_draft(struct snapshot *interval)
{
    interval->tokens.drafted = 8 * interval->tokens.decode;
    interval_reading(interval, 0.3);
    interval_computing(interval, 0.6);
}

struct request *interval_request(struct snapshot *interval)
{
    static uint64_t id;
    struct request *request = LIST_ADD(interval->requests);
    for (const struct part *part = snapshot_parts; part->name; part++)
        if (snapshot_part(interval, part) == &interval->requests)
            part_blank(part, request);
    request->id = ++id;
    request->state = REQUEST_DECODE;
    request->ended = request->cached_tokens = request->decode_ns = 0;
    request->prompt_tokens = 20;
    request->decode_tokens = 900;
    request->context_size = 256;
    request->first_token_ns = NS_PER_S;
    return request;
}

struct request *interval_client(struct snapshot *interval, enum request_state state)
{
    struct request *request = interval_request(interval);
    request->state = state;
    request->ended = state == REQUEST_DONE;
    request->outcome = state == REQUEST_DONE ? OUTCOME_FINISHED : UNKNOWN;
    request->arrived_ns = request->began_ns = request->latest_ns = 100 * NS_PER_S;
    request->total_ns = 0;
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        request_set_part(request, part, 0);
    TEXT_SET(request->client, "10.0.0.7");
    if (state == REQUEST_WAITING || state == REQUEST_PREFILL)
        request->first_token_ns = request->decode_tokens = UNKNOWN;
    if (state == REQUEST_WAITING)
        request->began_ns = request->latest_ns = request->prompt_tokens = request->cached_tokens =
            request->context_size = UNKNOWN;
    return request;
}

void request_spend(struct request *request, enum time_part part, uint64_t ms)
{
    request_set_part(request, part, request_part(request, part) + ms * NS_PER_MS);
    request->total_ns += ms * NS_PER_MS;
}

void interval_queueing(struct snapshot *interval)
{
    struct request *request = interval_client(interval, REQUEST_DECODE);
    request_spend(request, TIME_DECODE, 300);
    request->context_size = 4096;
    for (int i = 0; i < 3; i++) {
        request = interval_client(interval, REQUEST_WAITING);
        request_spend(request, TIME_QUEUE, 900);
        request->behind = interval->requests.at[0].id;
    }
    interval->setup.slots = 1;
    interval->tokens.waiting = 3;
}

/* Adds a request that has been in one step for so long. */
static struct request *read_prompt(struct snapshot *interval, uint64_t ms)
{
    decode(interval, 0, 0);
    interval->ops.count = 0;
    interval->setup.slots = 4;
    interval->tokens.open_step_ns = ms * NS_PER_MS;
    interval->tokens.open_prefill = 2000;
    struct request *request = interval_client(interval, REQUEST_PREFILL);
    request_spend(request, TIME_PREFILL, ms);
    request->prompt_tokens = 1024;
    return request;
}

void interval_prefill_stall(struct snapshot *interval)
{
    uint64_t prompt = read_prompt(interval, 2000)->id;
    interval->tokens.open_decode = 1;
    struct request *chat = interval_client(interval, REQUEST_DECODE);
    request_spend(chat, TIME_DECODE, 5000);
    request_spend(chat, TIME_SHARED, 2000);
    chat->worst_gap_ns = 2 * NS_PER_S;
    chat->behind = prompt;
}

void interval_long_prompt(struct snapshot *interval)
{
    struct request *request = read_prompt(interval, 4000);
    request->sent_tokens = 4000;
    request->truncated_tokens = 0;
    request->eta_ns = 18 * NS_PER_S;
}

void interval_slow_encoding(struct snapshot *interval)
{
    struct request *request = interval_client(interval, REQUEST_DONE);
    request->prompt_tokens = 2595;
    request_spend(request, TIME_ENCODE, 2600);
    request_spend(request, TIME_PREFILL, 3100);
}

void interval_slow_front(struct snapshot *interval)
{
    for (int i = 0; i < 7; i++) {
        struct request *request = interval_client(interval, REQUEST_DONE);
        request_spend(request, TIME_FRONT, 90);
        request_spend(request, TIME_DECODE, 60);
    }
}

void interval_client_bound(struct snapshot *interval)
{
    for (int i = 0; i < 48; i++) {
        struct request *request = interval_client(interval, REQUEST_DONE);
        request_spend(request, TIME_PREFILL, 14);
        request->pause_ns = 50 * NS_PER_MS;
    }
}

void interval_truncated(struct snapshot *interval)
{
    TEXT_SET(interval->run.engine, "ollama");
    struct request *request = interval_client(interval, REQUEST_DONE);
    request->context_size = interval->setup.context = 512;
    request->sent_tokens = 1504;
    request->truncated_tokens = 1246;
}

void interval_cancelled(struct snapshot *interval)
{
    for (int i = 0; i < 2; i++) {
        struct request *request = interval_client(interval, REQUEST_DONE);
        request_spend(request, TIME_DECODE, 2000);
        request->outcome = OUTCOME_CANCELLED;
        request->model_ns = 2100 * NS_PER_MS;
    }
}

void interval_prompt_reprocessed(struct snapshot *interval)
{
    struct request *request = interval_request(interval);
    request->cached_tokens = request->same_until = 11;
    request->prompt_tokens = 1200;
    request->reprocessed = 1180;
}

void interval_context_shift(struct snapshot *interval)
{
    interval_request(interval);
    interval->setup.context = 512;
    interval->tokens.shifts = 1;
}

void interval_reloading(struct snapshot *interval)
{
    TEXT_SET(interval->run.engine, "ollama");
    interval->run.load_ns = 3 * NS_PER_S;
    interval->setup.context = 4096;
    interval->reload = (struct reload){ .count = 2, .context = 2048, .busy_ns = NS_PER_S };
}
