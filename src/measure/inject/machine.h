/* What differs between x86-64 and arm64: the registers of a stopped thread, and the code that takes
 * it on a detour. A detour needs no tracer. One write of the registers starts it, and it ends by
 * putting them back and jumping to where the thread was. It never touches the thread's stack, and
 * returns from every call that it makes, as a shadow stack demands. */
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/user.h>

#ifdef __x86_64__
#define VDSO_CLOCK "__vdso_clock_gettime"
enum {
    MACHINE = EM_X86_64,
    RELOCATION_RELATIVE = R_X86_64_RELATIVE,
    RELOCATION_GLOB_DAT = R_X86_64_GLOB_DAT,
    RELOCATION_JUMP_SLOT = R_X86_64_JUMP_SLOT,
};
#else
#define VDSO_CLOCK "__kernel_clock_gettime"
enum {
    MACHINE = EM_AARCH64,
    RELOCATION_RELATIVE = R_AARCH64_RELATIVE,
    RELOCATION_GLOB_DAT = R_AARCH64_GLOB_DAT,
    RELOCATION_JUMP_SLOT = R_AARCH64_JUMP_SLOT,
};
#endif

enum { DETOUR_BYTES = 320, WORKSPACE_BYTES = 65536 };

/* With `caller`, a call of `function`. Without, a new mapping of `size` bytes: a workspace, then
 * `code_size` executable bytes that start with `mark`, then writable ones. If the code may not be
 * executable, nothing stays mapped. */
struct remote_call {
    uint64_t size, code_size, mark[2];
    uint64_t caller, workspace, function;
};

struct system_call {
    long number;
    uint64_t arguments[6];
};

/* The code that `caller` must point at. It runs the function on the workspace's stack with signals
 * blocked, and saves every register. It skips the call while another thread uses the workspace. */
extern const char caller_start[], caller_end[];

uint64_t machine_pc(const struct user_regs_struct *registers);

/* Whether the thread is to make a system call, or make it again, when it goes on. */
bool machine_next_call(const struct user_regs_struct *registers, int memory,
                       struct system_call *call);

/* Whether a system call at any other place leaves the registers as they are. */
bool machine_can_call_anywhere(void);

/* Fills `code`, which is to stand at `at`, and changes the registers to start it. Returns its size,
 * or 0 with nothing changed if the way back is too far. */
size_t machine_detour(struct user_regs_struct *registers, const struct remote_call *remote_call,
                      uint64_t at, char code[DETOUR_BYTES]);
