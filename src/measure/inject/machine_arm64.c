#include "measure/inject/machine.h"

#ifdef __aarch64__

#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "measure/inject/objects.h"

#define SVC UINT32_C(0xd4000001)
enum { BRANCH = 0x14000000, BRANCH_REACH = 1 << 27, BRANCH_TYPE = 3 << 10 };
enum { HAS_SVE = 1 << 22, HAS_SME = 1 << 23 }; /* in AT_HWCAP and AT_HWCAP2 */

/* It follows the code. */
struct constants {
    uint64_t x[9], code_size, mark[2];
};

_Static_assert(WORKSPACE_BYTES == 65536, "as in the code");

/* The way back is a direct branch, which needs no register, landing pad or signed address. No
 * instruction changes the flags while they are not saved. */
extern const char map_start[], home_start[], home_end[];
__asm__(".pushsection .rodata\n.balign 8\n"
        "map_start:\n"
        "  svc 0\n" /* mmap */
        "  tbnz x0, 63, home_start\n"
        "  mov x6, x0; mov x7, x1; add x0, x0, 65536\n"
        "  ldr x1, home_end+80; ldr x2, home_end+88; stp x1, x2, [x0]\n"
        "  ldr x1, home_end+72; mov x2, 5; mov x8, 226; svc 0\n" /* mprotect */
        "  cbz x0, home_start\n"
        "  mov x0, x6; mov x1, x7; mov x8, 215; svc 0\n" /* munmap */
        "home_start:\n"
        "  hint 36\n" /* bti j */
        "  ldr x0, home_end; ldr x1, home_end+8; ldr x2, home_end+16; ldr x3, home_end+24\n"
        "  ldr x4, home_end+32; ldr x5, home_end+40; ldr x6, home_end+48; ldr x7, home_end+56\n"
        "  ldr x8, home_end+64\n"
        "  nop\n" /* becomes the branch */
        "home_end:\n"

        /* x5: the workspace, x6: the function, x7: the way home.
         * The workspace has a lock, two signal masks and, from 64, the vectors. */
        ".globl caller_start, caller_end\n"
        "caller_start:\n"
        "  mov w1, 1\n"
        "1: ldaxr w0, [x5]; cbnz w0, 2f; stxr w0, w1, [x5]; cbnz w0, 1b\n"
        "  mov x0, -1; str x0, [x5, 16]\n"
        "  mov x0, 2; add x1, x5, 16; add x2, x5, 8; mov x3, 8\n"
        "  mov x8, 135; svc 0\n" /* rt_sigprocmask */
        "  mov x0, sp; add sp, x5, 65536; mrs x1, nzcv; mrs x2, fpsr\n"
        "  stp x0, x1, [sp, -128]!; stp x2, x5, [sp, 16]; stp x7, x30, [sp, 32]\n"
        "  stp x9, x10, [sp, 48]; stp x11, x12, [sp, 64]; stp x13, x14, [sp, 80]\n"
        "  stp x15, x16, [sp, 96]; stp x17, x18, [sp, 112]\n"
        "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,"
        "29,30,31\n"
        "  str q\\n, [x5, 64 + 16 * \\n]\n"
        "  .endr\n"
        "  blr x6\n"
        "  ldp x0, x1, [sp]; ldp x2, x5, [sp, 16]; ldp x7, x30, [sp, 32]\n"
        "  ldp x9, x10, [sp, 48]; ldp x11, x12, [sp, 64]; ldp x13, x14, [sp, 80]\n"
        "  ldp x15, x16, [sp, 96]; ldp x17, x18, [sp, 112]\n"
        "  .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,"
        "29,30,31\n"
        "  ldr q\\n, [x5, 64 + 16 * \\n]\n"
        "  .endr\n"
        "  mov sp, x0; msr nzcv, x1; msr fpsr, x2\n"
        "  mov x0, 2; add x1, x5, 8; mov x2, 0; mov x3, 8; mov x8, 135; svc 0\n"
        "  stlr wzr, [x5]\n"
        "2: br x7\n"
        "caller_end:\n"
        ".popsection");

uint64_t machine_pc(const struct user_regs_struct *registers)
{
    return registers->pc;
}

/* The kernel has stepped back over an interrupted call before a tracer sees it. */
bool machine_next_call(const struct user_regs_struct *registers, int memory,
                       struct system_call *call)
{
    uint32_t instruction;
    call->number = (long)registers->regs[8];
    memcpy(call->arguments, registers->regs, sizeof call->arguments);
    return !memory_read(memory, registers->pc, &instruction, sizeof instruction) ||
           instruction == SVC;
}

/* A system call clears the long vectors. */
bool machine_can_call_anywhere(void)
{
    return !(getauxval(AT_HWCAP) & HAS_SVE) && !(getauxval(AT_HWCAP2) & HAS_SME);
}

size_t machine_detour(struct user_regs_struct *registers, const struct remote_call *remote_call,
                      uint64_t at, char code[DETOUR_BYTES])
{
    const char *start = remote_call->caller ? home_start : map_start;
    size_t size = (uintptr_t)home_end - (uintptr_t)start;
    int64_t distance = (int64_t)(registers->pc - (at + size - 4));
    if (distance < -BRANCH_REACH || distance >= BRANCH_REACH)
        return 0;
    uint32_t branch = BRANCH | ((uint32_t)distance >> 2 & 0x3ffffff);
    struct constants constants = { .code_size = remote_call->code_size,
                                   .mark = { remote_call->mark[0], remote_call->mark[1] } };
    memcpy(constants.x, registers->regs, sizeof constants.x);
    memcpy(code, start, size);
    memcpy(code + size - 4, &branch, sizeof branch);
    memcpy(code + size, &constants, sizeof constants);
    registers->pstate &= ~(uint64_t)BRANCH_TYPE;
    if (remote_call->caller) {
        registers->pc = remote_call->caller;
        registers->regs[5] = remote_call->workspace;
        registers->regs[6] = remote_call->function;
        registers->regs[7] = at;
    } else {
        const uint64_t arguments[] = {
            0, remote_call->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX, 0
        };
        registers->pc = at;
        registers->regs[8] = SYS_mmap;
        memcpy(registers->regs, arguments, sizeof arguments);
    }
    return size + sizeof constants;
}

#endif
