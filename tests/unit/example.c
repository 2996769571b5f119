#include "example.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/text.h"

#define MS(count) (n * NS_PER_MS * (count))

static void add_op(struct snapshot *to, enum phase phase, const char *name, uint64_t calls,
                   uint64_t ns)
{
    struct op *op = LIST_ADD(to->ops);
    *op = (struct op){ .phase = phase, .device = CPU_DEVICE, .calls = calls, .ns = ns };
    TEXT_SET(op->name, name);
    op->latency.counts[bucket_of(calls ? ns / calls : 0)] = calls;
}

static void add_model(struct snapshot *to, uint64_t n)
{
    to->tokens = (struct tokens){ .decode = 40 * n,
                                  .decode_ns = MS(800),
                                  .prefill = 64 * n,
                                  .prefill_ns = MS(100),
                                  .sequences = 82 * n,
                                  .sequence_steps = 41 * n,
                                  .graphs = 41 * n,
                                  .between_ns = MS(200),
                                  .first_tokens = n,
                                  .first_token_ns = MS(110) };
    struct steps *steps = LIST_ADD(to->steps);
    *steps = (struct steps){ PHASE_DECODE, 40 * n, MS(800), .traced = 4 * n, .detailed = 4 * n };
    steps->latency.counts[bucket_of(20 * NS_PER_MS)] = 40 * n;
    *LIST_ADD(to->steps) = (struct steps){ PHASE_PREFILL, n, MS(100), .traced = n, .detailed = n };

    add_op(to, PHASE_DECODE, "MUL_MAT", 6000 * n, MS(600));
    add_op(to, PHASE_DECODE, "ADD", 8000 * n, MS(40));
    add_op(to, PHASE_DECODE, "RMS_NORM+MUL", 400 * n, MS(160));
    add_op(to, PHASE_DECODE, "IDLE", 0, 0);
    add_op(to, PHASE_PREFILL, "MUL_MAT", 100 * n, MS(100));
    *LIST_ADD(to->layers) = (struct layer){ PHASE_DECODE, 0, CPU_DEVICE, 100 * n, MS(600) };
    *LIST_ADD(to->layers) = (struct layer){ PHASE_DECODE, NO_LAYER, CPU_DEVICE, 10 * n, MS(200) };
    *LIST_ADD(to->tensors) =
        (struct tensor){ PHASE_DECODE, "MUL_MAT", "ffn_up", "q4_0",  "576x1536", CPU_DEVICE, true,
                         "1536",       30,        3000 * n, MS(400), MS(4000),   MS(800) };
    *LIST_ADD(to->tensors) =
        (struct tensor){ PHASE_DECODE, "MUL_MAT", "attn_q", "q4_0",  "576x576", CPU_DEVICE, false,
                         "576",        30,        3000 * n, MS(200), MS(800),   MS(400) };
    *LIST_ADD(to->tensors) =
        (struct tensor){ PHASE_DECODE, "ADD", "ffn_up", "",      "",      CPU_DEVICE, UNKNOWN,
                         "1536",       30,    8000 * n, MS(200), UNKNOWN, UNKNOWN };
    *LIST_ADD(to->routers) = (struct router){ 3, 4, 10 * n };
    *LIST_ADD(to->experts) = (struct expert){ 3, 1, 5 * n };
    *LIST_ADD(to->experts) = (struct expert){ 3, 2, 10 * n };
}

struct request *example_add_request(struct snapshot *to, uint64_t id, enum request_state state)
{
    const struct part *part = snapshot_parts;
    while (strcmp(part->name, "requests") != 0)
        part++;
    struct request *request = LIST_ADD(to->requests);
    part_blank(part, request);
    request->id = id;
    request->state = state;
    request->ended = request->estimated = 0;
    return request;
}

void example_account(struct request *request, const char *client, const uint64_t ms[TIME_PARTS])
{
    TEXT_SET(request->client, client);
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        request_set_part(request, part, ms[part] * NS_PER_MS);
    request->total_ns = (uint64_t)request_seen_ns(request);
    request->wall_ns = 1769868131004 * NS_PER_MS - request->total_ns;
}

static void add_requests(struct snapshot *to, uint64_t n)
{
    to->setup.slots = 2;
    TEXT_SET(to->setup.kv_type, "f16");
    to->tokens.cached = 192 * n;
    to->tokens.drafted = 40 * n;
    to->tokens.accepted = 10 * n;
    to->tokens.requests = to->tokens.queued = n;
    to->tokens.waiting = 3;
    to->tokens.queue_ns = MS(950);
    to->tokens.gap_ns = MS(1000);
    to->tokens.gap_latency.counts[bucket_of(25 * NS_PER_MS)] = 40 * n;
    to->tokens.first_token_latency.counts[bucket_of(110 * NS_PER_MS)] = n;
    struct request *request = example_add_request(to, 17, REQUEST_DONE);
    example_account(request, "127.0.0.1", (uint64_t[TIME_PARTS]){ 0, 12, 950, 0, 0, 102, 2200, 6 });
    TEXT_SET(request->client_process, "curl");
    request->ended = 1;
    request->outcome = OUTCOME_FINISHED;
    request->behind = 16;
    request->prompt_tokens = 20;
    request->cached_tokens = 1180;
    request->decode_tokens = 99;
    request->drafted = 90;
    request->accepted = 31;
    request->context_tokens = 1299;
    request->context_size = 2048;
    request->began_ns = 5 * NS_PER_S;
    request->latest_ns = 7302 * NS_PER_MS;
    request->arrived_ns = request->began_ns - 962 * NS_PER_MS;
    request->ttft_ns = 1064 * NS_PER_MS;
    request->first_token_ns = 102 * NS_PER_MS;
    request->decode_ns = 2200 * NS_PER_MS;
    request->worst_gap_ns = 243 * NS_PER_MS;
    request->pace_ns = NS_PER_S;
    memcpy(request->pace, (uint64_t[PACE_SLOTS]){ 60, 30, 9 }, sizeof request->pace);
    to->waits = (struct waits){ 0 };
    for (uint64_t i = 0; i < n; i++)
        waits_add(&to->waits, request);

    request = example_add_request(to, 18, REQUEST_DECODE);
    request->decode_tokens = 10;
    request->decode_ns = 500 * NS_PER_MS;
    request->estimated = 1;
    *LIST_ADD(to->clients) =
        (struct client){ "127.0.0.1", "curl", 0, n, 0, 20 * n, 99 * n, MS(600), MS(950), 0 };
    *LIST_ADD(to->clients) =
        (struct client){ "192.0.2.7", "", 0, n, 0, 44 * n, n, MS(200), 0, MS(950) };
}

static void add_threads(struct snapshot *to, uint64_t n)
{
    *LIST_ADD(to->threads) = (struct thread){ 100,     1,       "main",  0,     MS(1000), MS(600),
                                              MS(100), MS(450), MS(150), 5 * n, 7 * n };
    *LIST_ADD(to->threads) =
        (struct thread){ 101, 1, "=1+1", 1, MS(1000), MS(1004), MS(50), MS(1000), 0, 0, 0 };
    *LIST_ADD(to->threads) = (struct thread){ 102, 1, "x,\"y\"", 1, MS(1000), 0, 0, 0, 0, 0, 0 };
    *LIST_ADD(to->threads) = (struct thread){ .tid = 103, .name = "ended" };
    *LIST_ADD(to->syscalls) = (struct syscall){ ALL_THREADS, "futex", MS(1300) };
    *LIST_ADD(to->syscalls) = (struct syscall){ 100, "futex", MS(300) };
    *LIST_ADD(to->syscalls) = (struct syscall){ 102, "futex", MS(1000) };
    *LIST_ADD(to->profiles) = (struct thread_profile){ 100, 80 * n, 20 * n, 300 * n, 100 * n, n };
    *LIST_ADD(to->functions) = (struct function){ "ggml_barrier", "libggml-cpu.so", 20 * n };
    *LIST_ADD(to->functions) = (struct function){ "ggml_vec_dot", "libggml-cpu.so", 60 * n };
}

#define MIB(count) ((uint64_t)(count) << 20)

static void add_memory(struct snapshot *to)
{
    /* clang-format off */
    static const struct allocation rows[] = {
        { "CPU", MEMORY_WEIGHTS, 0, "mapped", MIB(600), MIB(500), UNKNOWN, UNKNOWN, UNKNOWN, 0, 0, 0 },
        { "CPU", MEMORY_WEIGHTS, 1, "repacked", MIB(400), MIB(400), UNKNOWN, UNKNOWN, UNKNOWN, 0, 0, 0 },
        { "CPU", MEMORY_KV_CACHE, 0, "full", MIB(256), MIB(256), 8192, 2048, 32768, 0, 0, ESTIMATED_USE },
        { "CPU", MEMORY_KV_CACHE, 1, "sliding", MIB(64), MIB(64), 1024, 1024, 0, 0, 0, 0 },
        { "CPU", MEMORY_PROMPT_CACHE, 0, "", MIB(300), MIB(300), UNKNOWN, UNKNOWN, UNKNOWN, 0, 0,
          ESTIMATED_BYTES | ESTIMATED_RESIDENT },
        { "CPU", MEMORY_OTHER, 0, "", MIB(100), MIB(100), UNKNOWN, UNKNOWN, UNKNOWN, 0, 0, 0 },
        { "CUDA0", MEMORY_WEIGHTS, 0, "copied", MIB(6144), UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, 0, 0, 0 },
        { "Vulkan0", MEMORY_COMPUTE, 0, "", MIB(328), UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, 0, 0, 0 },
    };
    /* clang-format on */
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        *LIST_ADD(to->allocations) = rows[i];
    *LIST_ADD(to->pools) = (struct pool){ "CPU", "cgroup", MIB(4096), MIB(1024) };
    *LIST_ADD(to->pools) = (struct pool){ "CUDA0", "card", MIB(8192), UNKNOWN };
    *LIST_ADD(to->pools) = (struct pool){ "Vulkan0", SHARED_POOL, UNKNOWN, UNKNOWN };
    to->setup.kv_bytes_per_token = 32768;
    to->setup.context_that_fits = 40960;
}

void example_fill(struct snapshot *snapshot, uint64_t seconds)
{
    uint64_t n = seconds;
    snapshot_clear(snapshot);
    snapshot->run = (struct run){ .elapsed_ns = MS(1000),
                                  .wall_ns = 1769868131004 * NS_PER_MS,
                                  .generation = 1,
                                  .state = RUN_RUNNING,
                                  .pid = 100,
                                  .compute_threads = 2,
                                  .model_bytes = UNKNOWN,
                                  .load_ns = UNKNOWN,
                                  .name = "engine",
                                  .model = "model.gguf",
                                  .source = "bpf" };
    snapshot->cost = (struct cost){ .monitor_ns = MS(2) };
    add_model(snapshot, n);
    add_requests(snapshot, n);
    add_threads(snapshot, n);
    add_memory(snapshot);
    *LIST_ADD(snapshot->readings) = (struct reading){ "cpu", "millicelsius", 61500, UNKNOWN };
    *LIST_ADD(snapshot->readings) = (struct reading){ "gpu", "ns", UNKNOWN, MS(250) };
    *LIST_ADD(snapshot->events) = (struct event){ "sched:sched_switch", 310 * n };
    *LIST_ADD(snapshot->targets) = (struct target){ .pid = 100, "engine", .cpu_permille = 1500 };
    *LIST_ADD(snapshot->targets) = (struct target){ .pid = 200, "other", .cpu_permille = 10 };
    snapshot_sort(snapshot);
}

static void scramble_row(const struct part *part, char *row, unsigned *seed, unsigned one_in)
{
    static const uint64_t figures[] = {
        0, 1, 2, 3, 65, 1000, UINT64_MAX / 3, UNKNOWN - 1, UNKNOWN
    };
    static const char *const texts[] = { "",        "=1+1", "x,\"y\"", "模型模型模型模型模型模型",
                                         "e\u0301", "  " };
    for (const struct field *field = part->fields; field->name; field++) {
        if (rand_r(seed) % one_in)
            continue;
        if (field->is_text)
            text_clean(row + field->offset, field->size, texts[rand_r(seed) % COUNT_OF(texts)],
                       SIZE_MAX);
        else
            ((uint64_t *)(row + field->offset))[rand_r(seed) % (field->size / sizeof(uint64_t))] =
                figures[rand_r(seed) % COUNT_OF(figures)];
    }
}

void example_scramble(struct snapshot *snapshot, unsigned *seed, unsigned one_in)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        struct list rows = { snapshot_part(snapshot, part), 1, 1 };
        if (part->is_list)
            rows = *(struct list *)rows.at;
        for (size_t i = 0; i < rows.count; i++)
            scramble_row(part, (char *)rows.at + i * part->row_size, seed, one_in);
    }
    snapshot_sort(snapshot);
}
