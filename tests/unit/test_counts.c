/* The accounting that BPF and the hook share, on a fake clock, and its scaling into snapshots. */
#include <stdlib.h>
#include <string.h>

#include "bpf/account.h"
#include "graph/survey.h"
#include "measure/estimate/counts.h"
#include "measure/instrument.h"
#include "measure/requests/requests.h"
#include "model/rates.h"

#include "unit.h"

enum { ADD_OP = 1, MUL_MAT_OP = 2, HIT_NS = 1000, MS = 1000000 };

static struct world {
    struct tally tally;
    struct thread_state thread;
    struct instrument instrument;
    struct counts counts;
    struct request_tracker requests;
    struct snapshot snapshot;
    uint32_t positions[10];
    uint64_t now;
    uint64_t building_ns, op_ns[2], hit_ns; /* what the next steps take */
} * world;

INLINE uint64_t host_now(void)
{
    return world->now;
}

INLINE void host_read(void *to, uint32_t size, uint64_t address)
{
    if (address < 4096)
        memset(to, 0, size);
    else
        memcpy(to, (const void *)address, size);
}

INLINE bool host_read_data(void *to, uint32_t size, uint64_t address)
{
    host_read(to, size, address);
    return address >= 4096 || !size;
}

void host_record(struct thread_state *thread, uint32_t size)
{
    assert_int_equal(thread->record.size, size);
    requests_take(&world->requests, &thread->record);
    if (thread->record.kind == RECORD_CALL)
        price_observe(&world->counts.price, &thread->record);
}

void host_plan_step(struct thread_state *thread)
{
    (void)thread;
}

void host_survey(struct tally *tally, uint64_t index, uint64_t graph, uint32_t shape)
{
    assert_true(graph);
    survey_store(&tally->contexts[index], shape, NULL);
}

INLINE void host_release(void)
{
}

INLINE void host_expire_pages(void)
{
}

bool host_emit(struct thread_state *thread)
{
    return !thread;
}

void host_wake_monitor(void)
{
}

static int make_world(void **state)
{
    (void)state;
    world = xcalloc(1, sizeof *world);
    world->now = UINT64_C(5000) * MS;
    world->op_ns[0] = 3 * MS;
    world->op_ns[1] = MS;
    world->hit_ns = HIT_NS;
    world->instrument.tally = &world->tally;
    world->tally.settings = (struct settings){ .op_count = 3,
                                               .unary = NO_OP,
                                               .glu = NO_OP,
                                               .get_rows = NO_OP,
                                               .mul_mat = MUL_MAT_OP,
                                               .mul_mat_id = NO_OP,
                                               .graph_ends = true };
    world->tally.settings.members[MEMBER_MEMORY] = NO_MEMBER;
    world->counts.price.warm_ns = world->counts.price.cold_ns = HIT_NS;
    requests_start(&world->requests, 0);
    strcpy(world->counts.slots.names[ADD_OP], "ADD");
    strcpy(world->counts.slots.names[MUL_MAT_OP], "MUL_MAT");
    instrument_empty(&world->instrument);
    return 0;
}

static int end_world(void **state)
{
    (void)state;
    counts_free(&world->counts);
    requests_free(&world->requests);
    snapshot_free(&world->snapshot);
    free(world);
    return 0;
}

static void event(enum site_kind site, const void *first, const void *second)
{
    const uint64_t arguments[ARGUMENTS] = { (uintptr_t)first, (uintptr_t)second };
    account(&world->tally, &world->thread, site, arguments, world->now);
}

/* `sequences` has a digit for each token, and each sequence's last is sampled from. */
static void begin_piece(const char *sequences)
{
    static const struct graph_copy graph;
    static uint32_t positions[64], ids[64], *lists[64];
    static bool outputs[64];
    for (size_t i = 0; sequences[i]; i++) {
        ids[i] = (uint32_t)(sequences[i] - '0');
        lists[i] = &ids[i];
        positions[i] = world->positions[ids[i]]++;
        outputs[i] = sequences[i + 1] != sequences[i];
    }
    union ubatch_copy ubatch = { .words = { 0, 0, (uintptr_t)positions, (uintptr_t)outputs,
                                            (uintptr_t)lists } };
    ubatch.tokens = ubatch.sets = (uint32_t)strlen(sequences);
    ubatch.tokens_of_set = 1;
    world->tally.settings.ubatch = (union ubatch_layout){ { 2, 3, 4, 5 } };
    event(SITE_UBATCH, world, &ubatch);
    world->now += world->building_ns;
    event(SITE_SCHED, world, &graph);
    event(SITE_GRAPH, &graph, NULL);
}

static void begin(const char *sequences, bool traced)
{
    world->tally.settings.trace_below = traced ? UINT64_MAX : 0;
    event(SITE_CALL, world, NULL);
    begin_piece(sequences);
}

/* A MUL_MAT in layer 0, or an ADD in layer 1. */
static void op(int index, bool probed)
{
    static const struct {
        struct tensor_copy copy;
        uint64_t extra;
    } weight = { .copy.shape = { 8, 4, 1, 1 } };
    static struct tensor_copy nodes[] = {
        { .op = MUL_MAT_OP, .name = "a-0", .shape = { 4, 1, 1, 1 } },
        { .op = ADD_OP, .name = "b-1" }
    };
    nodes[0].sources[0] = (uintptr_t)&weight;
    world->tally.totals.hits[SITE_OP] += probed;
    if (probed)
        account_op(&world->tally, &world->thread, (uintptr_t)&nodes[index], false, world->now);
    world->now += world->op_ns[index] + (probed ? world->hit_ns : 0);
}

static void end(void)
{
    event(SITE_GRAPH_END, NULL, NULL);
    event(SITE_CALL_END, NULL, NULL);
}

static void step(const char *sequences, bool traced)
{
    begin(sequences, traced);
    op(0, traced);
    op(1, traced);
    end();
}

static const struct snapshot *report(void)
{
    struct snapshot *snapshot = &world->snapshot;
    snapshot_clear(snapshot);
    counts_update(&world->counts, &world->tally, true, true, world->now);
    requests_report(&world->requests, world->now, false, snapshot);
    counts_report(&world->counts, &world->tally, NULL, snapshot);
    snapshot_sort(snapshot);
    return snapshot;
}

TEST(a_ubatch_tells_generation_from_prompts)
{
    step("001122", false);
    step("012", false);
    step("01333", false);
    const struct tokens *tokens = &report()->tokens;
    assert_int_equal(tokens->decode, 5);
    assert_int_equal(tokens->prefill, 9);
    assert_int_equal(tokens->mixed_steps, 1);
    assert_int_equal(tokens->inferred_steps, 0);
    assert_int_equal(tokens->decode_ns, 8 * MS);
    assert_int_equal(snapshot_steps(&world->snapshot, PHASE_PREFILL)->steps, 2);
}

TEST(idle_time_does_not_lower_the_rate)
{
    step("0", false);
    world->now += 60000 * (uint64_t)MS;
    step("0", false);
    world->now += MS;
    step("0", false);
    assert_between(rate_decode_per_s(report()), 250, 250);
    assert_int_equal(world->snapshot.tokens.between_ns, MS);
}

TEST(untraced_steps_are_scaled_in_and_the_probes_cost_is_left_out)
{
    step("0", true);
    for (int i = 0; i < 9; i++)
        step("0", false);
    report();
    /* An interval with no sample of its own goes by the last. */
    for (int i = 0; i < 10; i++)
        step("0", false);
    const struct snapshot *snapshot = report();
    const struct op *product = &snapshot->ops.at[1];
    assert_string_equal(product->name, "MUL_MAT");
    assert_int_equal(product->calls, 20);
    assert_int_equal(product->ns, 60 * MS);
    assert_int_equal(product->latency.counts[bucket_of(3 * MS)], 20);
    assert_int_equal(snapshot->layers.at[0].ns, 60 * MS);
    assert_int_equal(snapshot->layers.at[1].ns, 20 * MS);
    assert_between(rate_traced_pct(snapshot), 5, 5);
}

TEST(a_sample_of_one_client_is_stretched_to_stand_for_three)
{
    step("0", true);
    report();
    world->op_ns[0] *= 2;
    world->op_ns[1] *= 2;
    for (int i = 0; i < 9; i++)
        step("012", false);
    const struct snapshot *snapshot = report();
    assert_int_equal(snapshot->ops.at[1].ns, (3 + 9 * 6) * MS);
    assert_int_equal(snapshot->ops.at[1].latency.counts[bucket_of(6 * MS)], 9);
    assert_int_equal(snapshot->tensors.at[1].flops, (1 + 9 * 3) * 2 * 8 * 4);
}

static const struct snapshot *report_after_plain_steps(int count)
{
    for (int i = 0; i < count; i++)
        step("0", false);
    return report();
}

TEST(a_sample_that_built_its_graph_stands_only_for_the_time_in_graphs)
{
    world->building_ns = 4 * MS;
    step("0", true);
    world->building_ns = 0;
    assert_int_equal(report_after_plain_steps(9)->ops.at[1].ns, 30 * MS);
}

TEST(a_hit_that_cost_more_than_on_ourselves_does_not_inflate_small_ops)
{
    world->op_ns[0] = 300;
    world->op_ns[1] = 100;
    world->hit_ns = HIT_NS + 400;
    for (int i = 0; i < 9; i++)
        step("0", false);
    step("0", true);
    const struct snapshot *snapshot = report_after_plain_steps(990);
    assert_between((double)snapshot->ops.at[0].ns / 1000, 100, 125);
    assert_between((double)snapshot->layers.at[1].ns / 1000, 100, 125);
    assert_between(histogram_quantile_ns(&snapshot->ops.at[0].latency, 0.5), 40, 180);
    assert_between(price_of_hit(&world->counts.price), HIT_NS + 400, HIT_NS + 400);
}

TEST(one_stall_in_a_sample_is_counted_once)
{
    step("0", true);
    report_after_plain_steps(9);
    world->op_ns[1] = 9 * MS;
    step("0", true);
    world->op_ns[1] = MS;
    const struct snapshot *snapshot = report_after_plain_steps(9);
    assert_int_equal(snapshot->ops.at[0].ns, (19 + 9) * MS);
    assert_int_equal(snapshot->layers.at[1].ns, (19 + 9) * MS);
    assert_int_equal(snapshot->ops.at[0].latency.counts[bucket_of(9 * MS)], 1);
}

/* ADD's share of one second, with one traced step in it. */
static double share_in_a_second(void)
{
    double add_ns = (double)world->snapshot.ops.at[0].ns,
           all_ns = rate_op_ns(&world->snapshot, PHASE_DECODE);
    uint64_t until = world->now + 1000 * MS;
    for (step("0", true); world->now < until;)
        step("0", false);
    report();
    return ((double)world->snapshot.ops.at[0].ns - add_ns) /
           (rate_op_ns(&world->snapshot, PHASE_DECODE) - all_ns);
}

TEST(a_lasting_change_shows_within_five_seconds)
{
    step("0", true);
    report();
    for (int second = 0; second < 20; second++)
        assert_between(share_in_a_second(), 0.249, 0.251);
    world->op_ns[1] = 3 * MS;
    for (int second = 1; second < 5; second++)
        share_in_a_second();
    assert_between(share_in_a_second(), 0.499, 0.501);
}

enum { LAYERS = 5, RARELY = 25 };

static uint64_t seed;

static bool happens(unsigned one_in)
{
    return seeded_random(&seed) * one_in < 1;
}

/* Returns the ops that belong to no counted step, since that threw or its probes were taken out. */
static double troubled_step(const char *sequences, uint64_t *thrown_ns)
{
    const uint64_t usual_ns[] = { 200000 + 50000 * strlen(sequences), 3000 }, start = world->now;
    bool traced = happens(8), probed = traced;
    begin(sequences, traced);
    int cut_at = traced && happens(RARELY) ? (int)(seeded_random(&seed) * 2 * LAYERS) : -1;
    for (int i = 0; i < 2 * LAYERS; i++) {
        if (i == cut_at && happens(2)) {
            *thrown_ns += world->now - start;
            return MAX(i - 1, 0);
        }
        world->tally.settings.window += i == cut_at;
        probed &= i != cut_at;
        world->op_ns[i % 2] = usual_ns[i % 2] + (happens(40 * RARELY) ? 50 * MS : 0);
        op(i % 2, probed);
        if (happens(8 * RARELY))
            report();
    }
    end();
    return MAX(cut_at - 1, 0);
}

TEST(ops_never_exceed_their_steps_and_calls_are_those_of_whole_steps)
{
    static const char *const batches[] = { "0", "012", "0123456", "77", "8888888888888888" };
    for (uint64_t round = 1; round <= 60; round++) {
        end_world(NULL);
        make_world(NULL);
        seed = round;
        uint64_t thrown_ns = 0;
        double stray_calls = 0;
        for (size_t i = 0, batch = 0; i < 600; i++) {
            batch =
                happens(RARELY) ? (size_t)(seeded_random(&seed) * 1000) % COUNT_OF(batches) : batch;
            stray_calls += troubled_step(batches[batch], &thrown_ns);
            if (happens(10))
                counts_update(&world->counts, &world->tally, true, false, world->now);
        }
        step("0", false);
        const struct snapshot *snapshot = report();
        double calls = 0, layer_ns = 0, whole_steps = 0, op_ns = 0;
        for (enum phase phase = 0; phase < PHASES; phase++) {
            const struct steps *steps = snapshot_steps(snapshot, phase);
            assert_true(rate_op_ns(snapshot, phase) <= (double)(steps->ns + thrown_ns));
            whole_steps += (double)(steps->steps - steps->unsampled);
            op_ns += rate_op_ns(snapshot, phase);
        }
        FOR_EACH (row, snapshot->ops)
            calls += (double)row->calls;
        FOR_EACH (row, snapshot->layers)
            layer_ns += (double)row->ns;
        assert_true(whole_steps > 300);
        assert_between(calls - stray_calls, 2 * LAYERS * whole_steps - 2,
                       2 * LAYERS * whole_steps + 2);
        assert_between(layer_ns / op_ns, 0.999, 1.001);
    }
}

TEST(layers_add_up_to_the_ops_while_every_step_is_traced_and_few_in_detail)
{
    world->tally.settings.detail_mask = 31;
    for (int i = 0; i < 320; i++)
        step("0", true);
    begin("0", true);
    const struct snapshot *snapshot = report();
    assert_true(snapshot->steps.at[0].detailed < 32);
    assert_int_equal(snapshot->layers.at[0].calls, 320);
    assert_int_equal(snapshot->layers.at[0].ns, 320 * 3 * MS);
}

TEST(layers_add_up_to_the_ops_when_the_price_is_more_than_some_nodes_took)
{
    static const struct tensor_copy nodes[] = { { .op = ADD_OP, .name = "b-0" },
                                                { .op = ADD_OP, .name = "b-1" } };
    const uint64_t took_ns[] = { HIT_NS / 2, 3 * HIT_NS };
    for (int i = 0; i < 10; i++) {
        begin("0", true);
        for (size_t j = 0; j < COUNT_OF(nodes); j++) {
            account_op(&world->tally, &world->thread, (uintptr_t)&nodes[j], false, world->now);
            world->now += took_ns[j];
        }
        end();
    }
    const struct snapshot *snapshot = report();
    const struct layer *layers = snapshot->layers.at;
    assert_int_equal(snapshot->ops.at[0].ns, 15 * HIT_NS);
    assert_between((double)(layers[0].ns + layers[1].ns), 15 * HIT_NS - 1, 15 * HIT_NS + 1);
    assert_between((double)snapshot->tensors.at[0].ns, 15 * HIT_NS - 1, 15 * HIT_NS + 1);
    assert_true(layers[0].ns < layers[1].ns / 100);
}

TEST(a_prompt_unlike_any_sample_is_not_sampled)
{
    step("0", true);
    step("0000", false);
    assert_int_equal(snapshot_steps(report(), PHASE_PREFILL)->unsampled, 1);
    step("0000", true);
    step("00000", false);
    assert_int_equal(snapshot_steps(report(), PHASE_PREFILL)->unsampled, 1);
    step("0000000000000000", false);
    assert_int_equal(snapshot_steps(report(), PHASE_PREFILL)->unsampled, 2);
    assert_between(rate_op_ns(&world->snapshot, PHASE_PREFILL), 8 * MS, 8 * MS);
}

TEST(a_step_that_never_returns_is_lost_and_not_counted)
{
    begin("0", true);
    world->now += 900 * MS;
    step("0", true);
    assert_int_equal(world->tally.totals.lost, 1);
    assert_int_equal(report()->tokens.decode, 1);
    assert_int_equal(world->snapshot.tokens.decode_ns, 4 * MS + 2 * HIT_NS);
}

TEST(a_refused_batch_lends_nothing_to_a_later_graph)
{
    static const struct graph_copy graph = { .size = 1 };
    event(SITE_CALL, world, NULL);
    event(SITE_CALL_END, NULL, NULL);
    world->now += 500 * MS;
    event(SITE_SCHED, NULL, &graph);
    world->now += MS;
    event(SITE_SCHED_END, NULL, NULL);
    assert_int_equal(snapshot_steps(report(), PHASE_GRAPH)->ns, MS);
    assert_int_equal(world->snapshot.tokens.prefill, 0);
}

/* It is submitted in a millisecond. */
static void prompt_on_device(void)
{
    const uint64_t guid[2] = { 0x1234 }, *backend = guid;
    begin("00", false);
    event(SITE_SPLIT, &backend, NULL);
    world->now += MS;
    event(SITE_CALL_END, NULL, NULL);
}

TEST(idleness_after_a_step_on_a_device_is_not_part_of_it)
{
    prompt_on_device();
    world->now += 60000 * (uint64_t)MS;
    prompt_on_device();
    world->now += 19 * MS;
    event(SITE_SYNC_END, NULL, NULL);
    /* Nothing told how long the first took. */
    assert_int_equal(report()->tokens.prefill_ns, 20 * MS);
    assert_int_equal(world->tally.totals.lost, 1);

    prompt_on_device();
    world->now += 60000 * (uint64_t)MS;
    step("0", false);
    assert_int_equal(report()->tokens.prefill, 4);
    assert_int_equal(world->snapshot.tokens.prefill_ns, 40 * MS);
    assert_int_equal(world->tally.totals.lost, 2);
}

/* As in a build that inlines the start of a split: the CPU has had one node of two. */
static void step_with_unseen_split(bool traced)
{
    begin("0", traced);
    op(1, traced);
    world->thread.graph.unseen_nodes = 1;
    event(SITE_GRAPH_END, NULL, NULL);
    world->now += 10 * MS;
    event(SITE_CALL_END, NULL, NULL);
    event(SITE_SYNC_END, NULL, NULL);
}

TEST(a_back_end_that_is_named_after_its_first_step_is_one_op_in_the_samples)
{
    world->tally.settings.backend_initials[BACKEND_VULKAN] = INITIALS("Vulkan");
    world->tally.settings.backend_initials[BACKEND_BLAS] = INITIALS("BLAS");
    strcpy(world->counts.slots.names[FIRST_BACKEND + BACKEND_VULKAN], "[Vulkan]");
    step_with_unseen_split(true);
    world->tally.contexts[world->thread.context_index].survey.device = INITIALS("Vulkan");
    step_with_unseen_split(true);
    report();
    step_with_unseen_split(true);
    report();
    for (int i = 0; i < 37; i++)
        step_with_unseen_split(false);
    const struct op *backend = &report()->ops.at[1];
    assert_string_equal(backend->name, "[Vulkan]");
    assert_int_equal(backend->calls, 40);
}

#define IN_WORLD(test) cmocka_unit_test_setup_teardown(test, make_world, end_world)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORLD(a_ubatch_tells_generation_from_prompts),
        IN_WORLD(idle_time_does_not_lower_the_rate),
        IN_WORLD(untraced_steps_are_scaled_in_and_the_probes_cost_is_left_out),
        IN_WORLD(a_sample_of_one_client_is_stretched_to_stand_for_three),
        IN_WORLD(a_sample_that_built_its_graph_stands_only_for_the_time_in_graphs),
        IN_WORLD(a_hit_that_cost_more_than_on_ourselves_does_not_inflate_small_ops),
        IN_WORLD(one_stall_in_a_sample_is_counted_once),
        IN_WORLD(a_lasting_change_shows_within_five_seconds),
        IN_WORLD(ops_never_exceed_their_steps_and_calls_are_those_of_whole_steps),
        IN_WORLD(layers_add_up_to_the_ops_while_every_step_is_traced_and_few_in_detail),
        IN_WORLD(layers_add_up_to_the_ops_when_the_price_is_more_than_some_nodes_took),
        IN_WORLD(a_prompt_unlike_any_sample_is_not_sampled),
        IN_WORLD(a_step_that_never_returns_is_lost_and_not_counted),
        IN_WORLD(a_refused_batch_lends_nothing_to_a_later_graph),
        IN_WORLD(idleness_after_a_step_on_a_device_is_not_part_of_it),
        IN_WORLD(a_back_end_that_is_named_after_its_first_step_is_one_op_in_the_samples),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
