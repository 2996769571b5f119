#include "busy_engine.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>
#undef fail /* ours words an error */

#include "util/clock.h"
#include "util/text.h"

enum { LAYERS = 30, OPS = 25, TENSORS = 40, COMPUTE_THREADS = 8, IDLE_THREADS = 10 };

uint64_t next_random(uint64_t *seed)
{
    uint64_t mixed = *seed += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ mixed >> 31;
}

static void add_phase(struct snapshot *snapshot, uint64_t phase)
{
    LIST_ADD(snapshot->steps)->phase = phase;
    for (unsigned i = 0; i < OPS; i++) {
        struct op *op = LIST_ADD(snapshot->ops);
        op->phase = phase;
        TEXT_FORMAT(op->name, "OP_%02u", i);
    }
    for (unsigned i = 0; i <= LAYERS; i++)
        *LIST_ADD(snapshot->layers) =
            (struct layer){ phase, i < LAYERS ? i : NO_LAYER, CPU_DEVICE, 0, 0 };
    for (unsigned i = 0; i < TENSORS; i++) {
        struct tensor *tensor = LIST_ADD(snapshot->tensors);
        *tensor = (struct tensor){ .phase = phase, .nodes = LAYERS };
        TEXT_FORMAT(tensor->op, "OP_%02u", i % OPS);
        TEXT_FORMAT(tensor->role, "role_%02u", i);
        if (i % 4)
            tensor->flops = tensor->weight_bytes = UNKNOWN;
    }
}

void busy_engine_start(struct snapshot *snapshot, unsigned experts_a_layer)
{
    *snapshot = (struct snapshot){
        .run = { .state = RUN_RUNNING, .pid = 4121, .name = "llama-server", .source = "bpf" },
    };
    add_phase(snapshot, PHASE_DECODE);
    add_phase(snapshot, PHASE_PREFILL);
    for (unsigned layer = 0; experts_a_layer && layer < LAYERS; layer++) {
        *LIST_ADD(snapshot->routers) = (struct router){ layer, experts_a_layer, 0 };
        for (unsigned expert = 0; expert < experts_a_layer; expert++)
            *LIST_ADD(snapshot->experts) = (struct expert){ layer, expert, 0 };
    }
    for (unsigned i = 0; i < COMPUTE_THREADS + IDLE_THREADS; i++) {
        *LIST_ADD(snapshot->threads) = (struct thread){ .tid = 4121 + i, .name = "llama-server" };
        *LIST_ADD(snapshot->syscalls) = (struct syscall){ .tid = 4121 + i, .name = "futex" };
    }
    snapshot_sort(snapshot);
}

static uint64_t about(uint64_t value, uint64_t *seed)
{
    return value - value / 4 + next_random(seed) % (value / 2 + 1);
}

/* A bell over two and a half octaves, with the odd outlier. */
static void add_latencies(struct histogram *histogram, unsigned middle, uint64_t calls,
                          uint64_t *seed)
{
    for (unsigned bucket = middle - 10; bucket <= middle + 10; bucket++) {
        unsigned distance = MAX(bucket, middle) - MIN(bucket, middle);
        histogram->counts[bucket] += about(calls / 4 >> distance * distance / 12, seed);
    }
    histogram->counts[middle + 10 + next_random(seed) % 30]++;
}

static void run_model(struct snapshot *snapshot, const uint64_t *steps, uint64_t *seed)
{
    FOR_EACH (phase, snapshot->steps) {
        phase->traced = phase->detailed = phase->steps += steps[phase->phase];
        phase->ns += about(NS_PER_S / 2, seed);
        add_latencies(&phase->latency, 140, steps[phase->phase], seed);
    }
    FOR_EACH (op, snapshot->ops) {
        unsigned index = (unsigned)(op - snapshot->ops.at) % OPS;
        uint64_t calls = steps[op->phase] * LAYERS * (1 + index % 3);
        op->calls += calls;
        op->ns += about(NS_PER_S / 4 >> index / 2, seed);
        add_latencies(&op->latency, 20 + 3 * index, calls, seed);
    }
    FOR_EACH (layer, snapshot->layers) {
        layer->calls += steps[layer->phase] * TENSORS;
        layer->ns += about(NS_PER_S / 2 / LAYERS, seed);
    }
    FOR_EACH (tensor, snapshot->tensors) {
        unsigned index = (unsigned)(tensor - snapshot->tensors.at) % TENSORS;
        tensor->calls += steps[tensor->phase] * LAYERS;
        tensor->ns += about(NS_PER_S / 10 >> index / 4, seed);
        if (tensor->flops != UNKNOWN) {
            tensor->flops += steps[tensor->phase] * LAYERS * 576 * 192 * (1 + index % 5) * 2;
            tensor->weight_bytes += steps[tensor->phase] * LAYERS * 324 * 192 * (1 + index % 5);
        }
    }
    FOR_EACH (router, snapshot->routers)
        router->routed += steps[PHASE_DECODE];
    FOR_EACH (expert, snapshot->experts)
        expert->chosen += about(steps[PHASE_DECODE] / 4, seed);
}

void busy_engine_run_a_second(struct snapshot *snapshot, uint64_t *seed)
{
    uint64_t steps[PHASES] = { about(40, seed), about(2, seed) };
    uint64_t second = NS_PER_S - 50000 + next_random(seed) % 100000;
    snapshot->run.elapsed_ns += second;
    snapshot->run.wall_ns += second;
    snapshot->tokens.decode += steps[PHASE_DECODE];
    snapshot->tokens.prefill += about(200, seed);
    snapshot->tokens.decode_ns += about(NS_PER_S / 2, seed);
    snapshot->tokens.prefill_ns += about(NS_PER_S / 2, seed);
    snapshot->cost.probes_ns += about(5 * NS_PER_MS, seed);
    snapshot->cost.monitor_ns += about(3 * NS_PER_MS, seed);
    run_model(snapshot, steps, seed);
    FOR_EACH (thread, snapshot->threads) {
        thread->seen_ns += second;
        if (thread - snapshot->threads.at >= COMPUTE_THREADS)
            continue;
        thread->core = next_random(seed) % COMPUTE_THREADS;
        thread->run_ns += about(NS_PER_S * 3 / 4, seed);
        thread->wait_ns += about(NS_PER_S / 100, seed);
        thread->user_ns += about(70, seed) * 10 * NS_PER_MS;
        thread->system_ns += about(4, seed) * 10 * NS_PER_MS;
        thread->voluntary += about(100, seed);
        thread->forced += about(20, seed);
    }
    FOR_EACH (syscall, snapshot->syscalls)
        syscall->blocked_ns += about(NS_PER_S / 2, seed);
}

void assert_same_snapshot(const struct snapshot *left, const struct snapshot *right)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        const struct list *a = snapshot_part(left, part), *b = snapshot_part(right, part);
        if (!part->is_list) {
            assert_memory_equal(a, b, part->row_size);
            continue;
        }
        assert_int_equal(a->count, b->count);
        assert_true(!a->count || memcmp(a->at, b->at, a->count * part->row_size) == 0);
    }
}
