/* The static build runs where there is no locale, terminfo or name service. The linker sends calls
 * of each function named in mk/static.am to __wrap_NAME, and __real_NAME is the original. */
#pragma once

#define WRAPPED(result, name, ...)                                                                 \
    result __real_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__);                                                             \
    result __wrap_##name(__VA_ARGS__)
