/* Finds the shared memory of a hook that is in a process already. */
#pragma once

#include "hook/shared.h"
#include "target/process.h"

struct shared_file {
    struct shared *shared; /* null: none */
    int fd;
};

/* Takes `fd` over. False if that is -1, or with errno set. */
bool shared_file_map(struct shared_file *file, int fd);
void shared_file_close(struct shared_file *file);

/* `why` is set only if there is a hook, and it cannot be used. */
bool resident_open(struct shared_file *file, const struct process *process, struct error *why);

/* Null unless the hook has disabled itself. */
const char *shared_why_disabled(const struct shared *shared);
