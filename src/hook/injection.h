/* What an injector tells a hook that the engine's loader has never seen. It maps hook.so, applies
 * its relative relocations, fills in the exported `ggmltop_injection`, and only then points the
 * engine's calls at the hook's functions. The hook's imports may stay null: once `is_filled` is
 * set, it makes only system calls, and is otherwise like one that was preloaded. */
#pragma once

#include <stdint.h>

#include "bpf/sites.h"

#define INJECTION_SYMBOL "ggmltop_injection"

/* void (void). Makes the shared memory, which otherwise waits for the engine's next call. It takes
 * no lock, and may run on any thread at any instant, any number of times. */
#define PREPARE_SYMBOL "ggmltop_prepare"

/* Changes with this struct and with the list of functions. */
enum { INJECTION_VERSION = 4 };

#define NOT_HOOKED(name, at_entry, at_exit)
/* X(name, at_entry, at_exit) for each function that the hook exports under the engine's name. */
#define HOOKED_FUNCTIONS(X)                                                                        \
    OBSERVED_FUNCTIONS(X, NOT_HOOKED, X)                                                           \
    X(llama_tokenize, NO_SITE, SITE_TEXT) X(recv, NO_SITE, NO_SITE) X(send, NO_SITE, NO_SITE)

#define HOOKED_ENUMERATOR(name, at_entry, at_exit) HOOKED_##name,
enum hooked_function { HOOKED_FUNCTIONS(HOOKED_ENUMERATOR) HOOKED_COUNT };

struct injection {
    uint32_t version; /* the hook's own: the injector only reads it */
    uint32_t is_filled;
    uint64_t clock_gettime;      /* the vDSO's, or 0 for the system call */
    uint64_t real[HOOKED_COUNT]; /* 0 for one that the engine lacks, and so never calls */
};
