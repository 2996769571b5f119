#include "measure/estimate/node_names.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

enum { MAX_LAYER_DIGITS = 4, NAME_BYTES = 40 };

/* Without what ggml appends to a view's name, such as " (reshaped)". */
static void read_name(const struct node *node, char name[NAME_BYTES])
{
    text_clean(name, NAME_BYTES, node->name, sizeof node->name);
    char *note = strstr(name, " (");
    if (note)
        *note = '\0';
    if (text_starts_with(name, "node_") || text_starts_with(name, "leaf_"))
        name[0] = '\0';
}

/* Cuts "-7" or "_l7" off the end, and returns the number. */
static uint64_t cut_layer(char *name)
{
    size_t length = strlen(name), digits = length;
    while (digits > 0 && isdigit((unsigned char)name[digits - 1]))
        digits--;
    size_t mark = digits > 1 && name[digits - 1] == '-'                    ? 1
                  : digits > 2 && strncmp(name + digits - 2, "_l", 2) == 0 ? 2
                                                                           : 0;
    if (!mark || digits == length || length - digits > MAX_LAYER_DIGITS)
        return NO_LAYER;
    name[digits - mark] = '\0';
    return strtoul(name + digits, NULL, 10);
}

/* Returns what follows "blk.7.", or all of it. */
static char *read_weight(const struct node *node, char weight[NAME_BYTES], uint64_t *layer)
{
    text_clean(weight, NAME_BYTES, node->weight, sizeof node->weight);
    char *suffix = strstr(weight, ".weight"), *block = strstr(weight, "blk."), *end;
    *layer = NO_LAYER;
    if (!suffix && !block)
        weight[0] = '\0'; /* an input or a cache */
    if (suffix)
        *suffix = '\0';
    if (!block || !isdigit((unsigned char)block[4]))
        return weight;
    uint64_t number = strtoul(block + 4, &end, 10);
    if (*end != '.' || end - block > 4 + MAX_LAYER_DIGITS)
        return weight;
    *layer = number;
    return end + 1;
}

uint64_t node_layer(const struct node *node)
{
    char text[NAME_BYTES];
    uint64_t layer;
    if (node->slot >= FIRST_BACKEND && node->slot < FIRST_DEVICE)
        return NO_LAYER;
    if (*read_weight(node, text, &layer))
        return layer;
    read_name(node, text);
    bool cut_short = strlen(text) == sizeof node->name;
    return !text[0] || cut_short ? LAYER_OF_PREVIOUS : cut_layer(text);
}

/* llama.cpp names a node after a variable of its own. A role is named as the weights are: the part
 * of the layer, and then the job. The first that fits counts; a * keeps what follows. */
/* clang-format off */
static const struct {
    const char *node, *op, *role; /* a null op is any */
} jobs[] = {
    { "Qcur", "ROPE", "attn_q_rope" },        { "Kcur", "ROPE", "attn_k_rope" },
    { "Qcur*", NULL, "attn_q" },              { "Kcur*", NULL, "attn_k" },
    { "Vcur*", NULL, "attn_v" },              { "kq", NULL, "attn_scores" },
    { "kq_soft_max", NULL, "attn_softmax" },  { "kq_soft_max_ext", NULL, "attn_softmax" },
    { "kq_*", NULL, "attn_scores_" },         { "kqv", NULL, "attn_values" },
    { "kqv_out", NULL, "attn_merge" },        { "kqv_merged_cont", NULL, "attn_merge" },
    { "kqv_*", NULL, "attn_values_" },        { "*", "FLASH_ATTN_EXT", "attn_flash" },
    { "cache_k", NULL, "attn_k_store" },      { "k_cache_view", NULL, "attn_k_store" },
    { "cache_v", NULL, "attn_v_store" },      { "v_cache_view", NULL, "attn_v_store" },
    { "ffn_inp", NULL, "attn_residual" },     { "l_out", NULL, "ffn_residual" },
    { "inp_embd", NULL, "token_embd" },       { "inp_*", NULL, "input_" },
    { "result_norm", NULL, "output_norm" },   { "result_output", NULL, "output" },
};
/* clang-format on */

static void name_job(const char *name, const char *op, char *role, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        size_t length = strcspn(jobs[i].node, "*");
        if (strncmp(name, jobs[i].node, length) == 0 && (jobs[i].node[length] || !name[length]) &&
            (!jobs[i].op || strcmp(op, jobs[i].op) == 0)) {
            text_format(role, size, "%s%s", jobs[i].role, jobs[i].op ? "" : name + length);
            return;
        }
    }
    text_clean(role, size, name[0] ? name : op, SIZE_MAX);
    /* A back end's row keeps the name that it has among the ops. */
    for (char *at = role; !name[0] && op[0] != '[' && *at; at++)
        *at = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
}

void node_role(const struct node *node, const char *op, char *role, size_t size)
{
    char text[NAME_BYTES];
    const char *weight = read_weight(node, text, &(uint64_t){ 0 });
    if (!weight[0]) {
        read_name(node, text);
        cut_layer(text);
        name_job(text, op, role, size);
        return;
    }
    /* Small models use their embeddings as the output matrix too. */
    bool tied = strcmp(weight, "token_embd") == 0 && strcmp(op, "MUL_MAT") == 0;
    text_clean(role, size, tied ? "output" : weight, SIZE_MAX);
}
