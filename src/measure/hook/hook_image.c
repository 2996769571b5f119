#include "measure/hook/hook_image.h"

__asm__(".pushsection .rodata\n.balign 16\n.globl hook_start, hook_end\n"
        "hook_start: .incbin \"generated/hook.so\"\nhook_end:\n.popsection");
