#include "target/names.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MAX_ENTRY_WORDS = 16, MAX_TYPES = 64 };

static bool read_name(const struct image *image, uint64_t address, char name[NAME_SIZE])
{
    char raw[NAME_SIZE + 1] = "";
    size_t length = 0;
    if (address)
        image_read(image, address, raw, NAME_SIZE);
    while (isalnum((unsigned char)raw[length]) || raw[length] == '_')
        length++;
    bool is_name = length > 0 && length < NAME_SIZE && !raw[length];
    memset(name, 0, NAME_SIZE);
    memcpy(name, raw, is_name ? length : 0);
    return is_name;
}

bool names_is(const struct image *image, uint64_t address, const char *expected)
{
    char name[NAME_SIZE];
    return read_name(image, address, name) && strcmp(name, expected) == 0;
}

bool names_read(struct image *image, const instruction_list *accessor, const char *first,
                const char *second, struct name_table *table)
{
    uint64_t address, words[MAX_TYPES * MAX_ENTRY_WORDS];
    table->count = 0;
    if (!code_address(accessor, &address))
        return false;
    image_read_pointers(image, address, words, COUNT_OF(words));
    size_t stride = 1;
    while (second && stride <= MAX_ENTRY_WORDS && !names_is(image, words[stride], second))
        stride++;
    if (stride > MAX_ENTRY_WORDS || !names_is(image, words[0], first))
        return false;
    /* An array of strings ends where the names do. The types have gaps where one was retired. */
    for (size_t i = 0; i < (second ? MAX_TYPES : MAX_NAMES); i++) {
        if (read_name(image, words[i * stride], table->at[i]))
            table->count = (uint32_t)i + 1;
        else if (!second)
            break;
    }
    return table->count > 0;
}

uint32_t names_find(const struct name_table *table, const char *name)
{
    for (uint32_t i = 0; i < table->count; i++)
        if (strcmp(table->at[i], name) == 0)
            return i;
    return NO_OP;
}

static uint32_t longest_op_at(const struct name_table *ops, const char *text)
{
    uint32_t best = NO_OP;
    for (uint32_t i = 0; i < ops->count; i++) {
        size_t length = strlen(ops->at[i]);
        if (length && strncasecmp(text, ops->at[i], length) == 0 &&
            (!text[length] || text[length] == '_') &&
            (best == NO_OP || length > strlen(ops->at[best])))
            best = i;
    }
    return best;
}

uint32_t names_fuse(const struct name_table *ops, const char *parts, char *name, size_t size)
{
    snprintf(name, size, "%s", parts);
    for (char *at = name; *at;) {
        uint32_t op = longest_op_at(ops, at);
        for (size_t left = op == NO_OP ? strcspn(at, "_") : strlen(ops->at[op]); left--; at++)
            *at = (char)toupper((unsigned char)*at);
        if (*at)
            *at++ = '+';
    }
    return longest_op_at(ops, parts);
}
