#include "target/stripped.h"

#include <stdlib.h>

#include "target/names.h"
#include "target/unwind.h"

enum { MAX_CODE_BYTES = 64 << 20, MAX_ACCESSOR_BYTES = 128, MAX_ACCESSORS = 1000 };
enum { MAX_DISPATCHER_BYTES = 512, NEAR = 24, MAX_VISITS = 1000 };

/* The function that alone uses a message or the text of an assertion. The first one shows ggml. */
static const struct clue {
    const char *text, *function;
} clues[] = {
    { "cplan->n_threads > 0", "ggml_graph_compute" },
    { "%s: failed to decode, ret = %d\n", "llama_decode" },
    { "%s: cannot decode batches with this context (calling encode() instead)\n",
      LLAMA_CONTEXT_DECODE },
    { "cparams.n_ubatch >= n_tokens && \"encoder requires n_ubatch >= n_tokens\"",
      "_ZN13llama_context6encodeERK15llama_batch_ext" },
    { "%s: failed to apply memory context\n",
      "_ZN13llama_context14process_ubatchERK12llama_ubatch14llm_graph_typeP22llama_memory_context_"
      "iR11ggml_status" },
    { "dst_mul != nullptr", "ggml_compute_forward_rms_norm_mul_fused" },
};

/* An accessor, by the first two names in the table that it indexes. */
static const struct {
    const char *first, *second, *function;
} tables[] = {
    { "NONE", "DUP", "ggml_op_name" },
    { "ABS", "SGN", "ggml_unary_op_name" },
    { "REGLU", "GEGLU", "ggml_glu_op_name" },
    { "f32", NULL, "ggml_type_name" },
};

static const char *const device_clues[] = { "GGML_VK_VISIBLE_DEVICES", "ggml_cuda_init" };

struct search {
    struct image *image;
    void (*visit)(const struct symbol *, void *context);
    void *context;
    LIST_OF(struct symbol) functions;
    uint64_t code_bytes;
    instruction_list code;
    uint64_t texts[COUNT_OF(clues)];
    struct symbol users[COUNT_OF(clues)];
    unsigned user_counts[COUNT_OF(clues)], accessors, visits;
};

static void name(const struct search *search, struct symbol function, const char *its_name)
{
    function.name = its_name;
    search->visit(&function, search->context);
}

static bool refers_to(const instruction_list *code, uint64_t address)
{
    /* arm64 names a page, and adds the rest soon after. */
    size_t page_named = SIZE_MAX / 2;
    for (size_t i = 0; i < code->count; i++) {
        const struct instruction *at = &code->at[i];
        bool is_whole = at->operand == OPERAND_ADDRESS || at->operand == OPERAND_CONSTANT;
        if (at->operand == OPERAND_ADDRESS && at->value == (address & ~UINT64_C(0xfff)))
            page_named = i;
        if ((is_whole && at->value == address) ||
            (at->operand == OPERAND_OFFSET && at->value == (address & 0xfff) && i - page_named < 8))
            return true;
    }
    return false;
}

static void try_accessor(struct search *search, const struct symbol *function)
{
    uint64_t address, first[2];
    FOR_EACH (instruction, search->code) {
        if (instruction->flow == FLOW_RETURN)
            break;
        if (instruction->flow != FLOW_ON && instruction->flow != FLOW_BRANCH)
            return;
    }

    if (search->code.count < 3 || !code_address(&search->code, &address) ||
        address % sizeof *first || !image_offset_of(search->image, address, &(uint64_t){ 0 }) ||
        search->accessors++ > MAX_ACCESSORS)
        return;
    image_read_pointers(search->image, address, first, COUNT_OF(first));
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        if (names_is(search->image, first[0], tables[i].first) &&
            (!tables[i].second || names_is(search->image, first[1], tables[i].second)))
            name(search, *function, tables[i].function);
}

static void look_into(const struct symbol *function, void *context)
{
    struct search *search = context;
    *LIST_ADD(search->functions) = *function;
    search->code_bytes += MIN(function->size, MAX_FUNCTION_BYTES);
    if (search->code_bytes > MAX_CODE_BYTES || !code_read(search->image, function, &search->code))
        return;
    for (size_t i = 0; i < COUNT_OF(clues); i++) {
        if (search->texts[i] && refers_to(&search->code, search->texts[i])) {
            search->users[i] = *function;
            search->user_counts[i]++;
        }
    }
    if (function->size <= MAX_ACCESSOR_BYTES)
        try_accessor(search, function);
}

static int compare_address(const void *address, const void *function)
{
    uint64_t a = *(const uint64_t *)address, b = ((const struct symbol *)function)->address;
    return (a > b) - (a < b);
}

static const struct symbol *function_at(const struct search *search, uint64_t address)
{
    return bsearch(&address, search->functions.at, search->functions.count, sizeof(struct symbol),
                   compare_address);
}

static size_t count_calls(const instruction_list *code, bool direct)
{
    size_t count = 0;
    FOR_EACH (instruction, *code)
        count += instruction->flow == FLOW_CALL && (instruction->target != 0) == direct;
    return count;
}

/* ggml_cpu_extra_compute_forward has no text. It is a short loop over virtual calls, and the last
 * call before the switch on the op's number. */
static bool is_op_hook(struct search *search, const instruction_list *caller, size_t call)
{
    size_t next = call + 1;
    while (next < caller->count && next - call < NEAR &&
           (caller->at[next].flow == FLOW_ON || caller->at[next].flow == FLOW_BRANCH))
        next++;
    if (next == caller->count || caller->at[next].flow != FLOW_AWAY)
        return false;
    const struct symbol *callee = function_at(search, caller->at[call].target);
    return callee && search->visits++ < MAX_VISITS && callee->size <= MAX_DISPATCHER_BYTES &&
           code_read(search->image, callee, &search->code) &&
           count_calls(&search->code, true) == 1 && count_calls(&search->code, false) >= 2;
}

/* It is called from ggml_graph_compute's own share of the work, at most `depth` calls down. */
static const struct symbol *find_op_hook(struct search *search, const struct symbol *function,
                                         int depth)
{
    const struct symbol *found = NULL;
    instruction_list code = { 0 };
    bool readable =
        function && search->visits++ < MAX_VISITS && code_read(search->image, function, &code);
    for (size_t i = 0; readable && i < code.count && !found; i++)
        if (code.at[i].flow == FLOW_CALL && code.at[i].target && is_op_hook(search, &code, i))
            found = function_at(search, code.at[i].target);
    for (size_t i = 0; readable && depth && i < code.count && !found; i++)
        if (code.at[i].flow == FLOW_CALL && code.at[i].target)
            found = find_op_hook(search, function_at(search, code.at[i].target), depth - 1);
    LIST_FREE(code);
    return found;
}

bool stripped_functions(struct image *image, void (*visit)(const struct symbol *, void *context),
                        void *context)
{
    struct search search = { .image = image, .visit = visit, .context = context };
    for (size_t i = 0; i < COUNT_OF(clues); i++)
        if (!image_find_string(image, clues[i].text, &search.texts[i]) && i == 0)
            return false;
    /* Any ggmltop holds the same texts. */
    if (image_find_string(image, "ggmltop-gate", &(uint64_t){ 0 }))
        return false;
    unwind_functions(image, look_into, &search);
    for (size_t i = 0; i < COUNT_OF(clues); i++)
        if (search.user_counts[i] == 1)
            name(&search, search.users[i], clues[i].function);

    /* With a fused op that we could not find, its time would go to the op before. */
    const struct symbol *hook = NULL;
    const size_t fused = COUNT_OF(clues) - 1;
    if (search.user_counts[0] == 1 && (!search.texts[fused] || search.user_counts[fused] == 1))
        hook = find_op_hook(&search, &search.users[0], 2);
    if (hook)
        name(&search, *hook, OP_FUNCTION);
    for (size_t i = 0; i < COUNT_OF(device_clues); i++)
        if (image_find_string(image, device_clues[i], &(uint64_t){ 0 }))
            name(&search, (struct symbol){ 0 }, "ggml_backend_device_reg");
    LIST_FREE(search.functions);
    LIST_FREE(search.code);
    return true;
}
