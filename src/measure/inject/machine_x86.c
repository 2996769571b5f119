#include "measure/inject/machine.h"

#ifdef __x86_64__

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* The kernel's own, which say that a call is to be made again. */
enum { ERESTARTSYS = 512, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK = 516 };
enum { SYSCALL_BYTES = 2 };

/* It follows the code. */
struct constants {
    uint64_t rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rip, code_size, mark[2];
};

_Static_assert(WORKSPACE_BYTES == 65536, "as in the code");

/* No instruction outside pushf and popf changes the flags. */
extern const char map_start[], home_start[], home_end[];
__asm__(".pushsection .rodata\n"
        "map_start:\n"
        "  syscall\n" /* mmap */
        "  mov %rax, %rcx; bswap %rcx; movzbl %cl, %ecx; jrcxz 1f; jmp home_start\n"
        "1: mov %rax, %r8; mov %rsi, %r9; lea 65536(%rax), %rdi\n"
        "  mov home_end+88(%rip), %rax; mov %rax, (%rdi)\n"
        "  mov home_end+96(%rip), %rax; mov %rax, 8(%rdi)\n"
        "  mov home_end+80(%rip), %rsi; mov $5, %edx; mov $10, %eax; syscall\n" /* mprotect */
        "  mov %rax, %rcx; jrcxz home_start\n"
        "  mov %r8, %rdi; mov %r9, %rsi; mov $11, %eax; syscall\n" /* munmap */
        "home_start:\n"
        "  mov home_end(%rip), %rax; mov home_end+8(%rip), %rcx; mov home_end+16(%rip), %rdx\n"
        "  mov home_end+24(%rip), %rsi; mov home_end+32(%rip), %rdi; mov home_end+40(%rip), %r8\n"
        "  mov home_end+48(%rip), %r9; mov home_end+56(%rip), %r10; mov home_end+64(%rip), %r11\n"
        "  notrack jmp *home_end+72(%rip)\n"
        "home_end:\n"

        /* r8: the workspace, rdi: the function, rsi: whether there is xsave, r9: the way home.
         * The workspace has a lock, two signal masks, rdi, rsi and, from 64, the vectors. */
        ".globl caller_start, caller_end\n"
        "caller_start:\n"
        "  mov $1, %ecx; xchg %ecx, (%r8); jrcxz 1f; notrack jmp *%r9\n"
        "1: mov %rdi, 24(%r8); mov %rsi, 32(%r8); movq $-1, 16(%r8)\n"
        "  mov $2, %edi; lea 16(%r8), %rsi; lea 8(%r8), %rdx; mov $8, %r10d\n"
        "  mov $14, %eax; syscall\n" /* rt_sigprocmask */
        "  mov %rsp, %rax; lea 65536(%r8), %rsp; push %rax; pushf; push %r8; push %r9; cld\n"
        "  mov $0xe7, %eax; xor %edx, %edx; cmpq $0, 32(%r8); je 2f\n"
        "  xsave64 64(%r8); jmp 3f\n"
        "2: fxsave64 64(%r8)\n"
        "3: call *24(%r8)\n"
        "  pop %r9; pop %r8\n"
        "  mov $0xe7, %eax; xor %edx, %edx; cmpq $0, 32(%r8); je 4f\n"
        "  xrstor64 64(%r8); jmp 5f\n"
        "4: fxrstor64 64(%r8)\n"
        "5: popf; pop %rsp\n"
        "  mov $2, %edi; lea 8(%r8), %rsi; mov $0, %edx; mov $8, %r10d; mov $14, %eax; syscall\n"
        "  movl $0, (%r8); notrack jmp *%r9\n"
        "caller_end:\n"
        ".popsection");

uint64_t machine_pc(const struct user_regs_struct *registers)
{
    return registers->rip;
}

static bool restarts(const struct user_regs_struct *registers)
{
    long cause = -(long)registers->rax;
    return (long)registers->orig_rax >= 0 &&
           (cause == ERESTARTSYS || cause == ERESTARTNOINTR || cause == ERESTARTNOHAND ||
            cause == ERESTART_RESTARTBLOCK);
}

bool machine_next_call(const struct user_regs_struct *registers, int memory,
                       struct system_call *call)
{
    (void)memory;
    *call = (struct system_call){ (long)registers->orig_rax,
                                  { registers->rdi, registers->rsi, registers->rdx, registers->r10,
                                    registers->r8, registers->r9 } };
    return restarts(registers);
}

bool machine_can_call_anywhere(void)
{
    return true;
}

size_t machine_detour(struct user_regs_struct *registers, const struct remote_call *remote_call,
                      uint64_t at, char code[DETOUR_BYTES])
{
    const struct user_regs_struct was = *registers;
    const struct constants constants = {
        .rax = restarts(&was) ? was.orig_rax : was.rax,
        .rip = was.rip - (restarts(&was) ? SYSCALL_BYTES : 0),
        .rcx = was.rcx,
        .rdx = was.rdx,
        .rsi = was.rsi,
        .rdi = was.rdi,
        .r8 = was.r8,
        .r9 = was.r9,
        .r10 = was.r10,
        .r11 = was.r11,
        .code_size = remote_call->code_size,
        .mark = { remote_call->mark[0], remote_call->mark[1] },
    };
    const char *start = remote_call->caller ? home_start : map_start;
    size_t size = (uintptr_t)home_end - (uintptr_t)start;
    memcpy(code, start, size);
    memcpy(code + size, &constants, sizeof constants);
    registers->orig_rax = UINT64_MAX; /* so that the kernel restarts nothing */
    if (remote_call->caller) {
        registers->rip = remote_call->caller;
        registers->r8 = remote_call->workspace;
        registers->rdi = remote_call->function;
        registers->rsi = __builtin_cpu_supports("avx") != 0;
        registers->r9 = at;
    } else {
        registers->rip = at;
        registers->rax = SYS_mmap;
        registers->rdi = registers->r9 = 0;
        registers->rsi = remote_call->size;
        registers->rdx = PROT_READ | PROT_WRITE;
        registers->r10 = MAP_PRIVATE | MAP_ANONYMOUS;
        registers->r8 = UINT64_MAX;
    }
    return size + sizeof constants;
}

#endif
