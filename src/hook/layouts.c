#include "hook/layouts.h"

#include "bpf/account_graphs.h"
#include "hook/reading.h"

enum { MOST_NODES = 1 << 24, MOST_THREADS = 1 << 16 };

static bool is_null_or_list(uint64_t address, uint64_t count, uint32_t size)
{
    return !address || (address % size == 0 && is_readable(address, size) &&
                        is_readable(address + (count - 1) * size, size));
}

static bool is_tensor(const struct settings *settings, uint64_t address)
{
    struct tensor_copy tensor;
    if (!host_read_data(&tensor, sizeof tensor, address))
        return false;
    for (int i = 0; i < 4; i++)
        if (tensor.shape[i] < 0 || !is_null_or_list(tensor.sources[i], 1, sizeof(uint64_t)))
            return false;
    return tensor.type < MAX_TYPE && tensor.op < settings->op_count && tensor.strides[0];
}

static enum layout_error check_tensors(const struct settings *settings, uint64_t list,
                                       uint32_t count)
{
    if (!count)
        return LAYOUT_OK;
    if (count >= MOST_NODES)
        return BAD_GRAPH;
    uint64_t first = read_pointer(list), last = read_pointer(list + (count - 1) * sizeof list);
    if (!is_readable(first, 1) || !is_readable(last, 1))
        return BAD_GRAPH;
    return is_tensor(settings, first) && is_tensor(settings, last) ? LAYOUT_OK : BAD_TENSOR;
}

static enum layout_error check_graph(const struct settings *settings, uint64_t address)
{
    struct graph_copy graph;
    if (!settings->op_count)
        return UNDECIDED;
    if (!host_read_data(&graph, sizeof graph, address) ||
        (graph.size && (graph.node_count > graph.size || graph.leaf_count > graph.size)))
        return BAD_GRAPH;
    if (!graph.node_count)
        return UNDECIDED;
    enum layout_error found = check_tensors(settings, graph.nodes, graph.node_count);
    if (!found && check_tensors(settings, graph.leaves, graph.leaf_count))
        return BAD_GRAPH;
    return found;
}

/* A GUID may be anything, but that of a back end which computes on the CPU is known. There is none
 * yet if the compiler has inlined the call that shows it. */
static bool is_in_unknown_backend(const struct settings *settings, const struct thread_state *state)
{
    uint64_t guid;
    __builtin_memcpy(&guid, state->slice.guid, sizeof guid);
    return state->call.owner != OWNER_NONE && state->graph_start_ns && state->call.on_device &&
           guid && guid != settings->backends[BACKEND_CPU];
}

/* An op's first argument starts with the thread's index and the number of threads. */
static enum layout_error check_op(const struct settings *settings, uint64_t params, uint64_t tensor)
{
    uint32_t thread[2];
    if (!host_read_data(thread, sizeof thread, params) || thread[0] >= thread[1] ||
        thread[1] > MOST_THREADS || !is_readable(tensor, 1))
        return BAD_OP;
    return is_tensor(settings, tensor) ? LAYOUT_OK : BAD_TENSOR;
}

enum layout_error check_site(const struct settings *settings, const struct thread_state *state,
                             uint32_t site, uint64_t first, uint64_t second)
{
    if (site == SITE_OP || site == SITE_FUSED)
        return check_op(settings, first, second);
    if (site == SITE_SCHED || site == SITE_WHOLE)
        return check_graph(settings, second);
    if (site == SITE_GRAPH)
        return is_in_unknown_backend(settings, state) ? BAD_BACKEND : check_graph(settings, first);
    if (site == SITE_SPLIT && !is_readable(read_pointer(first), sizeof state->slice.guid))
        return BAD_BACKEND;
    return LAYOUT_OK;
}
