#include "measure/memory/inventory.h"

#include <fnmatch.h>
#include <string.h>

#include "bpf/engine_structs.h"
#include "measure/memory/heap.h"
#include "model/snapshot.h"
#include "util/file.h"
#include "util/text.h"

enum { BUFFER_FUNCTIONS = 8, LARGEST_BUFFER_STRUCT = 256, LAST_USAGE = 2 };
enum { MOST_BUFFERS = 4096, MOST_TYPES = 64, MOST_FOUND = 1 << 16, MOST_HOLDINGS = 128 };
enum { MOST_STREAMS = 256, MOST_CELLS = 1 << 28, MOST_HEADS = 4096, EXACT_PAGES = 1 << 18 };

enum { TYPE_F16 = 1 };

#define MOST_BYTES (UINT64_C(1) << 44)
#define SAVED_STATE_MAGIC 0xaf143cd8

/* What a buffer is for, if ggml has not been told: by its tensors' names. The first fit counts. */
static const struct {
    const char *pattern;
    enum memory_part part;
} tensor_names[] = {
    { "cache_[kv]*", MEMORY_KV_CACHE }, { "cache_?_l*", MEMORY_STATE }, { "*state*", MEMORY_STATE },
    { "cache_*", MEMORY_KV_CACHE },     { "*weight*", MEMORY_WEIGHTS },
};

struct buffer {
    uint64_t address, data, size; /* `data` means something in host memory only */
    size_t type;
    enum memory_part part;
    uint64_t tensors, cells, streams, quantised_width;
    uint64_t tensor_bytes;
    bool is_written; /* by a graph, though it outlasts it: so it is a cache */
};

struct search {
    struct space *space;
    struct inventory *inventory;
    LIST_OF(struct buffer_type) types;
    LIST_OF(struct buffer) buffers;
    LIST_OF(struct buffer) saved;
    address_list contexts;
    uint32_t soft_max, copy;
    bool has_unnamed_caches, may_save;
};

static bool find_type(struct search *search, uint64_t address, size_t *index)
{
    for (*index = 0; *index < search->types.count; ++*index)
        if (search->types.at[*index].address == address)
            return true;
    struct buffer_type type;
    if (*index == MOST_TYPES || !buffer_type_read(search->space, address, &type))
        return false;
    *LIST_ADD(search->types) = type;
    return true;
}

/* Its second function gives its base. A buffer that only groups others has none, and malloc
 * overwrites that of one that has been freed. */
static struct buffer *add_buffer(struct search *search, uint64_t address, uint64_t get_base)
{
    uint64_t members[4]; /* its type, context, size and usage */
    size_t type;
    if (space_kind(search->space, get_base) != REGION_CODE ||
        search->buffers.count == MOST_BUFFERS ||
        !members_after_functions(search->space, address, BUFFER_FUNCTIONS, members, 4) ||
        members[2] - 1 > MOST_BYTES || (uint32_t)members[3] > LAST_USAGE ||
        !find_type(search, members[0], &type) ||
        text_starts_with(search->types.at[type].name, META_DEVICE))
        return NULL;
    static const enum memory_part parts[] = { MEMORY_OTHER, MEMORY_WEIGHTS, MEMORY_COMPUTE };
    struct buffer *buffer = LIST_ADD(search->buffers);
    *buffer = (struct buffer){ .address = address,
                               .data = members[1],
                               .size = members[2],
                               .type = type,
                               .part = parts[(uint32_t)members[3]] };
    return buffer;
}

/* A ggml context is a chain of objects: each has its offset, size, successor and type. */
static bool is_object(const uint64_t words[4], uint64_t context, uint64_t at)
{
    return words[0] == at - context + OBJECT_HEADER_SIZE &&
           (words[2] ? words[2] == context + words[0] + words[1] : words[1] == TENSOR_SIZE);
}

/* Before May 2026 it had no magic. It began with the number of streams, and the cells of each, of
 * which only one has any. A cell has a position, a count of 1, perhaps two more positions, and
 * its sequence. A recurrent state has one cell with a count of 0, and then its layers. */
static bool is_saved_state(const struct block *block)
{
    uint32_t words[BLOCK_HEAD / 4];
    memcpy(words, block->words, sizeof words);
    if (words[0] == SAVED_STATE_MAGIC)
        return true;
    if (words[0] - 1 >= MOST_STREAMS || block->size < 4096)
        return false;
    if (words[0] == 1 && !words[2] && !words[3] && words[4] - 1 < MOST_HEADS && !words[5] &&
        words[6] && !words[7])
        return true;
    size_t i = 1;
    while (i < MIN(words[0], COUNT_OF(words) - 8) && !words[i])
        i++;
    return words[i] > 1 && words[i] < block->size / 64 && words[i + 2] == 1 &&
           (words[i + 5] == 1 || words[i + 7] == 1);
}

static void see_block(void *context, const struct block *block)
{
    struct search *search = context;
    if (search->contexts.count + search->saved.count >= MOST_FOUND)
        search->space->allowance = 0;
    else if (block->size <= LARGEST_BUFFER_STRUCT)
        add_buffer(search, block->address, block->words[1]);
    else if (is_object(block->words, block->address, block->address))
        *LIST_ADD(search->contexts) = block->address;
    else if (is_saved_state(block))
        *LIST_ADD(search->saved) = (struct buffer){ .data = block->address, .size = block->size };
}

static struct buffer *find_buffer(struct search *search, uint64_t address)
{
    FOR_EACH (buffer, search->buffers)
        if (buffer->address == address)
            return buffer;
    uint64_t get_base;
    return search->inventory->coverage != COVERS_HEAP &&
                   space_read(search->space, &get_base, sizeof get_base, address + 8)
               ? add_buffer(search, address, get_base)
               : NULL;
}

static enum memory_part part_by_name(const struct search *search, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(tensor_names); i++)
        if (fnmatch(tensor_names[i].pattern, name, 0) == 0)
            return tensor_names[i].part;
    return search->has_unnamed_caches ? MEMORY_KV_CACHE : MEMORY_OTHER;
}

static void see_tensor(struct search *search, const struct tensor_copy *tensor, uint64_t context)
{
    struct inventory *inventory = search->inventory;
    if (tensor->op == search->soft_max && tensor->sources[1] &&
        (uint64_t)tensor->shape[2] < MOST_HEADS)
        inventory->score_heads = MAX(inventory->score_heads, (uint64_t)tensor->shape[2]);
    inventory->has_half_masks |=
        !tensor->op && tensor->type == TYPE_F16 && strstr(tensor->name, "kq_mask");
    struct buffer *buffer = tensor->buffer ? find_buffer(search, tensor->buffer) : NULL;
    if (buffer && !tensor->op && !tensor->view_source)
        buffer->tensor_bytes += MIN(tensor->strides[3] * (uint64_t)tensor->shape[3], buffer->size);
    if (buffer && tensor->op == search->copy)
        buffer->is_written = true;
    if (!buffer || buffer->part != MEMORY_OTHER || tensor->op || tensor->view_source)
        return;
    buffer->part = part_by_name(search, tensor->name);
    /* llama.cpp's have a row for each cell, and a plane for each stream. */
    if (buffer->part == MEMORY_KV_CACHE && text_starts_with(tensor->name, "cache_") &&
        (uint64_t)tensor->shape[1] - 1 < MOST_CELLS &&
        (uint64_t)tensor->shape[2] - 1 < MOST_STREAMS) {
        buffer->tensors = context;
        buffer->cells = (uint64_t)tensor->shape[1];
        buffer->streams = (uint64_t)tensor->shape[2];
        buffer->quantised_width = tensor->type == TYPE_F16 ? 0 : (uint16_t)tensor->shape[0];
    }
}

static void read_tensors(struct search *search, uint64_t context)
{
    struct {
        uint64_t words[4];
        struct tensor_copy tensor;
    } object;
    for (uint64_t at = context, last = 0;
         at > last && space_read(search->space, &object, sizeof object, at) &&
         is_object(object.words, context, at);
         last = at, at = object.words[2]) {
        object.tensor.name[sizeof object.tensor.name - 1] = '\0';
        if (!(uint32_t)object.words[3])
            see_tensor(search, &object.tensor, context);
    }
}

static void hold(struct inventory *inventory, struct holding added)
{
    FOR_EACH (holding, inventory->holdings) {
        if (holding->part != added.part || holding->tensors != added.tensors ||
            strcmp(holding->kind, added.kind) != 0 || strcmp(holding->device, added.device) != 0)
            continue;
        holding->bytes += added.bytes;
        holding->needed_bytes += added.needed_bytes;
        holding->resident_bytes += added.resident_bytes;
        return;
    }
    if (inventory->holdings.count < MOST_HOLDINGS)
        *LIST_ADD(inventory->holdings) = added;
}

static const char *kind_of_weights(const char *type)
{
    if (strcmp(type, "CPU_Mapped") == 0)
        return "mapped";
    return text_starts_with(type, "CPU_") || strcmp(type, "AMX") == 0 ? "repacked" : "copied";
}

static void hold_buffer(struct search *search, const struct buffer *buffer,
                        const struct buffer_type *type, uint64_t stride)
{
    bool is_host = buffer_type_is_host(type);
    struct holding holding = {
        .part = buffer->part == MEMORY_OTHER && buffer->is_written ? MEMORY_KV_CACHE : buffer->part,
        .kind = buffer->part == MEMORY_WEIGHTS ? kind_of_weights(type->name) : "",
        .bytes = buffer->size,
        .resident_bytes =
            is_host ? space_resident(search->space, buffer->data, buffer->size, stride) : 0,
        .needed_bytes =
            buffer->tensor_bytes ? MIN(buffer->tensor_bytes, buffer->size) : buffer->size,
        .quantised_width = buffer->quantised_width,
        .tensors = buffer->tensors,
        .cells = buffer->cells,
        .streams = buffer->streams,
    };
    TEXT_SET(holding.device, is_host ? CPU_DEVICE : type->name);
    hold(search->inventory, holding);
}

/* Where no buffer shows, the kernel still knows the model's mappings. */
static void add_mapped_model(struct search *search)
{
    *LIST_ADD(search->types) = (struct buffer_type){ .name = "CPU_Mapped" };
    FOR_EACH (region, search->space->regions)
        if (region->kind == REGION_MODEL)
            *LIST_ADD(search->buffers) = (struct buffer){ .data = region->start,
                                                          .size = region->end - region->start,
                                                          .type = search->types.count - 1,
                                                          .part = MEMORY_WEIGHTS };
}

static void hold_all(struct search *search)
{
    static const struct buffer_type plain = { .name = CPU_DEVICE };
    struct inventory *inventory = search->inventory;
    uint64_t bytes = 0;
    FOR_EACH (buffer, search->buffers)
        bytes += buffer_type_is_host(&search->types.at[buffer->type]) ? buffer->size : 0;
    FOR_EACH (saved, search->saved)
        bytes += saved->size;
    uint64_t stride = 1 + bytes / search->space->page / EXACT_PAGES;
    inventory->is_sampled = stride > 1;
    search->space->allowance = INT32_MAX;
    FOR_EACH (buffer, search->buffers)
        hold_buffer(search, buffer, &search->types.at[buffer->type], stride);
    if (inventory->coverage != COVERS_HEAP)
        return;
    /* Known to be empty is not the same as unknown. */
    if (search->may_save)
        hold_buffer(search, &(struct buffer){ .part = MEMORY_PROMPT_CACHE }, &plain, stride);
    FOR_EACH (saved, search->saved) {
        saved->part = MEMORY_PROMPT_CACHE;
        hold_buffer(search, saved, &plain, stride);
    }
}

static void find_buffers(struct search *search, const address_list *surveyed)
{
    struct inventory *inventory = search->inventory;
    int64_t allowance = search->space->allowance;
    inventory->is_interrupted = !heap_walk(search->space, see_block, search);
    if (!inventory->is_interrupted && search->buffers.count) {
        inventory->coverage = COVERS_HEAP;
        surveyed = &search->contexts;
    } else {
        search->buffers.count = 0;
    }
    search->space->allowance = allowance;
    FOR_EACH (context, *surveyed)
        read_tensors(search, *context);
    if (inventory->coverage != COVERS_HEAP && search->buffers.count)
        inventory->coverage = COVERS_SURVEYS;
}

static uint64_t bytes_of(const char *status, const char *label)
{
    return (uint64_t)or_zero(proc_labelled(status, label)) << 10;
}

/* A process that is on its way out has none. */
static bool read_counts(struct inventory *inventory, const struct process *process)
{
    char status[16384] = "";
    file_read(process->dir, "status", status, sizeof status);
    uint64_t kib = proc_labelled(status, "VmRSS:");
    inventory->counts =
        (struct kernel_counts){ kib << 10, bytes_of(status, "RssFile:"),
                                bytes_of(status, "RssShmem:"), bytes_of(status, "VmLck:") };
    return kib && kib != UNKNOWN;
}

bool inventory_take(struct inventory *inventory, const struct process *process,
                    const struct engine *engine, const address_list *surveyed)
{
    *inventory = (struct inventory){ 0 };
    if (!read_counts(inventory, process))
        return false;
    struct search search = {
        .space = engine->name ? space_open(process, engine->model_file) : NULL,
        .inventory = inventory,
        .soft_max = engine->vocabulary ? names_find(&engine->vocabulary->ops, "SOFT_MAX") : NO_OP,
        .copy = engine->vocabulary ? names_find(&engine->vocabulary->ops, "CPY") : NO_OP,
    };
    if (search.space && search.space->pagemap >= 0) {
        /* Its own engine names no cache, and keeps no graph. */
        search.has_unnamed_caches = strcmp(engine->name, "ollama") == 0;
        search.may_save = engine->sites & SITE_BIT(SITE_COPY);
        inventory->is_readable = search.space->memory >= 0;
        if (inventory->is_readable)
            find_buffers(&search, surveyed);
        if (inventory->coverage == COVERS_FILES)
            add_mapped_model(&search);
        hold_all(&search);
    }
    space_close(search.space);
    LIST_FREE(search.types);
    LIST_FREE(search.buffers);
    LIST_FREE(search.saved);
    LIST_FREE(search.contexts);
    if (read_counts(inventory, process))
        return true;
    LIST_FREE(inventory->holdings);
    return false;
}
