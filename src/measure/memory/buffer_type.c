#include "measure/memory/buffer_type.h"

#include <fnmatch.h>
#include <string.h>

#include "target/code.h"
#include "util/text.h"

enum { MOST_FUNCTIONS = 24, TYPE_FUNCTIONS = 6, ACCESSOR_BYTES = 48, SEARCHED_BYTES = 160 };

#ifdef __aarch64__
#define decode_instruction arm64_decode
#else
#define decode_instruction x86_decode
#endif

bool members_after_functions(struct space *space, uint64_t address, size_t least, uint64_t *members,
                             size_t count)
{
    uint64_t word, i = 0;
    while (i < MOST_FUNCTIONS && space_read(space, &word, sizeof word, address + 8 * i) &&
           (!word || space_kind(space, word) == REGION_CODE))
        i++;
    return i >= least && i < MOST_FUNCTIONS &&
           space_read(space, members, 8 * count, address + 8 * i);
}

static bool read_name(struct space *space, uint64_t address, const char *pattern,
                      struct buffer_type *type)
{
    const char *bytes = space_view(space, address, sizeof type->name);
    text_clean(type->name, sizeof type->name, bytes ? bytes : "", sizeof type->name - 1);
    return !strpbrk(type->name, "? ") && fnmatch(pattern, type->name, 0) == 0;
}

/* A C++ string in its context. libstdc++ points to the text, and libc++ has a short one in place,
 * after twice its length. */
static bool find_name(struct space *space, uint64_t context, struct buffer_type *type)
{
    static const char numbered[] = "[A-Z][A-Za-z][A-Za-z]*[0-9(]*";
    for (uint64_t at = context, word; at < context + SEARCHED_BYTES; at += sizeof word)
        if (space_read(space, &word, sizeof word, at) &&
            (read_name(space, word, numbered, type) ||
             (read_name(space, at + 1, numbered, type) && (word & 0xff) == 2 * strlen(type->name))))
            return true;
    return false;
}

/* Of a function that only returns a constant. */
static bool read_returned_name(struct space *space, uint64_t function, struct buffer_type *type)
{
    uint8_t bytes[ACCESSOR_BYTES];
    instruction_list code = { 0 };
    struct instruction next = { .flow = FLOW_ON };
    bool is_read = space_read(space, bytes, sizeof bytes, function);
    for (size_t at = 0; is_read && next.flow == FLOW_ON && at < sizeof bytes; at += next.size)
        if ((is_read = decode_instruction(bytes + at, sizeof bytes - at, function + at, &next)))
            *LIST_ADD(code) = next;
    uint64_t name;
    is_read = is_read && next.flow == FLOW_RETURN && code_address(&code, &name) &&
              read_name(space, name, "[A-Z]*", type);
    LIST_FREE(code);
    return is_read;
}

bool buffer_type_read(struct space *space, uint64_t address, struct buffer_type *type)
{
    uint64_t first, members[2]; /* its device and its context */
    *type = (struct buffer_type){ .address = address };
    if (!space_read(space, &first, sizeof first, address) ||
        space_kind(space, first) != REGION_CODE)
        return false;
    if (!read_returned_name(space, first, type) &&
        !(members_after_functions(space, address, TYPE_FUNCTIONS, members, 2) &&
          find_name(space, members[1], type)))
        TEXT_SET(type->name, "device");
    return true;
}

bool buffer_type_is_host(const struct buffer_type *type)
{
    return text_starts_with(type->name, "CPU") || strcmp(type->name, "AMX") == 0 ||
           fnmatch("*[-_]host", type->name, FNM_CASEFOLD) == 0;
}
