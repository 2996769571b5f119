/* Lets the benchmark turn the preload hook's work on ops off and on in a running engine. It is
 * preloaded before the hook, and goes round it while the first byte of the file BYPASS is '1'. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>

static const volatile char *bypass;

__attribute__((constructor)) static void map_switch(void)
{
    const char *path = getenv("BYPASS");
    bypass = path ? mmap(NULL, 1, PROT_READ, MAP_SHARED, open(path, O_RDONLY), 0) : MAP_FAILED;
    if (bypass == MAP_FAILED)
        abort();
}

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
    __typeof__(name) *next = (__typeof__(name) *)ways[*bypass == '1']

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
