/* Looks for engines to watch, as often as that stays cheap. */
#pragma once

#include "target/finder.h"
#include "util/clock.h"

/* ollama's runner takes little longer than this from its start to its first step. */
#define SEARCH_NS (25 * NS_PER_MS)
#define SLOW_SEARCH_NS (2 * NS_PER_S)

struct discovery {
    struct finder finder;
    struct process root;            /* of -p or the command, below which it looks; pid 0 for none */
    uint64_t next_ns, next_full_ns; /* when to look again: at new processes, and at all */
    uint64_t paid_ns;               /* when the looks so far will have fitted their share */
};

bool discovery_set_root(struct discovery *discovery, pid_t pid, struct error *error);
bool discovery_root_has_ended(const struct discovery *discovery);

/* `changed` is known to have mapped a file. */
void discovery_look(struct discovery *discovery, pid_t changed);

/* Returns true, and counts as a look, if a look could find nothing. */
bool discovery_skip(struct discovery *discovery, uint64_t now_ns, uint64_t period_ns);

void discovery_close(struct discovery *discovery);
