/* A program that has only what a stripped static ggml keeps: its messages, its table of names, and
 * the shape of its code. It runs 25 graphs of ADD, DUP, ADD. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* Each stays a function of its own, as those of different source files do. */
#define APART __attribute__((weak))

struct tensor {
    int64_t type, buffer, ne[4], nb[4];
    int op, rest[63];
};

struct graph {
    int size, n_nodes, n_leafs;
    struct tensor **nodes;
};

struct extra {
    void *(*traits)(struct tensor *);
    bool (*compute)(const int *, struct tensor *);
};

static const char *const names[] = { "NONE", "DUP", "ADD", "SUB", "MUL", "DIV", NULL };
static struct extra *extras[1];
static volatile int sink;

APART const char *op_name(unsigned op)
{
    return names[op];
}

APART struct extra **get_extras(void)
{
    return extras;
}

APART bool extra_compute_forward(const int *params, struct tensor *node)
{
    for (struct extra **extra = get_extras(); *extra; extra++)
        if ((*extra)->traits(node) && (*extra)->compute(params, node))
            return true;
    return false;
}

APART void compute_forward(const int *params, struct tensor *node)
{
    if (extra_compute_forward(params, node))
        return;
    switch (node->op) { /* clang-format off */
    case 0: sink += 3; break;
    case 1: sink *= 5; break;
    case 2: sink -= 7; break;
    case 3: sink ^= 9; break;
    case 4: sink |= 2; break;
    case 5: sink /= 3; break;
    } /* clang-format on */
}

APART int graph_compute(struct graph *graph, int threads)
{
    if (threads <= 0) {
        fputs("cplan->n_threads > 0", stdout);
        exit(1);
    }
    for (int i = 0; i < graph->n_nodes; i++)
        compute_forward((const int[]){ 0, threads }, graph->nodes[i]);
    return sink;
}

int main(void)
{
    struct tensor add = { .ne = { 1, 1, 1, 1 }, .nb = { 4, 4, 4, 4 }, .op = 2 }, dup = add;
    dup.op = 1;
    struct graph graph = { 0, 3, 0, (struct tensor *[]){ &add, &dup, &add } };
    for (int i = 0; i < 25; i++)
        graph_compute(&graph, 1);
    return puts(op_name(2)) < 0;
}
