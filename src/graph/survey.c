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
    uint64_t masks[CACHES];
    bool has_new_keys, has_only_outputs, has_logits;
    struct products scores; /* of the latest product with no weights, for each of its columns */
    struct cache *attended; /* whose values the next such product reads */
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
static bool are_weights(const struct walk *walk, const struct tensor_copy *weights)
{
    struct tensor_copy viewed;
    if (weights->view_source)
        return read_tensor(walk, &viewed, weights->view_source) && is_stored(&viewed) &&
               starts_with(viewed.name, "blk.");
    const char *original = original_name(weights);
    return original ? starts_with(original, "blk.") || starts_with(original, "output.")
                    : is_stored(weights);
}

/* A block of quantised numbers is larger than any one number. */
static void add_products(struct products *to, const struct tensor_copy *matrix, uint64_t count)
{
    *(matrix->strides[0] > sizeof(double) ? &to->int8 : &to->floats) += count;
}

/* A layer that writes no keys reads those of an earlier one, under the same mask. */
static struct cache *cache_of_mask(struct walk *walk, uint64_t mask)
{
    struct cache *caches = walk->survey->caches, *cache = walk->has_new_keys ? walk->cache : NULL;
    walk->has_new_keys = false;
    for (size_t i = 0; i < CACHES && mask && !cache; i++)
        cache = walk->masks[i] == mask ? &caches[i] : NULL;
    if (cache)
        walk->masks[cache - caches] = mask;
    return cache;
}

static void take_flash_attention(struct walk *walk)
{
    struct cache *cache = cache_of_mask(walk, walk->node.sources[3]);
    struct tensor_copy rows; /* the keys, and then the values */
    for (int i = 1; i <= 2 && cache && read_tensor(walk, &rows, walk->node.sources[i]); i++)
        add_products(&cache->products, &rows,
                     (uint64_t)rows.shape[0] * (uint64_t)walk->node.shape[1]);
}

/* Plain attention is a product by the keys, a SOFT_MAX, and a product by the values. */
static void take_soft_max(struct walk *walk)
{
    if (!(walk->attended = cache_of_mask(walk, walk->node.sources[1])))
        return;
    walk->attended->products.int8 += walk->scores.int8;
    walk->attended->products.floats += walk->scores.floats;
}

static void take_plain_product(struct walk *walk, const struct tensor_copy *matrix)
{
    uint64_t heads = (uint64_t)walk->node.shape[2];
    walk->scores = (struct products){ 0 };
    add_products(&walk->scores, matrix, (uint64_t)matrix->shape[0] * heads);
    if (walk->attended)
        add_products(&walk->attended->products, matrix, (uint64_t)matrix->shape[1] * heads);
    walk->attended = NULL;
}

/* Rows of a result that are picked by a list from outside. A router's are single numbers. */
static bool picks_outputs(const struct walk *walk)
{
    struct tensor_copy from, list;
    return read_tensor(walk, &list, walk->node.sources[1]) && list.op == 0 &&
           read_tensor(walk, &from, walk->node.sources[0]) && from.shape[0] > 1 &&
           (!from.view_source || read_tensor(walk, &from, from.view_source)) && from.op != 0;
}

/* Some models pick rows in each layer, so only the last time before the logits counts. */
static void take_rows(struct walk *walk)
{
    struct survey *survey = walk->survey;
    if (walk->has_logits || !picks_outputs(walk))
        return;
    walk->has_only_outputs = true;
    survey->token_products.int8 += survey->output_products.int8;
    survey->token_products.floats += survey->output_products.floats;
    survey->output_products = (struct products){ 0 };
    survey->output_bytes = survey->output_expert_bytes = 0;
}

static void take_product(struct walk *walk, bool of_experts)
{
    struct survey *survey = walk->survey;
    struct tensor_copy weights;
    if (!read_tensor(walk, &weights, walk->node.sources[0]))
        return;
    if (!are_weights(walk, &weights)) {
        take_plain_product(walk, &weights);
        return;
    }
    uint64_t experts = (uint64_t)weights.shape[2], used = (uint64_t)walk->node.shape[1];
    uint64_t elements = (uint64_t)weights.shape[0] * (uint64_t)weights.shape[1] * experts;
    uint64_t bytes = weights.strides[1] * (uint64_t)weights.shape[1] * experts;
    bool is_head = starts_with(weights.name, "output.") || starts_with(weights.name, "token_embd.");
    bool is_for_outputs = walk->has_only_outputs || is_head;
    walk->has_logits |= is_head;
    if (is_for_outputs)
        *(of_experts ? &survey->output_expert_bytes : &survey->output_bytes) += bytes;
    add_products(is_for_outputs ? &survey->output_products : &survey->token_products, &weights,
                 (uint64_t)weights.shape[0] * (uint64_t)weights.shape[1] *
                     (of_experts && used < experts ? used : experts));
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
    walk->has_new_keys = true;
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
    bool is_masked = op == settings->soft_max && walk->node.sources[1]; /* a router's is not */
    if (op == settings->mul_mat || op == settings->mul_mat_id)
        take_product(walk, op == settings->mul_mat_id);
    else if (op == settings->set_rows)
        take_write(walk);
    else if (op == settings->scale)
        take_state(walk);
    else if (op == settings->get_rows)
        take_rows(walk);
    else if (op == settings->flash_attention)
        take_flash_attention(walk);
    else if (is_masked)
        take_soft_max(walk);
    if (op == settings->flash_attention || (is_masked && !walk->survey->attention))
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
