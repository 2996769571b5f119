/* A function's instructions, and what can be told from them without running any. */
#pragma once

#include "target/image.h"
#include "target/instruction.h"

enum { MAX_FUNCTION_BYTES = 128 << 10 };

typedef LIST_OF(struct instruction) instruction_list;

/* Replaces `code`. True only if every boundary is certain: the instructions fill the function
 * exactly, and each branch within it lands on one of them. */
bool code_decode(decoder *decode, const uint8_t *bytes, size_t size, uint64_t address,
                 instruction_list *code);
bool code_read(const struct image *image, const struct symbol *function, instruction_list *code);

/* The index of the instruction at `address`, or the count if there is none. */
size_t code_index(const instruction_list *code, uint64_t address);

/* The cheapest place that each call passes once, with its arguments as they came. */
const struct instruction *code_entry(const instruction_list *code);

/* Appends places of which each return passes at least one, after the function's work. Only the
 * returns themselves have its result. */
void code_exits(const instruction_list *code, bool needs_result, instruction_list *exits);

/* Of an accessor: the constant that it returns or adds, and the address that it reads or returns.
 */
bool code_constant(const instruction_list *code, uint64_t *constant);
bool code_address(const instruction_list *code, uint64_t *address);

/* Of one that only loads a member of the struct that it is given. */
bool code_member(const instruction_list *code, uint64_t *offset);
