/* Preloaded, it holds an engine's first long prompt to a steady pace, since a shared machine's
 * speed drifts by more than an estimate of the time left may be off. As on the tiny model, a token
 * takes twice as long at a depth of 400. */
#include <dlfcn.h>
#include <stdint.h>
#include <time.h>

enum { TOKEN_NS = 2500000, DOUBLING_DEPTH = 400, NS_PER_S = 1000000000 };

struct tensor {
    int type;
    void *buffer;
    int64_t size[4];
};

int ggml_backend_graph_compute_async(void *backend, void *graph);

int ggml_backend_graph_compute_async(void *backend, void *graph)
{
    static int64_t depth;
    int (*compute)(void *, void *);
    struct tensor *(*node)(void *, int);
    *(void **)&compute = dlsym(RTLD_NEXT, "ggml_backend_graph_compute_async");
    *(void **)&node = dlsym(RTLD_NEXT, "ggml_graph_node");
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    /* The first node has a row of embeddings for each token. */
    int64_t tokens = node(graph, 0)->size[1];
    int64_t ns =
        end.tv_nsec + tokens * TOKEN_NS * (DOUBLING_DEPTH + depth + tokens / 2) / DOUBLING_DEPTH;
    depth += tokens;
    end = (struct timespec){ end.tv_sec + ns / NS_PER_S, ns % NS_PER_S };
    int status = compute(backend, graph);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL);
    return status;
}
