#include "graph/survey.h"

#include <stddef.h>

enum { FLAG_INPUT = 1, MOST_NODES = 1 << 22 };

struct walk {
    const struct survey_request *request;
    struct survey *survey;
    struct tensor_copy node;
    struct cache *cache; /* that the latest keys were written to */
    uint64_t cell_lists[CACHES];
    uint32_t window_kind;     /* 0: the model names a window, if any, that it does not use */
    uint64_t state;           /* the latest that was met */
    uint64_t largest_weights; /* in elements */
};

static bool read_memory(const struct walk *walk, void *to, uint32_t size, uint64_t address)
{
    return walk->request->read(walk->request->reader, to, size, address);
}

static bool read_tensor(const struct walk *walk, struct tensor_copy *tensor, uint64_t address)
{
    if (!read_memory(walk, tensor, sizeof *tensor, address))
        return false;
    tensor->name[sizeof tensor->name - 1] = '\0';
    return tensor->op < walk->request->settings->op_count;
}

static bool read_entry(const struct walk *walk, struct tensor_copy *tensor, uint64_t list,
                       uint32_t index)
{
    uint64_t address;
    return read_memory(walk, &address, sizeof address, list + index * sizeof address) &&
           read_tensor(walk, tensor, address);
}

static bool starts_with(const char *text, const char *prefix)
{
    while (*prefix && *text == *prefix)
        text++, prefix++;
    return !*prefix;
}

/* The scheduler calls its copy of "x" something like "CUDA0#x#0". Null for a tensor that is none.
 */
static const char *original_name(const struct tensor_copy *tensor)
{
    for (const char *at = tensor->name; *at; at++)
        if (*at == '#')
            return at + 1;
    return NULL;
}

static uint64_t bytes_of(const struct tensor_copy *tensor)
{
    return tensor->strides[3] * (uint64_t)tensor->shape[3];
}

/* Weights and caches are the results of no op, and no inputs. */
static bool is_stored(const struct tensor_copy *tensor)
{
    return tensor->op == 0 && !(tensor->flags & FLAG_INPUT);
}

/* The header before a tensor begins with its offset in its context. Any further sets are left out.
 */
static void note_set(struct walk *walk, uint64_t tensor, const struct cache *cache)
{
    struct tensor_set *set = walk->survey->sets, *end = set + TENSOR_SETS;
    uint64_t offset;
    if (!tensor || !read_memory(walk, &offset, sizeof offset, tensor - OBJECT_HEADER_SIZE))
        return;
    while (set < end && set->address && set->address != tensor - offset)
        set++;
    if (set < end)
        set->address = tensor - offset;
    if (set < end && cache)
        set->cache = (uint64_t)(cache - walk->survey->caches) + 1;
}

/* Of copies and views, only the name tells that they are of weights. */
static bool read_weights(const struct walk *walk, struct tensor_copy *weights)
{
    struct tensor_copy viewed;
    if (!read_tensor(walk, weights, walk->node.sources[0]))
        return false;
    if (weights->view_source)
        return read_tensor(walk, &viewed, weights->view_source) && is_stored(&viewed) &&
               starts_with(viewed.name, "blk.");
    const char *original = original_name(weights);
    return original ? starts_with(original, "blk.") || starts_with(original, "output.")
                    : is_stored(weights);
}

static void take_product(struct walk *walk, bool of_experts)
{
    struct survey *survey = walk->survey;
    struct tensor_copy weights;
    if (!read_weights(walk, &weights))
        return;
    uint64_t experts = (uint64_t)weights.shape[2], used = (uint64_t)walk->node.shape[1];
    uint64_t elements = (uint64_t)weights.shape[0] * (uint64_t)weights.shape[1] * experts;
    uint64_t bytes = weights.strides[1] * (uint64_t)weights.shape[1] * experts;
    if (!of_experts) {
        survey->weight_bytes += bytes;
    } else if (experts) {
        survey->expert_bytes += bytes;
        survey->used_expert_bytes += bytes / experts * (used < experts ? used : experts);
    }
    if (starts_with(weights.name, "blk.") && elements > walk->largest_weights) {
        walk->largest_weights = elements;
        survey->weight_type = weights.type + 1;
    }
}

/* The layers of one cache are written at the same cells. On a GPU each split has its own copy of
 * those, so only sizes tell caches apart. Any further ones share the last place. */
static struct cache *cache_of_keys(struct walk *walk, uint32_t cells, uint32_t streams)
{
    struct tensor_copy input;
    uint64_t address = walk->node.sources[1];
    uint64_t cell_list =
        read_tensor(walk, &input, address) && input.flags & FLAG_INPUT && !original_name(&input)
            ? address
            : 0;
    struct cache *caches = walk->survey->caches;
    size_t i = 0;
    while (i < CACHES - 1 && caches[i].cells &&
           (caches[i].cells != cells || walk->cell_lists[i] != cell_list))
        i++;
    if (!caches[i].cells) {
        caches[i] = (struct cache){ .cells = cells, .streams = streams };
        walk->cell_lists[i] = cell_list;
    }
    return &caches[i];
}

/* A cache slides if it is smaller than the context. If none is, as with --swa-full, a model's
 * window applies to the one whose list of cells llama.cpp made last. */
static void mark_sliding(struct walk *walk)
{
    struct cache *caches = walk->survey->caches;
    uint32_t size = walk->survey->members[MEMBER_SLOT_SIZE];
    size_t last = 0;
    bool is_any_smaller = false;
    for (size_t i = 0; i < CACHES; i++) {
        size = caches[i].cells > size ? caches[i].cells : size;
        last = walk->cell_lists[i] > walk->cell_lists[last] ? i : last;
    }
    for (size_t i = 0; i < CACHES && caches[i].cells; i++)
        is_any_smaller |= caches[i].slides = caches[i].cells < size;
    caches[last].slides |= !is_any_smaller && walk->cell_lists[last] && walk->window_kind;
}

/* Each layer that has a cache writes its keys, and then its values. Without flash attention those
 * are transposed, and written as single numbers. */
static void take_write(struct walk *walk)
{
    const struct tensor_copy *node = &walk->node;
    struct survey *survey = walk->survey;
    struct tensor_copy stored;
    if (!read_tensor(walk, &stored, node->view_source) || !is_stored(&stored) ||
        node->view_source == walk->state)
        return;
    /* llama.cpp's is rows by cells by streams. ollama's is rows by heads by cells. */
    bool has_streams = stored.shape[0] == node->shape[0] && stored.shape[1] > 1;
    uint32_t streams = has_streams ? (uint32_t)stored.shape[2] : 1;
    if (node->shape[0] > 1 && !starts_with(stored.name, "cache_v") && streams &&
        (uint32_t)node->shape[1] >= streams)
        walk->cache = cache_of_keys(walk, (uint32_t)node->shape[1] / streams, streams);
    if (!walk->cache)
        return;
    note_set(walk, node->view_source, walk->cache);
    walk->cache->cell_bytes += bytes_of(&stored) / walk->cache->cells / walk->cache->streams;
    if (!survey->key_type)
        survey->key_type = stored.type + 1;
    else if (!survey->value_type)
        survey->value_type = stored.type + 1;
}

/* A recurrent state has a row for each sequence, and each graph zeroes those of new ones in place.
 */
static void take_state(struct walk *walk)
{
    struct tensor_copy stored;
    if (walk->node.view_source == walk->state ||
        !read_tensor(walk, &stored, walk->node.view_source) || !is_stored(&stored) ||
        original_name(&stored))
        return;
    walk->state = walk->node.view_source;
    walk->survey->state_bytes += stored.strides[1];
}

/* Tells the device in builds whose hand-over cannot be probed. */
static void look_for_copy(struct walk *walk)
{
    struct tensor_copy source;
    for (int i = 0; i < 2 && !walk->survey->device; i++)
        if (walk->node.sources[i] && read_tensor(walk, &source, walk->node.sources[i]) &&
            original_name(&source) && !starts_with(source.name, "CPU"))
            walk->survey->device = INITIALS(source.name);
}

static bool has_host_positions(const struct walk *walk)
{
    struct tensor_copy input;
    return walk->node.op == walk->request->settings->rope &&
           read_tensor(walk, &input, walk->node.sources[1]) && input.op == 0 &&
           !original_name(&input);
}

static void take_node(struct walk *walk)
{
    const struct settings *settings = walk->request->settings;
    uint32_t op = walk->node.op;
    if (op == settings->mul_mat || op == settings->mul_mat_id)
        take_product(walk, op == settings->mul_mat_id);
    else if (op == settings->set_rows)
        take_write(walk);
    else if (op == settings->scale)
        take_state(walk);
    /* A router's SOFT_MAX has no mask. */
    else if (op == settings->flash_attention ||
             (op == settings->soft_max && walk->node.sources[1] && !walk->survey->attention))
        walk->survey->attention = op;
    look_for_copy(walk);
    note_set(walk, walk->node.sources[0], NULL);
}

static void read_members(struct walk *walk)
{
    const uint32_t *offsets = walk->request->settings->members;
    uint64_t context = walk->request->context, model = 0;
    if (offsets[MEMBER_MODEL] != NO_MEMBER)
        read_memory(walk, &model, sizeof model, context + offsets[MEMBER_MODEL]);
    for (int i = 0; i < MEMBER_MODEL; i++) {
        uint64_t owner = i == MEMBER_WINDOW ? model : context;
        if (owner && offsets[i] != NO_MEMBER)
            read_memory(walk, &walk->survey->members[i], sizeof(uint32_t), owner + offsets[i]);
    }
    if (walk->survey->members[MEMBER_WINDOW]) /* the member before it */
        read_memory(walk, &walk->window_kind, sizeof(uint32_t),
                    model + offsets[MEMBER_WINDOW] - sizeof(uint32_t));
}

bool survey_graph(const struct survey_request *request, struct survey *survey)
{
    struct walk walk = { .request = request, .survey = survey };
    struct graph_copy head;
    __builtin_memset(survey, 0, sizeof *survey);
    survey->context = request->context;
    if (request->is_llamas)
        read_members(&walk);
    if (!request->settings->op_count)
        return true;
    if (!read_memory(&walk, &head, sizeof head, request->graph) ||
        shape_of(&head) != (request->shape & ~OF_FIRST_GRAPH) || head.node_count > MOST_NODES)
        return false;
    for (uint32_t i = 0; i < head.node_count; i++) {
        if (!read_entry(&walk, &walk.node, head.nodes, i))
            return false;
        take_node(&walk);
        if (!survey->rope_node && has_host_positions(&walk))
            survey->rope_node = i + 1;
    }
    mark_sliding(&walk);
    return true;
}

void survey_store(struct context_slot *context, uint32_t shape, const struct survey *survey)
{
    if (survey) {
        /* A reader takes it only if it has its context before and after. */
        struct survey unnamed = *survey;
        unnamed.context = 0;
        __atomic_store_n(&context->survey.context, 0, __ATOMIC_SEQ_CST);
        context->survey = unnamed;
        __atomic_store_n(&context->survey.context, survey->context, __ATOMIC_RELEASE);
    }
    context->shapes[context->surveys % SHAPES] = shape;
    context->surveys++;
}
