/* With SLOWER="COUNT PERIOD PERCENT MS", so many of ggml's graphs in each period take longer: by
 * that share of what they took, whatever the machine's speed is just then, and by those ms.
 * It goes by the thread's CPU time, so that time for which the engine was stopped does not count.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int ggml_backend_graph_compute_async(void *backend, void *graph);
int ggml_backend_graph_compute_async(void *backend, void *graph)
{
    static __typeof__(ggml_backend_graph_compute_async) *real;
    static long graphs;
    const char *setting = getenv("SLOWER");
    long count, period, percent, ms;
    if (!setting || sscanf(setting, "%9ld %9ld %9ld %9ld", &count, &period, &percent, &ms) != 4 ||
        !(real || (real = dlsym(RTLD_NEXT, __func__))))
        abort();
    long start = now_ns();
    int status = real(backend, graph);
    long end = start + (now_ns() - start) * (100 + percent) / 100 + ms * 1000000;
    bool is_slow = graphs++ % period >= period - count;
    while (is_slow && now_ns() < end)
        continue;
    return status;
}
