/* Makes each of ggml's graphs take SLOWER_PCT percent longer, whatever the machine's speed is at
 * that moment. */
#include <dlfcn.h>
#include <stdlib.h>
#include <time.h>

static long now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

int ggml_backend_graph_compute_async(void *backend, void *graph);
int ggml_backend_graph_compute_async(void *backend, void *graph)
{
    static __typeof__(ggml_backend_graph_compute_async) *real;
    const char *percent = getenv("SLOWER_PCT");
    if (!percent || !(real || (real = dlsym(RTLD_NEXT, __func__))))
        abort();
    long start = now_ns();
    int status = real(backend, graph);
    long end = start + (now_ns() - start) * (100 + strtol(percent, NULL, 10)) / 100;
    while (now_ns() < end)
        continue;
    return status;
}
