/* Times an engine's graphs with and without the preload hook's work on ops. It is preloaded before
 * the hook, and goes round it in one graph of each two, chosen at random.
 *
 * BYPASS_TIMES=FILE gets a line for each pair: the nanoseconds with the hook, and without. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static bool bypassed;

/* `ways` gets the hook's function, and that of the library which calls it. */
static __attribute__((noinline)) void find(void *ways[2], const char *name, const void *caller)
{
    Dl_info library;
    if (!dladdr(caller, &library))
        abort();
    ways[0] = dlsym(RTLD_NEXT, name);
    ways[1] = dlsym(dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
}

/* Declares `next`. Either way is one jump, so the two differ only by the hook. */
#define CHOOSE(name)                                                                               \
    static void *ways[2];                                                                          \
    if (!ways[1])                                                                                  \
        find(ways, #name, __builtin_return_address(0));                                            \
    __typeof__(name) *next = (__typeof__(name) *)ways[bypassed]

bool ggml_cpu_extra_compute_forward(const int *params, void *tensor);
bool ggml_cpu_extra_compute_forward(const int *params, void *tensor)
{
    CHOOSE(ggml_cpu_extra_compute_forward);
    return next(params, tensor);
}

void ggml_compute_forward_rms_norm_mul_fused(const int *params, void *norm, void *product);
void ggml_compute_forward_rms_norm_mul_fused(const int *params, void *norm, void *product)
{
    CHOOSE(ggml_compute_forward_rms_norm_mul_fused);
    next(params, norm, product);
}

int ggml_graph_compute(void *graph, void *plan);
int ggml_graph_compute(void *graph, void *plan)
{
    static __typeof__(ggml_graph_compute) *next;
    static FILE *times;
    static long graphs, ns[2];
    if (!next) {
        const char *path = getenv("BYPASS_TIMES");
        next = (__typeof__(next))dlsym(RTLD_NEXT, "ggml_graph_compute");
        if (!path || !(times = fopen(path, "w")))
            abort();
        setlinebuf(times);
    }
    bool is_second = graphs++ % 2;
    bypassed = is_second ? !bypassed : random() % 2;
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    int status = next(graph, plan);
    clock_gettime(CLOCK_MONOTONIC, &end);
    ns[bypassed] = (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec;
    if (is_second)
        fprintf(times, "%ld %ld\n", ns[false], ns[true]);
    return status;
}
