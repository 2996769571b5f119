#include "target/code.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ACCESSOR = 24, MAX_EXITS = 16, NEAR_CALL = 16 };

size_t code_index(const instruction_list *code, uint64_t address)
{
    size_t low = 0, high = code->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (code->at[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low < code->count && code->at[low].address == address ? low : code->count;
}

static bool branches(const struct instruction *instruction)
{
    return instruction->flow == FLOW_BRANCH || instruction->flow == FLOW_JUMP;
}

bool code_decode(decoder *decode, const uint8_t *bytes, size_t size, uint64_t address,
                 instruction_list *code)
{
    code->count = 0;
    if (address + size < address)
        return false;
    for (size_t at = 0; at < size; at += code->at[code->count - 1].size)
        if (!decode(bytes + at, size - at, address + at, LIST_ADD(*code)))
            return false;
    FOR_EACH (instruction, *code)
        if (branches(instruction) && instruction->target - address < size &&
            code_index(code, instruction->target) == code->count)
            return false;
    return code->count > 0;
}

bool code_read(const struct image *image, const struct symbol *function, instruction_list *code)
{
    if (function->size > MAX_FUNCTION_BYTES)
        return false;
    uint8_t *bytes = xcalloc(function->size, 1);
    bool certain = image_read(image, function->address, bytes, function->size) == function->size &&
                   code_decode(image_machine(image) == EM_X86_64 ? x86_decode : arm64_decode, bytes,
                               function->size, function->address, code);
    free(bytes);
    return certain;
}

static bool is_branch_target(const instruction_list *code, uint64_t address)
{
    FOR_EACH (instruction, *code)
        if (branches(instruction) && instruction->target == address)
            return true;
    return false;
}

const struct instruction *code_entry(const instruction_list *code)
{
    for (size_t i = 0; i < MIN(code->count, 32); i++) {
        const struct instruction *instruction = &code->at[i];
        if (i > 0 && is_branch_target(code, instruction->address))
            break;
        if (instruction->emulated)
            return instruction;
        if (!instruction->keeps_arguments)
            break;
    }
    bool skip = code->count > 1 && code->at[0].is_landing_pad &&
                !is_branch_target(code, code->at[1].address);
    return &code->at[skip];
}

/* Where control can go from an instruction. The count stands for nowhere. */
static void successors(const instruction_list *code, size_t index, size_t next[2])
{
    const struct instruction *instruction = &code->at[index];
    bool goes_on = instruction->flow <= FLOW_BRANCH;
    next[0] = goes_on ? index + 1 : code->count;
    next[1] = branches(instruction) ? code_index(code, instruction->target) : code->count;
}

/* Whether `to` comes after `from`, on a path that enters no `blocked` instruction. */
static bool reaches(const instruction_list *code, size_t from, size_t to, const bool *blocked)
{
    bool *seen = xcalloc(code->count, sizeof *seen);
    size_t *stack = xcalloc(code->count + 1, sizeof *stack), depth = 0, next[2];
    for (stack[depth++] = from; depth && !seen[to];) {
        successors(code, stack[--depth], next);
        for (int i = 0; i < 2; i++) {
            if (next[i] < code->count && !seen[next[i]] && !(blocked && blocked[next[i]])) {
                seen[next[i]] = true;
                stack[depth++] = next[i];
            }
        }
    }
    bool found = seen[to];
    free(seen);
    free(stack);
    return found;
}

/* Whether any loop comes after the instruction, or holds it. */
static bool leads_to_loop(const instruction_list *code, size_t from)
{
    enum { UNSEEN, ON_PATH, DONE };
    uint8_t *state = xcalloc(code->count + 1, sizeof *state);
    size_t *path = xcalloc(code->count, sizeof *path), depth = 0, next[2];
    bool found = false;
    state[code->count] = DONE;
    for (path[depth++] = from; depth && !found;) {
        size_t at = path[depth - 1];
        state[at] = ON_PATH;
        successors(code, at, next);
        size_t step = state[next[0]] == DONE ? next[1] : next[0];
        found = state[step] == ON_PATH;
        if (state[step] == UNSEEN)
            path[depth++] = step;
        else
            state[path[--depth]] = DONE;
    }
    free(state);
    free(path);
    return found;
}

/* Its other side calls a function that never returns, which only looks like the way into a loop. */
static bool checks_canary(const instruction_list *code, size_t branch)
{
    for (size_t i = branch; i-- > 0 && branch - i <= 3 && code->at[i].flow == FLOW_ON;)
        if (code->at[i].reads_canary)
            return true;
    return false;
}

/* A branch with no call before it decides whether the work is done at all. */
static bool follows_a_call(const instruction_list *code, size_t branch)
{
    bool *calls = xcalloc(code->count, sizeof *calls);
    for (size_t i = 0; i < code->count; i++)
        calls[i] = code->at[i].flow == FLOW_CALL;
    bool follows = branch > 0 && (calls[0] || !reaches(code, 0, branch, calls));
    /* The one that ends a loop of calls is reached without any when the loop is empty. */
    for (size_t i = branch; !follows && i-- > 0 && branch - i < NEAR_CALL;)
        follows = calls[i] && reaches(code, i, branch, NULL);
    free(calls);
    return follows;
}

/* Marks the branches that lead straight into the epilogue of a return. One with a loop still ahead
 * may come before the work. */
static size_t mark_last_branches(const instruction_list *code, size_t ret, bool *last)
{
    size_t start = ret, marked = 0, tried = 0, next[2];
    while (start > 0 && code->at[start - 1].flow == FLOW_ON)
        start--;
    for (size_t i = 0; i < code->count && tried < 4 * MAX_EXITS; i++) {
        successors(code, i, next);
        bool leads_in =
            (next[0] >= start && next[0] <= ret) || (next[1] >= start && next[1] <= ret);
        if (!leads_in || !branches(&code->at[i]) || !code->at[i].emulated)
            continue;
        tried++;
        last[i] = checks_canary(code, i) || (!leads_to_loop(code, i) && follows_a_call(code, i));
        marked += last[i];
    }
    return marked;
}

/* x86's ret is single-stepped. The branches before it serve as well if no path avoids them all:
 * what they skip is a call that the function can do without, such as logging or freeing. */
static void add_exit(const instruction_list *code, size_t ret, bool needs_result,
                     instruction_list *exits)
{
    bool *last = xcalloc(code->count, sizeof *last);
    size_t marked =
        code->at[ret].emulated || needs_result ? 0 : mark_last_branches(code, ret, last);
    if (!marked || marked > MAX_EXITS || reaches(code, 0, ret, last)) {
        memset(last, 0, code->count);
        last[ret] = true;
    }
    for (size_t i = 0; i < code->count; i++)
        if (last[i])
            *LIST_ADD(*exits) = code->at[i];
    free(last);
}

void code_exits(const instruction_list *code, bool needs_result, instruction_list *exits)
{
    size_t returns = 0;
    FOR_EACH (instruction, *code)
        returns += instruction->flow == FLOW_RETURN;
    for (size_t i = 0; i < code->count && returns <= MAX_EXITS; i++)
        if (code->at[i].flow == FLOW_RETURN)
            add_exit(code, i, needs_result, exits);
}

bool code_constant(const instruction_list *code, uint64_t *constant)
{
    bool found = false;
    for (size_t i = 0; i < MIN(code->count, MAX_ACCESSOR); i++) {
        const struct instruction *instruction = &code->at[i];
        if (instruction->flow != FLOW_ON || instruction->operand == OPERAND_ADDRESS)
            return found && instruction->flow == FLOW_RETURN;
        /* The first one: what comes after it may only undo the stack frame. */
        bool is_number =
            instruction->operand == OPERAND_CONSTANT || instruction->operand == OPERAND_OFFSET;
        if (is_number && !instruction->moves_stack && (!found || !*constant)) {
            *constant = instruction->value;
            found = true;
        }
    }
    return false;
}

bool code_member(const instruction_list *code, uint64_t *offset)
{
    size_t loads = 0;
    for (size_t i = 0; i < MIN(code->count, MAX_ACCESSOR) && code->at[i].flow != FLOW_CALL; i++) {
        if (code->at[i].flow == FLOW_RETURN)
            return loads == 1;
        if (code->at[i].operand != OPERAND_NONE && code->at[i].operand != OPERAND_CONSTANT) {
            *offset = code->at[i].value;
            loads += code->at[i].operand == OPERAND_LOAD ? 1 : 2;
        }
    }
    return false;
}

bool code_address(const instruction_list *code, uint64_t *address)
{
    /* The last one: an earlier one may be the answer to an index that is out of range. */
    bool found = false, building = false;
    for (size_t i = 0; i < MIN(code->count, MAX_ACCESSOR) && code->at[i].flow != FLOW_RETURN; i++) {
        enum operand operand = code->at[i].operand;
        if (operand == OPERAND_ADDRESS) {
            *address = code->at[i].value;
            found = building = true;
        } else if (building && (operand == OPERAND_OFFSET || operand == OPERAND_LOAD)) {
            /* arm64 builds an address from a page and offsets. */
            *address += (int64_t)code->at[i].value > 0 ? code->at[i].value : 0;
            building = operand == OPERAND_OFFSET;
        }
    }
    return found || (code_constant(code, address) && *address);
}
