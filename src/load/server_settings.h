/* What a client must know of a server's own command line and environment. */
#pragma once

#include "target/process.h"

struct server_settings {
    char key[4096], prefix[256]; /* may be empty */
    uint64_t context, slots;     /* as given, or 0 */
    bool shares_cache;           /* as given */
};

bool server_settings_read(struct server_settings *settings, const struct process *process,
                          struct error *error);

/* Whether it runs one of the servers whose flags we know. */
bool server_is_known(const struct process *process);
