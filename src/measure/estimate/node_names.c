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

void node_role(const struct node *node, const char *op, char *role, size_t size)
{
    char text[NAME_BYTES];
    const char *weight = read_weight(node, text, &(uint64_t){ 0 });
    if (!weight[0]) {
        read_name(node, text);
        cut_layer(text);
        text_clean(role, size, text[0] ? text : op, SIZE_MAX);
        return;
    }
    /* Small models use their embeddings as the output matrix too. */
    bool tied = strcmp(weight, "token_embd") == 0 && strcmp(op, "MUL_MAT") == 0;
    text_clean(role, size, tied ? "output" : weight, SIZE_MAX);
}
