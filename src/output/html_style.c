#include "output/html.h"

__asm__(".pushsection .rodata\n.globl html_style\n"
        "html_style: .incbin \"src/output/html.css\"\n.byte 0\n.popsection");
