/* The memory account, of made-up heaps in our own process and of made-up machines. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bpf/engine_structs.h"
#include "measure/memory/account.h"
#include "measure/memory/heap.h"
#include "measure/memory/pools.h"
#include "unit.h"
#include "util/text.h"

#define MB UINT64_C(1000000)
#define ARENA (UINT64_C(64) << 20)
enum { HEAP_BYTES = 1 << 20, FUNCTIONS = 11 };

static struct process self;
static struct engine engine = { .name = "llama.cpp", .sites = SITE_BIT(SITE_COPY) };
static char *mapping, *arena, *top;

/* As glibc lays out a thread's arena. */
static void start_heap(void)
{
    if (mapping)
        munmap(mapping, 2 * ARENA);
    mapping = mmap(NULL, 2 * ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    arena = mapping + (ARENA - (uintptr_t)mapping % ARENA);
    assert_int_equal(mprotect(arena, HEAP_BYTES, PROT_READ | PROT_WRITE), 0);
    memset(arena, 0, HEAP_BYTES);
    memcpy(arena, (uint64_t[]){ (uintptr_t)arena + 48, 0, HEAP_BYTES, HEAP_BYTES }, 32);
    top = arena + 2256;
    ((uint64_t *)top)[1] = (uint64_t)(arena + HEAP_BYTES - top) | 1;
}

static uint64_t *allocate(size_t size)
{
    uint64_t *chunk = (uint64_t *)top, step = (size + 8 + 15) / 16 * 16;
    chunk[1] = step | (chunk[1] & 1);
    top += step;
    ((uint64_t *)top)[1] = (uint64_t)(arena + HEAP_BYTES - top) | 1;
    return chunk + 2;
}

/* One that is merged with the chunk before it keeps its bytes. */
static void release(uint64_t *block)
{
    block[block[-1] / 16 * 2 - 1] &= ~UINT64_C(1);
}

__attribute__((no_sanitize("undefined"))) static const char *repack_name(void)
{
    return "CPU_REPACK";
}

__attribute__((no_sanitize("undefined"))) static const char *name_of(const char **context)
{
    return context[1];
}

/* With no `name`, that is a constant of its first function. */
static uint64_t *new_type(const char *name)
{
    uint64_t *type = allocate(80), *context = allocate(40);
    type[0] = name ? (uintptr_t)name_of : (uintptr_t)repack_name;
    type[1] = type[2] = (uintptr_t)allocate;
    type[6] = type[7] = (uintptr_t)context;
    context[1] = (uintptr_t)(context + 3);
    strcpy((char *)(context + 3), name ? name : "");
    return type;
}

static uint64_t *new_buffer(const uint64_t *type, uint64_t size, uint64_t usage)
{
    uint64_t *buffer = allocate(8 * (FUNCTIONS + 4));
    buffer[0] = buffer[1] = buffer[4] = (uintptr_t)allocate;
    memcpy(buffer + FUNCTIONS, (uint64_t[]){ (uintptr_t)type, (uintptr_t)arena, size, usage }, 32);
    return buffer;
}

static void new_tensor(const uint64_t *buffer, const char *name, int64_t cells)
{
    uint64_t *object = allocate(OBJECT_HEADER_SIZE + TENSOR_SIZE);
    struct tensor_copy tensor = { .buffer = (uintptr_t)buffer, .shape = { 64, cells, 1, 1 } };
    TEXT_SET(tensor.name, name);
    object[0] = OBJECT_HEADER_SIZE;
    object[1] = TENSOR_SIZE;
    memcpy(object + 4, &tensor, sizeof tensor);
}

static uint64_t *new_saved_state(size_t size)
{
    uint64_t *state = allocate(size);
    state[0] = 0xaf143cd8;
    return state;
}

static struct inventory take(void)
{
    struct inventory inventory;
    assert_true(inventory_take(&inventory, &self, &engine, &(address_list){ 0 }));
    return inventory;
}

static uint64_t held(const struct inventory *inventory, const char *device, enum memory_part part)
{
    uint64_t bytes = 0;
    FOR_EACH (holding, inventory->holdings)
        bytes += holding->part == part && strcmp(holding->device, device) == 0 ? holding->bytes : 0;
    return bytes;
}

static void fill_heap(void)
{
    start_heap();
    const uint64_t *host = new_type(NULL), *card = new_type("CUDA1"), *both = new_type("Meta(A,B)");
    new_buffer(host, 4096, 1);
    new_buffer(card, 700 * MB, 1);
    new_buffer(card, 50 * MB, 2);
    new_tensor(new_buffer(card, 30 * MB, 0), "cache_k_l0", 4096);
    new_tensor(new_buffer(card, 9 * MB, 0), "cache_r_l1", 4);
    new_saved_state(20008);
    /* None of these counts. */
    new_buffer(both, 700 * MB, 1);
    new_buffer(card, 700 * MB, 1)[1] = 0;
    release(new_buffer(card, 80 * MB, 2));
    release(new_saved_state(50000));
    allocate(100);
}

TEST(buffers_and_saved_states_count_once_and_only_while_they_live)
{
    fill_heap();
    struct inventory inventory = take();
    assert_int_equal(inventory.coverage, COVERS_HEAP);
    assert_int_equal(inventory.holdings.count, 6);
    assert_int_equal(held(&inventory, "CPU", MEMORY_WEIGHTS), 4096);
    assert_string_equal(inventory.holdings.at[0].kind, "repacked");
    assert_int_equal(held(&inventory, "CUDA1", MEMORY_WEIGHTS), 700 * MB);
    assert_int_equal(held(&inventory, "CUDA1", MEMORY_COMPUTE), 50 * MB);
    assert_int_equal(held(&inventory, "CUDA1", MEMORY_KV_CACHE), 30 * MB);
    assert_int_equal(held(&inventory, "CUDA1", MEMORY_STATE), 9 * MB);
    assert_int_equal(held(&inventory, "CPU", MEMORY_PROMPT_CACHE), 20008);
    LIST_FREE(inventory.holdings);
}

static bool is_in_memory(void *page)
{
    unsigned char flags;
    assert_int_equal(mincore(page, 1, &flags), 0);
    return flags & 1;
}

TEST(a_page_that_is_not_in_memory_is_left_out_and_the_walk_says_so)
{
    fill_heap();
    size_t page = (size_t)getpagesize();
    for (int i = 0; i < 1000; i++)
        allocate(200);
    char *gone = top - (uintptr_t)top % page - page;
    assert_int_equal(madvise(gone, page, MADV_DONTNEED), 0);
    struct inventory inventory = take();
    assert_true(inventory.is_interrupted && inventory.coverage == COVERS_FILES);
    assert_int_equal(held(&inventory, "CUDA1", MEMORY_WEIGHTS), 0);
    assert_false(is_in_memory(gone));
    LIST_FREE(inventory.holdings);
}

static void report(const struct inventory *inventory, const context_list *contexts,
                   struct snapshot *snapshot)
{
    const struct memory_account account = { .inventory = *inventory };
    memory_account_report(&account, &(struct cache_facts){ .contexts = contexts }, snapshot);
}

TEST(a_damaged_heap_gives_only_bounded_figures_and_clean_names)
{
    struct snapshot snapshot = { 0 };
    srandom(22);
    for (int round = 0; round < 60; round++) {
        fill_heap();
        uint64_t *words = (uint64_t *)(arena + 2256);
        for (int i = 0; i < 1 + round % 12; i++) {
            const uint64_t values[] = { 0, UINT64_MAX, (uint64_t)random(), words[random() % 300] };
            words[random() % 300] = values[random() % 4];
        }
        struct inventory inventory = take();
        snapshot_clear(&snapshot);
        report(&inventory, &(context_list){ 0 }, &snapshot);
        FOR_EACH (row, snapshot.allocations) {
            assert_in_range(row->bytes, 0, UINT64_C(1) << 48);
            assert_true(row->device[0] && !strpbrk(row->device, "\033\n?"));
        }
        LIST_FREE(inventory.holdings);
    }
    snapshot_free(&snapshot);
}

static struct allocation *add(struct snapshot *snapshot, const char *device, enum memory_part part,
                              const char *kind, uint64_t bytes)
{
    struct allocation *row = allocation_add(snapshot, device, part);
    TEXT_SET(row->kind, kind);
    row->bytes = row->needed_bytes = bytes;
    row->resident_bytes = strcmp(device, CPU_DEVICE) == 0 ? bytes : UNKNOWN;
    return row;
}

static void start_machine(struct snapshot *snapshot)
{
    snapshot_clear(snapshot);
    snapshot->machine.memory_bytes = 32000 * MB;
    snapshot->machine.available_bytes = 20000 * MB;
    snapshot->setup.context = 4096;
    snapshot->setup.slots = 1;
}

static void add_card(struct snapshot *snapshot, uint64_t own, uint64_t used, uint64_t total)
{
    *LIST_ADD(snapshot->gpus) =
        (struct gpu){ .own_bytes = own * MB, .used_bytes = used * MB, .total_bytes = total * MB };
}

TEST(each_device_has_its_own_card_and_the_fullest_decides_what_fits)
{
    struct snapshot snapshot = { 0 };
    start_machine(&snapshot);
    add_card(&snapshot, 300, 300, 80000);
    add_card(&snapshot, 20400, 21000, 24000);
    add_card(&snapshot, 5400, 7000, 8000);
    add(&snapshot, "CUDA0", MEMORY_KV_CACHE, "full", 5000 * MB)->token_bytes = 50000;
    add(&snapshot, "CUDA1", MEMORY_KV_CACHE, "full", 20000 * MB)->token_bytes = 100000;
    pools_report((struct kernel_counts){ 900 * MB, .file_bytes = 0 }, &snapshot);
    assert_int_equal(memory_pool(&snapshot, "CUDA0")->free_bytes, 1000 * MB);
    assert_int_equal(memory_pool(&snapshot, "CUDA1")->limit_bytes, 24000 * MB);
    assert_int_equal(memory_bytes(&snapshot, "CUDA0", MEMORY_OTHER), 400 * MB);
    assert_int_equal(memory_bytes(&snapshot, "CPU", MEMORY_PARTS), 900 * MB);
    assert_int_equal(memory_kv_bytes_per_token(&snapshot), 150000);
    assert_in_range(memory_context_that_fits(&snapshot), 4096 + 18000, 4096 + 20000);
    snapshot_free(&snapshot);
}

TEST(nothing_is_sure_to_fit_on_a_device_whose_memory_is_unknown)
{
    static const char *const devices[] = { "RPC0[10.0.0.2:50052]", "CUDA0", "CUDA0_Split",
                                           "CANN0" };
    struct snapshot snapshot = { 0 };
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        start_machine(&snapshot);
        add(&snapshot, devices[i], MEMORY_KV_CACHE, "full", 100 * MB)->token_bytes = 1000;
        pools_report((struct kernel_counts){ 900 * MB, .file_bytes = 0 }, &snapshot);
        assert_string_equal(memory_pool(&snapshot, devices[i])->limited_by, "");
        assert_true(isnan(memory_context_that_fits(&snapshot)));
        assert_false(memory_would_fit(&snapshot, (struct memory_change){ .tokens = 1 }));
    }
    snapshot_free(&snapshot);
}

TEST(a_cache_of_an_unknown_kind_is_taken_to_grow_in_proportion_but_gives_no_figure)
{
    struct snapshot snapshot = { 0 };
    start_machine(&snapshot);
    add(&snapshot, "CPU", MEMORY_KV_CACHE, "", 4000 * MB)->token_bytes = UNKNOWN;
    pools_report((struct kernel_counts){ 4100 * MB, .file_bytes = 0 }, &snapshot);
    assert_true(memory_would_fit(&snapshot, (struct memory_change){ .tokens = 4 * 4096 }));
    assert_false(memory_would_fit(&snapshot, (struct memory_change){ .tokens = 5 * 4096 }));
    assert_false(memory_would_fit(&snapshot, (struct memory_change){ .stops_sliding = true }));
    assert_true(isnan(memory_kv_bytes_per_token(&snapshot)));
    assert_true(isnan(memory_context_that_fits(&snapshot)));
    snapshot_free(&snapshot);
}

TEST(advice_leaves_the_prompt_cache_room_to_grow)
{
    struct snapshot snapshot = { 0 };
    start_machine(&snapshot);
    add(&snapshot, "CPU", MEMORY_KV_CACHE, "full", 4096 * MB)->token_bytes = MB;
    pools_report((struct kernel_counts){ 4200 * MB, .file_bytes = 0 }, &snapshot);
    const struct memory_change change = { .tokens = 12000 };
    assert_true(memory_would_fit(&snapshot, change));
    snapshot.setup.cache_ram_bytes = 8000 * MB;
    assert_false(memory_would_fit(&snapshot, change));
    assert_true(memory_context_that_fits(&snapshot) > 4096 + change.tokens);
    snapshot_free(&snapshot);
}

TEST(mapped_weights_take_room_only_as_far_as_they_are_used_and_only_once)
{
    static const struct {
        uint64_t needed, locked, shared, available, in_cgroup, left;
    } cases[] = {
        { 1000, 0, 0, 12000, 20000, 19000 },    /* the rest of the mapping was repacked */
        { 8000, 8000, 0, 20000, 20000, 20000 }, /* --mlock */
        { 8000, 0, 8000, 12000, 20000, 20000 }, /* a file in tmpfs */
    };
    struct snapshot snapshot = { 0 };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        start_machine(&snapshot);
        snapshot.machine.available_bytes = i % 2 ? UNKNOWN : cases[i / 2].available * MB;
        snapshot.machine.cgroup_free_bytes = i % 2 ? cases[i / 2].in_cgroup * MB : UNKNOWN;
        add(&snapshot, "CPU", MEMORY_WEIGHTS, "mapped", 8000 * MB)->needed_bytes =
            cases[i / 2].needed * MB;
        pools_report((struct kernel_counts){ 9000 * MB, 0, cases[i / 2].shared * MB,
                                             cases[i / 2].locked * MB },
                     &snapshot);
        assert_int_equal(memory_pool(&snapshot, "CPU")->free_bytes, cases[i / 2].left * MB);
    }
    snapshot_free(&snapshot);
}

TEST(an_apu_has_no_more_free_than_its_own_memory_and_the_machine_s)
{
    struct snapshot snapshot = { 0 };
    start_machine(&snapshot);
    add_card(&snapshot, 600, 1000, 31000);
    snapshot.gpus.at[0].borrowable_bytes = 28000 * MB;
    add(&snapshot, "ROCm0", MEMORY_WEIGHTS, "copied", 600 * MB);
    pools_report((struct kernel_counts){ .resident_bytes = 300 * MB }, &snapshot);
    assert_int_equal(memory_pool(&snapshot, "ROCm0")->free_bytes, (2000 + 20000) * MB);
    snapshot_free(&snapshot);
}

TEST(a_gpu_s_copy_of_a_quantised_layer_grows_with_the_context)
{
    struct holding holdings[] = {
        { "CUDA0", MEMORY_KV_CACHE, "", 100 * MB, .quantised_width = 1024, .cells = 4096,
          .streams = 1 },
        { "CUDA0", MEMORY_COMPUTE, "", .bytes = 100 * MB },
    };
    const struct inventory inventory = { .holdings = { .at = holdings, .count = 2 },
                                         .coverage = COVERS_HEAP,
                                         .has_half_masks = true,
                                         .counts.resident_bytes = MB };
    struct snapshot snapshot = { 0 };
    start_machine(&snapshot);
    report(&inventory, &(context_list){ 0 }, &snapshot);
    assert_int_equal(snapshot.allocations.at[1].token_bytes, 512 * 2 + 2 * 1024 * 2);
    snapshot_free(&snapshot);
}

TEST(a_device_that_shares_the_machine_s_memory_counts_once)
{
    struct snapshot snapshot = { 0 };
    for (int is_software = 0; is_software < 2; is_software++) {
        start_machine(&snapshot);
        if (!is_software)
            add_card(&snapshot, 600, 12000, 32000);
        add(&snapshot, "Vulkan0", MEMORY_WEIGHTS, "copied", 600 * MB);
        pools_report((struct kernel_counts){ (is_software ? 900 : 300) * MB, .file_bytes = 0 },
                     &snapshot);
        assert_string_equal(memory_pool(&snapshot, "Vulkan0")->limited_by, SHARED_POOL);
        assert_int_equal(memory_bytes(&snapshot, "CPU", MEMORY_PARTS), 900 * MB);
    }
    snapshot_free(&snapshot);
}

TEST(mapped_weights_take_room_in_a_cgroup_and_an_overdrawn_one_holds_a_shorter_context)
{
    struct snapshot snapshot = { 0 };
    start_machine(&snapshot);
    snapshot.machine.memory_limit_bytes = 2000 * MB;
    snapshot.machine.cgroup_free_bytes = 900 * MB;
    add(&snapshot, "CPU", MEMORY_WEIGHTS, "mapped", 800 * MB)->resident_bytes = 100 * MB;
    add(&snapshot, "CPU", MEMORY_KV_CACHE, "full", 4096 * 200000)->token_bytes = 200000;
    add(&snapshot, "CPU", MEMORY_COMPUTE, "", 500 * MB)->resident_bytes = 0;
    pools_report((struct kernel_counts){ 1200 * MB, .file_bytes = 180 * MB }, &snapshot);
    assert_int_equal(memory_bytes(&snapshot, "CPU", MEMORY_OTHER),
                     1200 * MB - 180 * MB - 4096 * 200000);
    assert_string_equal(memory_pool(&snapshot, "CPU")->limited_by, "cgroup");
    assert_int_equal(memory_pool(&snapshot, "CPU")->free_bytes, 100 * MB);
    assert_in_range(memory_context_that_fits(&snapshot), 1792, 4096 - 2000);
    snapshot_free(&snapshot);
}

TEST(where_memory_cannot_be_read_the_hook_s_survey_gives_the_caches)
{
    struct context context = { .survey = {
                                   .caches = { { 1000, 8192, .streams = 1 },
                                               { 5000, 1536, 1, .slides = 1 } },
                                   .sets = { { 16, 1 }, { 32, 2 } },
                                   .members = { 8192, 8192, 2048, 512, 1, 1024 },
                               } };
    const context_list contexts = { .at = &context, .count = 1 };
    struct inventory inventory = { .counts.resident_bytes = 100 * MB };
    struct snapshot snapshot = { 0 };
    start_machine(&snapshot);
    TEXT_SET(snapshot.run.engine, "llama.cpp");
    caches_from_surveys(&contexts, &inventory);
    report(&inventory, &contexts, &snapshot);
    assert_int_equal(memory_bytes(&snapshot, "CPU", MEMORY_KV_CACHE), 1000 * 8192 + 5000 * 1536);
    assert_int_equal(memory_bytes(&snapshot, "CPU", MEMORY_PARTS), 100 * MB);
    assert_int_equal(snapshot.setup.kv_bytes_per_token, 1000);
    assert_non_null(strstr(snapshot.run.memory_why, "cannot be read"));
    LIST_FREE(inventory.holdings);
    snapshot_free(&snapshot);
}

int main(void)
{
    struct error error;
    if (!process_open(&self, getpid(), &error))
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buffers_and_saved_states_count_once_and_only_while_they_live),
        cmocka_unit_test(a_page_that_is_not_in_memory_is_left_out_and_the_walk_says_so),
        cmocka_unit_test(a_damaged_heap_gives_only_bounded_figures_and_clean_names),
        cmocka_unit_test(each_device_has_its_own_card_and_the_fullest_decides_what_fits),
        cmocka_unit_test(nothing_is_sure_to_fit_on_a_device_whose_memory_is_unknown),
        cmocka_unit_test(
            a_cache_of_an_unknown_kind_is_taken_to_grow_in_proportion_but_gives_no_figure),
        cmocka_unit_test(advice_leaves_the_prompt_cache_room_to_grow),
        cmocka_unit_test(mapped_weights_take_room_only_as_far_as_they_are_used_and_only_once),
        cmocka_unit_test(an_apu_has_no_more_free_than_its_own_memory_and_the_machine_s),
        cmocka_unit_test(a_gpu_s_copy_of_a_quantised_layer_grows_with_the_context),
        cmocka_unit_test(a_device_that_shares_the_machine_s_memory_counts_once),
        cmocka_unit_test(
            mapped_weights_take_room_in_a_cgroup_and_an_overdrawn_one_holds_a_shorter_context),
        cmocka_unit_test(where_memory_cannot_be_read_the_hook_s_survey_gives_the_caches),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
