/* Hot functions, on this very program. */
#include <fcntl.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "sensors/counters.h"
#include "sensors/places.h"
#include "sensors/sensors.h"
#include "util/clock.h"
#include "util/text.h"

#include <cmocka.h>

static struct process self;
static struct snapshot snapshot;

/* Inlined, so that the time is its caller's. */
static inline __attribute__((always_inline)) void burn(uint64_t ms)
{
    uint64_t end = clock_read(CLOCK_THREAD_CPUTIME_ID) + ms * NS_PER_MS;
    while (clock_read(CLOCK_THREAD_CPUTIME_ID) < end)
        for (int i = 0; i < 1000; i++)
            __asm__ volatile(".rept 2000\nnop\n.endr");
}

static __attribute__((noinline)) void ggml_barrier(void)
{
    burn(200);
}

static __attribute__((noinline)) void *work(void *unused)
{
    burn(150);
    return unused;
}

static void read_sensors(struct sensors *sensors)
{
    snapshot_clear(&snapshot);
    snapshot.run.elapsed_ns = clock_now();
    LIST_ADD(snapshot.threads)->tid = (uint64_t)self.pid;
    sensors_read(sensors, &snapshot);
    assert_string_equal(snapshot.run.functions_why, "");
}

static uint64_t samples_of(const char *prefix)
{
    uint64_t samples = 0;
    FOR_EACH (function, snapshot.functions)
        samples += text_starts_with(function->name, prefix) ? function->samples : 0;
    return samples;
}

static void threads_that_come_and_go_are_sampled_while_it_is_wanted(void **state)
{
    (void)state;
    struct error error;
    struct sensors *sensors =
        sensors_open((struct sensor_settings){ .interval_ns = NS_PER_S }, &error);
    sensors_attach(sensors, &self);
    work(NULL);
    read_sensors(sensors);
    assert_int_equal(snapshot.functions.count, 0);

    sensors_sample_functions(sensors, true);
    ggml_barrier();
    for (int i = 0; i < 4; i++) {
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, work, NULL), 0);
        pthread_join(thread, NULL);
    }
    read_sensors(sensors);
    uint64_t worked = samples_of("work"), spun = samples_of("ggml_barrier");
    assert_in_range(100 * worked / (worked + spun), 65, 85);
    assert_int_equal(snapshot.profiles.count, 1);
    assert_int_equal(snapshot.profiles.at[0].spinning, spun);

    sensors_sample_functions(sensors, false);
    work(NULL);
    read_sensors(sensors);
    assert_int_equal(samples_of("work"), worked);
    sensors_sample_functions(sensors, true);
    work(NULL);
    read_sensors(sensors);
    assert_true(samples_of("work") > worked);
    sensors_close(sensors);
    snapshot_free(&snapshot);
}

static void what_has_no_symbol_is_an_offset_and_never_its_neighbour(void **state)
{
    (void)state;
    struct extent named[] = { { .offset = 0x1000, .size = 0x20, .name = 1 } };
    struct extent unnamed[] = { { .offset = 0x1000, .size = 0x30 },
                                { .offset = 0x1030, .size = 0x50 } };
    /* The name is the "ELF" at offset 1 of any program. */
    struct symbols symbols = { .fd = open("/proc/self/exe", O_RDONLY),
                               .library = "lib.so",
                               .address_less_offset = 0x400000 };
    symbols.named.any = (struct list){ named, COUNT_OF(named), 0 };
    symbols.unnamed.any = (struct list){ unnamed, COUNT_OF(unnamed), 0 };
    const struct {
        uint64_t offset, bytes;
        const char *name;
    } cases[] = {
        { 0x0ff0, 0x10, "lib.so+0x400c00" },  { 0x101f, 1, "ELF" },
        { 0x1020, 0x10, "lib.so+0x401000" },  { 0x1040, 0x40, "lib.so+0x401030" },
        { 0x5010, 0x3f0, "lib.so+0x405000" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct function function;
        assert_int_equal(symbols_name(&symbols, cases[i].offset, &function), cases[i].bytes);
        assert_memory_equal(function.name, cases[i].name, strlen(cases[i].name));
    }
    close(symbols.fd);
}

static void names_are_demangled_cleaned_and_bounded(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "_ZN13llama_context6decodeERK11llama_batch", "llama_context::decode" },
        { "ggml_vec_dot_q4_0_q8_0", "ggml_vec_dot_q4_0_q8_0" },
        { "_Z3a\033bv", "a?b" },
        { "_Z999x", "_Z999x" },
    };
    char name[128];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        symbols_demangle(name, sizeof name, cases[i][0]);
        assert_string_equal(name, cases[i][1]);
    }
    /* Each argument holds the one before it three times. */
    char bomb[1024] = "_Z1fI1AIiiE", *end = bomb + strlen(bomb);
    for (const char *digit = "123456789ABCDEFGHIJKLMNOPQRSTUVWXY"; *digit; digit++)
        end += snprintf(end, 32, "S0_IS%c_S%c_S%c_E", *digit, *digit, *digit);
    strcpy(end, "Evv");
    symbols_demangle(name, sizeof name, bomb);
    assert_true(text_starts_with(name, "f<A<int, int>, A<A<int, int>, "));
    assert_int_equal(strlen(name), sizeof name - 1);
}

static void waiting_is_told_from_work(void **state)
{
    (void)state;
    assert_true(
        function_spins(&(struct function){ "libgomp.so.1+0x1f6c0", "libgomp.so.1.0.0", 0 }));
    assert_true(function_spins(&(struct function){ "kmp_flag_64<false, true>::wait", "main", 0 }));
    assert_true(
        function_spins(&(struct function){ "ggml_graph_compute_secondary_thread", "x", 0 }));
    assert_false(function_spins(&(struct function){ "ggml_graph_compute_thread", "x", 0 }));
    assert_false(function_spins(&(struct function){ "[kernel]", "", 0 }));
}

/* Not every machine has the CPU's counters, so the kernel's own stand in for them. */
static void a_group_of_counters_gives_those_that_exist(void **state)
{
    (void)state;
    const struct counter_kinds kinds = {
        PERF_TYPE_SOFTWARE, { PERF_COUNT_SW_TASK_CLOCK, PERF_COUNT_SW_PAGE_FAULTS, UINT32_MAX }
    };
    struct counters counters;
    assert_true(counters_open(&counters, &kinds, self.pid));
    uint64_t ns = UNKNOWN, faults = UNKNOWN, missing = UNKNOWN, start = clock_now();
    for (int round = 0; round < 2; round++) {
        burn(20);
        counters_add(&counters, (uint64_t *[]){ &ns, &faults, &missing });
    }
    assert_in_range(ns, 30 * NS_PER_MS, clock_now() - start + NS_PER_MS);
    assert_true(faults != UNKNOWN);
    assert_true(missing == UNKNOWN);
    counters_close(&counters);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_that_come_and_go_are_sampled_while_it_is_wanted),
        cmocka_unit_test(what_has_no_symbol_is_an_offset_and_never_its_neighbour),
        cmocka_unit_test(names_are_demangled_cleaned_and_bounded),
        cmocka_unit_test(waiting_is_told_from_work),
        cmocka_unit_test(a_group_of_counters_gives_those_that_exist),
    };
    struct error error;
    return !process_open(&self, getpid(), &error) || cmocka_run_group_tests(tests, NULL, NULL);
}
