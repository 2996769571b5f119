/* Times llama.cpp's steps with and without the hook. It is preloaded before the hook, and goes
 * round it in one step of each two, chosen at random.
 *
 * BYPASS_TIMES=FILE gets a line for each pair: the nanoseconds with the hook, and without. A step
 * lasts until the next begins, since a GPU works on after its call has returned. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Enough for a struct llama_batch, which x86-64 passes on the stack. */
#ifdef __x86_64__
typedef struct {
    uint64_t words[7];
} stack_arguments;
#else
typedef void *stack_arguments;
#endif

static bool bypassed;
static int depth;

/* `ways` gets the hook's function, and the real one. libllama does not link the CPU's back end. */
static __attribute__((noinline)) void find(void *ways[2], const char *name, const void *caller)
{
    Dl_info library;
    void *llama = dlopen("libllama.so.0", RTLD_NOW | RTLD_NOLOAD);
    if (!llama || !dladdr(caller, &library))
        abort();
    void *real = dlsym(llama, name);
    ways[0] = dlsym(RTLD_NEXT, name);
    ways[1] = real ? real : dlsym(dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
}

static long now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void begin_step(void)
{
    static long steps, ns[2];
    static FILE *times;
    ns[bypassed] += now_ns();
    if (!times) {
        const char *path = getenv("BYPASS_TIMES");
        if (!path || !(times = fopen(path, "w")))
            abort();
        setlinebuf(times);
    }
    if (steps && steps % 2 == 0)
        fprintf(times, "%ld %ld\n", ns[false], ns[true]);
    bypassed = steps++ % 2 ? !bypassed : random() % 2;
    ns[bypassed] = -now_ns();
}

#define FIND(name)                                                                                 \
    static void *ways[2];                                                                          \
    if (!ways[1])                                                                                  \
    find(ways, #name, __builtin_return_address(0))

/* Either way is one jump, so the two differ only by the hook. */
#define PASS_ON(name)                                                                              \
    intptr_t name(void *first, void *second, void *third);                                         \
    intptr_t name(void *first, void *second, void *third)                                          \
    {                                                                                              \
        FIND(name);                                                                                \
        return ((__typeof__(name) *)ways[bypassed])(first, second, third);                         \
    }

/* One of these may call the other. */
#define TIME(name)                                                                                 \
    intptr_t name(void *first, void *second, void *third, stack_arguments stack);                  \
    intptr_t name(void *first, void *second, void *third, stack_arguments stack)                   \
    {                                                                                              \
        FIND(name);                                                                                \
        if (!depth++)                                                                              \
            begin_step();                                                                          \
        intptr_t result = ((__typeof__(name) *)ways[bypassed])(first, second, third, stack);       \
        depth--;                                                                                   \
        return result;                                                                             \
    }

TIME(llama_decode)
TIME(llama_process)
PASS_ON(ggml_backend_sched_graph_compute_async)
PASS_ON(ggml_backend_sched_synchronize)
PASS_ON(ggml_backend_graph_compute_async)
PASS_ON(ggml_backend_synchronize)
PASS_ON(ggml_graph_compute)
PASS_ON(ggml_cpu_extra_compute_forward)
PASS_ON(ggml_compute_forward_rms_norm_mul_fused)
