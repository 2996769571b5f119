/* Preloaded, it holds an engine's first long prompt to a steady pace, since a shared machine's
 * speed drifts by more than an estimate of the time left may be off. The time passes inside two of
 * the tiny model's ops, and a token takes twice as long at a depth of 400. */
#include <dlfcn.h>
#include <stdint.h>
#include <time.h>

enum { LAYERS = 4, TOKEN_NS = 2500000, DOUBLING_DEPTH = 400, NS_PER_S = 1000000000 };

struct tensor {
    int type;
    void *buffer;
    int64_t size[4];
};

void ggml_compute_forward_glu(const void *params, struct tensor *node);
void ggml_compute_forward_flash_attn_ext(const void *params, struct tensor *node);

/* The CPU's back end is opened privately, so RTLD_NEXT would not find its functions. */
static void compute_in(int64_t ns, void *caller, const char *name, const void *params,
                       struct tensor *node)
{
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    ns += end.tv_nsec;
    end = (struct timespec){ end.tv_sec + ns / NS_PER_S, ns % NS_PER_S };
    Dl_info library;
    dladdr(caller, &library);
    void (*compute)(const void *, struct tensor *);
    *(void **)&compute = dlsym(dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
    compute(params, node);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
}

/* The last layer has only the tokens that give an output. */
void ggml_compute_forward_glu(const void *params, struct tensor *node)
{
    compute_in(node->size[1] * TOKEN_NS / (LAYERS - 1), __builtin_return_address(0), __func__,
               params, node);
}

void ggml_compute_forward_flash_attn_ext(const void *params, struct tensor *node)
{
    static int64_t calls, before;
    int64_t tokens = node->size[2], depth = before + tokens / 2;
    before += ++calls % LAYERS ? 0 : tokens;
    compute_in(tokens * TOKEN_NS * depth / DOUBLING_DEPTH / LAYERS, __builtin_return_address(0),
               __func__, params, node);
}
