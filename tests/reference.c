/* A clock and a counter inside a real engine, to hold ggmltop's figures against. It is preloaded,
 * shares no code with ggmltop, and asks the engine itself for the ops' names.
 *
 * REFERENCE_OPS=FILE    gets a line "name calls nanoseconds" for each op, when the engine exits.
 * REFERENCE_STEPS=FILE  holds the number of graphs so far and the time of the last, as they run.
 *                       That is a build of its own, with STEPS_ONLY, which leaves the ops alone. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot have them */
#define EXPORT(declaration)                                                                        \
    declaration;                                                                                   \
    declaration
/* NOLINTEND(bugprone-macro-parentheses) */

/* Declares `real`. */
#define FIND_REAL(name)                                                                            \
    static __typeof__(name) *real;                                                                 \
    if (!real)                                                                                     \
    real = (__typeof__(name) *)find(#name, __builtin_return_address(0))

static uint64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void *find(const char *name, const void *caller)
{
    Dl_info library;
    void *next = dlsym(RTLD_NEXT, name);
    if (next || !dladdr(caller, &library))
        return next;
    return dlsym(dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
}

#ifdef STEPS_ONLY

EXPORT(int ggml_graph_compute(void *graph, void *plan))
{
    static volatile uint64_t *steps;
    FIND_REAL(ggml_graph_compute);
    const char *path = steps ? NULL : getenv("REFERENCE_STEPS");
    if (path) {
        int fd = open(path, O_RDWR | O_CREAT, 0644);
        if (ftruncate(fd, 2 * sizeof *steps) != 0)
            abort();
        steps = mmap(NULL, 2 * sizeof *steps, PROT_WRITE, MAP_SHARED, fd, 0);
    }
    int status = real(graph, plan);
    if (steps) {
        steps[1] = now_ns();
        steps[0]++;
    }
    return status;
}

#else

static struct op {
    const char *name;
    uint64_t calls, ns;
} ops[256], *running;
static uint64_t started_ns;

static void switch_to(const char *name)
{
    uint64_t now = now_ns();
    if (running)
        running->ns += now - started_ns;
    running = name ? ops : NULL;
    while (running && running->name && running->name != name)
        running++;
    if (running) {
        running->name = name;
        running->calls++;
    }
    started_ns = now;
}

EXPORT(bool ggml_cpu_extra_compute_forward(const int *params, void *tensor))
{
    static const char *(*describe)(const void *);
    FIND_REAL(ggml_cpu_extra_compute_forward);
    if (params[0] == 0) {
        if (!describe)
            describe =
                (const char *(*)(const void *))find("ggml_op_desc", __builtin_return_address(0));
        switch_to(describe(tensor));
    }
    return real(params, tensor);
}

EXPORT(void ggml_compute_forward_rms_norm_mul_fused(const int *params, void *norm, void *product))
{
    FIND_REAL(ggml_compute_forward_rms_norm_mul_fused);
    if (params[0] == 0)
        switch_to("RMS_NORM+MUL");
    real(params, norm, product);
}

EXPORT(int ggml_graph_compute(void *graph, void *plan))
{
    FIND_REAL(ggml_graph_compute);
    int status = real(graph, plan);
    switch_to(NULL);
    return status;
}

__attribute__((destructor)) static void report(void)
{
    const char *path = getenv("REFERENCE_OPS");
    FILE *out = path && ops[0].name ? fopen(path, "w") : NULL;
    if (!out)
        return;
    for (const struct op *op = ops; op->name; op++)
        fprintf(out, "%s %lu %lu\n", op->name, op->calls, op->ns);
    fclose(out);
}

#endif
