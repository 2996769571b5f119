/* check-decoder FILE...: holds our decoders against Zydis on x86-64 and Capstone on arm64, for each
 * instruction of each function. Prints each difference, and then the totals. */
#include <Zydis/Zydis.h>
#include <capstone/capstone.h>
#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "target/code.h"

static csh capstone;
static uint64_t instructions, refusals, differences;

/* These give the size, the flow and the target. */
static struct instruction by_zydis(const uint8_t *bytes, size_t size, uint64_t address)
{
    ZydisDecoder zydis;
    ZydisDecodedInstruction found;
    ZydisDecoderInit(&zydis, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&zydis, NULL, bytes, size, &found)))
        return (struct instruction){ 0 };
    struct instruction theirs = { .size = found.length };
    if (found.raw.imm[0].is_relative)
        theirs.target = address + found.length + (uint64_t)found.raw.imm[0].value.s;
    if (found.meta.category == ZYDIS_CATEGORY_CALL)
        theirs.flow = FLOW_CALL;
    else if (found.meta.category == ZYDIS_CATEGORY_RET)
        theirs.flow = FLOW_RETURN;
    else if (found.meta.category == ZYDIS_CATEGORY_COND_BR)
        theirs.flow = FLOW_BRANCH;
    else if (found.meta.category == ZYDIS_CATEGORY_UNCOND_BR)
        theirs.flow = theirs.target ? FLOW_JUMP : FLOW_AWAY;
    else if (found.mnemonic == ZYDIS_MNEMONIC_UD2 || found.mnemonic == ZYDIS_MNEMONIC_INT3 ||
             found.mnemonic == ZYDIS_MNEMONIC_HLT)
        theirs.flow = FLOW_AWAY;
    return theirs;
}

/* Of what Capstone 4 does not know, such as SVE, only retaa and retab are branches. */
static struct instruction by_capstone(const uint8_t *bytes, size_t size, uint64_t address)
{
    static cs_insn *found;
    struct instruction theirs = { .size = 4 };
    found = found ? found : cs_malloc(capstone);
    if (!memcmp(bytes, "\xff\x0b\x5f\xd6", 4) || !memcmp(bytes, "\xff\x0f\x5f\xd6", 4))
        return (struct instruction){ .size = 4, .flow = FLOW_RETURN };
    if (!cs_disasm_iter(capstone, &bytes, &size, &address, found))
        return theirs;
    const cs_arm64 *detail = &found->detail->arm64;
    if (found->id == ARM64_INS_BL || found->id == ARM64_INS_BLR)
        theirs.flow = FLOW_CALL;
    else if (found->id == ARM64_INS_RET)
        theirs.flow = FLOW_RETURN;
    else if (found->id == ARM64_INS_BR || found->id == ARM64_INS_BRK)
        theirs.flow = FLOW_AWAY;
    else if (cs_insn_group(capstone, found, CS_GRP_JUMP))
        theirs.flow = found->id == ARM64_INS_B && !detail->cc ? FLOW_JUMP : FLOW_BRANCH;
    if (theirs.flow != FLOW_ON && theirs.flow != FLOW_AWAY && detail->op_count &&
        detail->operands[detail->op_count - 1].type == ARM64_OP_IMM)
        theirs.target = (uint64_t)detail->operands[detail->op_count - 1].imm;
    return theirs;
}

static void check(const struct symbol *function, void *image)
{
    static uint8_t bytes[MAX_FUNCTION_BYTES];
    instruction_list code = { 0 };
    if (!function->size || function->size > MAX_FUNCTION_BYTES)
        return;
    bool is_read = code_read(image, function, &code) &&
                   image_read(image, function->address, bytes, function->size);
    refusals += !is_read;
    for (const struct instruction *ours = code.at; is_read && ours < code.at + code.count; ours++) {
        uint64_t at = ours->address - function->address;
        const struct instruction theirs =
            (image_machine(image) == EM_X86_64 ? by_zydis : by_capstone)(
                bytes + at, function->size - at, ours->address);
        instructions++;
        if (ours->size == theirs.size && ours->flow == theirs.flow && ours->target == theirs.target)
            continue;
        differences++;
        fprintf(stderr, "%s at %" PRIx64 ": size %d and %d, flow %d and %d\n", function->name,
                ours->address, ours->size, theirs.size, ours->flow, theirs.flow);
    }
    LIST_FREE(code);
}

int main(int argc, char **argv)
{
    struct error error;
    cs_open(CS_ARCH_ARM64, CS_MODE_ARM, &capstone);
    cs_option(capstone, CS_OPT_DETAIL, CS_OPT_ON);
    for (int i = 1; i < argc; i++) {
        struct image *image = image_open(open(argv[i], O_RDONLY), 0, &error);
        if (!image) {
            complain("%s: %s", argv[i], error.text);
            return 1;
        }
        image_functions(image, check, image);
        image_close(image);
    }
    printf("{\"instructions\": %" PRIu64 ", \"refusals\": %" PRIu64 ", \"differences\": %" PRIu64
           "}\n",
           instructions, refusals, differences);
    return 0;
}
