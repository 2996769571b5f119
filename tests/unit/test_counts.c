/* The accounting that BPF and the hook share, on a fake clock, and its scaling into snapshots. */
#include <stdlib.h>
#include <string.h>

#include "bpf/account.h"
#include "measure/estimate/counts.h"
#include "model/rates.h"

#include "unit.h"

enum { ADD_OP = 1, MUL_MAT_OP = 2, HIT_NS = 1000, MS = 1000000 };

static struct world {
    struct tally tally;
    struct thread_state thread;
    struct instrument instrument;
    struct counts counts;
    struct snapshot snapshot;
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

INLINE bool host_emit(struct thread_state *thread)
{
    return !thread;
}

INLINE void host_wake_monitor(void)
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
                                               .graph_ends = true,
                                               .hit_ns = HIT_NS };
    strcpy(world->counts.slots.names[ADD_OP], "ADD");
    strcpy(world->counts.slots.names[MUL_MAT_OP], "MUL_MAT");
    instrument_empty(&world->instrument);
    return 0;
}

static int end_world(void **state)
{
    (void)state;
    counts_free(&world->counts);
    snapshot_free(&world->snapshot);
    free(world);
    return 0;
}

static void event(enum site_kind site, const void *first, const void *second)
{
    account(&world->tally, &world->thread, site, (uintptr_t)first, (uintptr_t)second, world->now);
}

/* `sequences` has a digit for each token. */
static void begin(const char *sequences, bool traced)
{
    static const struct graph_head graph;
    uint32_t ids[64];
    uint64_t lists[64], batch[7] = { strlen(sequences), [BATCH_SEQUENCES / 8] = (uintptr_t)lists };
    for (size_t i = 0; sequences[i]; i++) {
        ids[i] = (uint32_t)(sequences[i] - '0');
        lists[i] = (uintptr_t)&ids[i];
    }
    world->tally.settings.trace_below = traced ? UINT64_MAX : 0;
    event(SITE_DECODE, world, batch);
    world->now += world->building_ns;
    event(SITE_SCHED, NULL, &graph);
    event(SITE_GRAPH, &graph, NULL);
}

/* A MUL_MAT in layer 0, and an ADD in layer 1. */
static void step(const char *sequences, bool traced)
{
    static const struct tensor_copy nodes[] = { { .op = MUL_MAT_OP, .name = "a-0" },
                                                { .op = ADD_OP, .name = "b-1" } };
    begin(sequences, traced);
    for (int i = 0; i < 2; i++) {
        if (traced)
            account_op(&world->tally, &world->thread, (uintptr_t)&nodes[i], false, world->now);
        world->now += world->op_ns[i] + (traced ? world->hit_ns : 0);
    }
    event(SITE_GRAPH_END, NULL, NULL);
    event(SITE_STEP_END, NULL, NULL);
}

static const struct snapshot *report(void)
{
    snapshot_clear(&world->snapshot);
    counts_read(&world->counts, &world->instrument, &(struct engine){ 0 }, &world->snapshot);
    snapshot_sort(&world->snapshot);
    return &world->snapshot;
}

TEST(a_token_is_decode_when_it_is_alone_in_its_sequence)
{
    step("0123", false);
    step("01222", false);
    step("33", false);
    const struct tokens *tokens = &report()->tokens;
    assert_int_equal(tokens->decode, 6);
    assert_int_equal(tokens->prefill, 5);
    assert_int_equal(tokens->mixed_steps, 1);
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

TEST(the_first_token_waits_for_all_of_its_prompt)
{
    step("000", false);
    step("0011", false);
    step("011", false);
    step("01", false);
    assert_int_equal(report()->tokens.first_tokens, 2);
    assert_int_equal(world->snapshot.tokens.first_token_ns, 2 * 8 * MS);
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

TEST(a_hit_that_was_dearer_than_its_price_does_not_inflate_small_ops)
{
    world->op_ns[0] = 900;
    world->op_ns[1] = 100;
    world->hit_ns = HIT_NS + 400;
    step("0", true);
    const struct snapshot *snapshot = report_after_plain_steps(999);
    assert_between((double)snapshot->ops.at[0].ns / 1000, 100, 125);
    assert_between((double)snapshot->layers.at[1].ns / 1000, 100, 125);
}

TEST(one_stall_in_a_sample_is_counted_once_and_a_second_is_believed)
{
    step("0", true);
    report_after_plain_steps(9);
    for (int stalls = 1; stalls <= 2; stalls++) {
        world->op_ns[1] = 9 * MS;
        step("0", true);
        world->op_ns[1] = MS;
        const struct snapshot *snapshot = report_after_plain_steps(9);
        /* Believed, ADD is three quarters of the nine steps. */
        uint64_t add_ms = stalls == 1 ? 10 + 9 + 9 : 28 + 9 + 27;
        assert_int_equal(snapshot->ops.at[0].ns, add_ms * MS);
        assert_int_equal(snapshot->layers.at[1].ns, add_ms * MS);
        assert_int_equal(snapshot->ops.at[0].latency.counts[bucket_of(9 * MS)],
                         stalls == 1 ? 1 : 11);
    }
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
    assert_int_equal(report()->cost.lost, 1);
    assert_int_equal(world->snapshot.tokens.decode, 1);
    assert_int_equal(world->snapshot.tokens.decode_ns, 4 * MS + 2 * HIT_NS);
}

TEST(a_refused_batch_lends_nothing_to_a_later_graph)
{
    static const struct graph_head graph = { .size = 1 };
    const uint64_t batch[7] = { 9 };
    event(SITE_DECODE, world, batch);
    event(SITE_STEP_END, NULL, NULL);
    world->now += 500 * MS;
    event(SITE_SCHED, NULL, &graph);
    world->now += MS;
    event(SITE_SCHED_END, NULL, NULL);
    assert_int_equal(snapshot_steps(report(), PHASE_GRAPH)->ns, MS);
    assert_int_equal(world->tally.totals.prefill, 0);
}

TEST(idleness_after_a_step_on_a_device_is_not_part_of_it)
{
    const uint64_t guid[2] = { 0x1234 }, *backend = guid;
    begin("00", false);
    event(SITE_SPLIT, &backend, NULL);
    world->now += MS;
    event(SITE_STEP_END, NULL, NULL);
    world->now += 60000 * (uint64_t)MS;
    step("0", false);
    assert_int_equal(report()->tokens.prefill, 2);
    assert_int_equal(world->snapshot.tokens.prefill_ns, MS);
    assert_int_equal(world->snapshot.cost.lost, 1);
}

#define IN_WORLD(test) cmocka_unit_test_setup_teardown(test, make_world, end_world)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_WORLD(a_token_is_decode_when_it_is_alone_in_its_sequence),
        IN_WORLD(idle_time_does_not_lower_the_rate),
        IN_WORLD(the_first_token_waits_for_all_of_its_prompt),
        IN_WORLD(untraced_steps_are_scaled_in_and_the_probes_cost_is_left_out),
        IN_WORLD(a_sample_that_built_its_graph_stands_only_for_the_time_in_graphs),
        IN_WORLD(a_hit_that_was_dearer_than_its_price_does_not_inflate_small_ops),
        IN_WORLD(one_stall_in_a_sample_is_counted_once_and_a_second_is_believed),
        IN_WORLD(a_prompt_unlike_any_sample_is_not_sampled),
        IN_WORLD(a_step_that_never_returns_is_lost_and_not_counted),
        IN_WORLD(a_refused_batch_lends_nothing_to_a_later_graph),
        IN_WORLD(idleness_after_a_step_on_a_device_is_not_part_of_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
