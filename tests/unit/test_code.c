#include <string.h>

#include "target/names.h"
#include "util/text.h"

#include "unit.h"

enum { BASE = 0x1000 };

#define CODE(text) (const uint8_t *)(text), sizeof(text) - 1
#define ENDBR "\xf3\x0f\x1e\xfa"
#define CALL "\xe8\x00\x10\x00\x00"

static instruction_list code;

static int entry_of(decoder *decode, const uint8_t *bytes, size_t size)
{
    assert_true(code_decode(decode, bytes, size, BASE, &code));
    return (int)(code_entry(&code)->address - BASE);
}

static int only_exit_of(const uint8_t *bytes, size_t size)
{
    instruction_list exits = { 0 };
    assert_true(code_decode(x86_decode, bytes, size, BASE, &code));
    code_exits(&code, false, &exits);
    int offset = exits.count == 1 ? (int)(exits.at[0].address - BASE) : -1;
    LIST_FREE(exits);
    return offset;
}

TEST(an_entry_probe_moves_to_an_emulated_instruction)
{
    assert_int_equal(entry_of(x86_decode, CODE("\x41\x55\xc3")), 0); /* push */
    assert_int_equal(entry_of(x86_decode, CODE(ENDBR "\x41\x55\xc3")), 4);
    assert_int_equal(entry_of(x86_decode, CODE("\x48\x85\xff\x74\x00\xc3")), 3); /* test, je */
    assert_int_equal(entry_of(x86_decode, CODE("\x48\x83\xec\x08" CALL "\xc3")), 4);
    /* mov %rbx, 8(%rsp) in place of a push; test; je */
    assert_int_equal(entry_of(x86_decode, CODE("\x48\x89\x5c\x24\x08\x48\x85\xff\x74\x00\xc3")), 8);
}

TEST(an_entry_probe_stays_where_the_arguments_are_intact)
{
    assert_int_equal(entry_of(x86_decode, CODE("\x48\x89\xf7\x53\xc3")), 0); /* mov to rdi */
    assert_int_equal(entry_of(x86_decode, CODE(ENDBR "\x48\x89\xf7\x53\xc3")), 4);
    assert_int_equal(entry_of(x86_decode, CODE("\x48\x89\xf1\x53\xc3")), 0); /* mov to rcx */
    /* The push heads a loop, so a probe on it would be hit many times in one call. */
    assert_int_equal(entry_of(x86_decode, CODE("\x48\x89\xf8\x53\x75\xfd\xc3")), 0);
}

TEST(an_arm64_entry_probe_moves_past_the_prologue)
{
    /* paciasp; stp x29, x30, [sp, -48]!; mov x19, x1; bl; ret. Then with mov x0, x19. */
    uint32_t words[] = { 0xd503233f, 0xa9bd7bfd, 0xaa0103f3, 0x94000100, 0xd65f03c0 };
    assert_int_equal(entry_of(arm64_decode, (uint8_t *)words, sizeof words), 12);
    words[2] = 0xaa1303e0;
    assert_int_equal(entry_of(arm64_decode, (uint8_t *)words, sizeof words), 4);
}

TEST(an_exit_probe_goes_on_a_branch_only_after_the_work)
{
    /* work(); if (failed) log(); */
    assert_int_equal(only_exit_of(CODE("\x53" CALL "\x76\x05" CALL "\x5b\xc3")), 6);
    /* if (wanted) work(); */
    assert_int_equal(only_exit_of(CODE("\x53\x74\x05" CALL "\x5b\xc3")), 9);
    /* do work(); while (more); */
    assert_int_equal(only_exit_of(CODE("\x53" CALL "\x75\xf9\x5b\xc3")), 9);
    /* prepare(); if (any) do work(); while (more); */
    assert_int_equal(only_exit_of(CODE("\x53" CALL "\x7e\x07" CALL "\x75\xf9\x5b\xc3")), 16);
    /* A tail call never returns here. */
    assert_int_equal(only_exit_of(CODE("\xff\x67\x68")), -1);
}

TEST(code_with_uncertain_boundaries_is_refused)
{
    assert_false(code_decode(x86_decode, CODE("\x53\xe8\x00"), BASE, &code));  /* cut short */
    assert_false(code_decode(x86_decode, CODE("\xeb\x01" CALL), BASE, &code)); /* into a call */
    assert_false(code_decode(x86_decode, CODE("\x53\x06\xc3"), BASE, &code));  /* no instruction */
    assert_false(code_decode(x86_decode, CODE(""), BASE, &code));
}

TEST(accessors_give_away_their_tables_and_constants)
{
    uint64_t value = 0;
    assert_true(code_decode(
        x86_decode, CODE("\x89\xff\x48\x8d\x05\x00\x20\x00\x00\x48\x8b\x04\xf8\xc3"), BASE, &code));
    assert_true(code_address(&code, &value));
    assert_int_equal(value, BASE + 9 + 0x2000);
    assert_false(code_constant(&code, &value));
    assert_true(code_decode(x86_decode, CODE("\x48\x8d\x87\x00\x01\x00\x00\xc3"), BASE, &code));
    assert_true(code_constant(&code, &value));
    assert_int_equal(value, 256);
    /* adrp x8, two pages on; add x8, x8, 0x7f0; ldr x0, [x8, w0, uxtw 3]; ret */
    const uint32_t words[] = { 0xd0000008, 0x911fc108, 0xf8605900, 0xd65f03c0 };
    assert_true(code_decode(arm64_decode, (const uint8_t *)words, sizeof words, BASE, &code));
    assert_true(code_address(&code, &value));
    assert_int_equal(value, BASE + 0x27f0);
}

TEST(a_fused_op_is_named_for_its_longest_parts)
{
    static struct name_table ops = { { "NONE", "MUL", "MUL_MAT", "NORM", "RMS_NORM", "ADD" }, 6 };
    char name[40];
    assert_int_equal(names_fuse(&ops, "rms_norm_mul", name, sizeof name), 4);
    assert_string_equal(name, "RMS_NORM+MUL");
    assert_int_equal(names_fuse(&ops, "mul_mat_add_gelu", name, sizeof name), 2);
    assert_string_equal(name, "MUL_MAT+ADD+GELU");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_entry_probe_moves_to_an_emulated_instruction),
        cmocka_unit_test(an_entry_probe_stays_where_the_arguments_are_intact),
        cmocka_unit_test(an_arm64_entry_probe_moves_past_the_prologue),
        cmocka_unit_test(an_exit_probe_goes_on_a_branch_only_after_the_work),
        cmocka_unit_test(code_with_uncertain_boundaries_is_refused),
        cmocka_unit_test(accessors_give_away_their_tables_and_constants),
        cmocka_unit_test(a_fused_op_is_named_for_its_longest_parts),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    LIST_FREE(code);
    return failed;
}
