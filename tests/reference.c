/* A clock and a counter inside a real engine, to hold ggmltop's figures against. It is preloaded,
 * shares no code with ggmltop, and asks the engine itself for the ops' names.
 *
 * REFERENCE_OPS=FILE    gets a line "name calls nanoseconds" for each op, when the engine exits.
 * REFERENCE_STEPS=FILE  is a struct step_log, made by its reader, and gets each graph as it ends.
 *                       That is a build of its own, with STEPS_ONLY, which leaves the ops alone. */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

static uint64_t read_ns(clockid_t clock)
{
    struct timespec time = { 0 };
    clock_gettime(clock, &time);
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

enum { STEPS_KEPT = 1 << 20, MOST_CODE = 1024 };

/* scripts/benchmark/steps.py reads it. */
struct step_log {
    _Atomic uint64_t count;
    _Atomic int64_t watcher_clock; /* the reader sets it; 0 for none */
    struct step {
        uint64_t start_ns, end_ns, watcher_cpu_ns, is_probed;
    } steps[STEPS_KEPT];
};

/* A function's first bytes, as they were before any watcher came. */
static struct code {
    const char *name;
    const void *start;
    size_t size;
    char bytes[MOST_CODE];
} codes[] = { { .name = "ggml_graph_compute" }, { .name = "ggml_cpu_extra_compute_forward" } };

static void remember(struct code *code, const void *caller)
{
    Dl_info library;
    const ElfW(Sym) *symbol = NULL;
    code->start = find(code->name, caller);
    if (!code->start || !dladdr1(code->start, &library, (void **)&symbol, RTLD_DL_SYMENT) ||
        !symbol)
        abort();
    code->size = symbol->st_size < MOST_CODE ? symbol->st_size : MOST_CODE;
    memcpy(code->bytes, code->start, code->size);
}

static bool is_probed(void)
{
    return memcmp(codes[0].bytes, codes[0].start, codes[0].size) != 0 ||
           memcmp(codes[1].bytes, codes[1].start, codes[1].size) != 0;
}

static struct step_log *open_log(void)
{
    const char *path = getenv("REFERENCE_STEPS");
    int fd = path ? open(path, O_RDWR) : -1;
    struct step_log *log =
        mmap(NULL, sizeof *log, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (log == MAP_FAILED)
        abort();
    close(fd);
    return log;
}

EXPORT(int ggml_graph_compute(void *graph, void *plan))
{
    static struct step_log *log;
    FIND_REAL(ggml_graph_compute);
    if (!log) {
        log = open_log();
        remember(&codes[0], __builtin_return_address(0));
        remember(&codes[1], __builtin_return_address(0));
    }
    /* The log's own work lies between these two times, to keep it out of the gap between graphs. */
    struct step step = { .start_ns = read_ns(CLOCK_MONOTONIC) };
    step.is_probed = is_probed();
    int status = real(graph, plan);
    step.is_probed |= is_probed();
    clockid_t watcher = (clockid_t)log->watcher_clock;
    step.watcher_cpu_ns = watcher ? read_ns(watcher) : 0;
    step.end_ns = read_ns(CLOCK_MONOTONIC);
    log->steps[log->count % STEPS_KEPT] = step;
    log->count++;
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
    uint64_t now = read_ns(CLOCK_MONOTONIC);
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
    bool is_done = real(params, tensor);
    /* The watcher's probe runs in that call. Unless the op did too, it only starts now. */
    if (params[0] == 0 && !is_done)
        started_ns = read_ns(CLOCK_MONOTONIC);
    return is_done;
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
