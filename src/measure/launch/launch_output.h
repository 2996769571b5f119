#pragma once

/* Where a launched command writes. */
enum launch_output {
    OUTPUT_INHERITED,
    OUTPUT_TO_STDERR, /* our standard output carries reports */
    OUTPUT_TO_LOG,    /* the screen has our terminal, so it gets one of its own */
};
