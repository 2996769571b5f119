/* The two files that a launched command is given: the hook and its shared memory. Each is tried
 * first, since Android's linker ends a program whose preloaded library does not load. */
#pragma once

#include "measure/hook/resident.h"

extern const char hook_start[], hook_end[]; /* the bytes of hook.so */

struct hook_files {
    char *hook_path; /* or null, and then it is in memory: */
    int hook;
    struct shared_file memory;
};

#define NO_HOOK_FILES ((struct hook_files){ .hook = -1 })

bool hook_files_open(struct hook_files *files, struct error *error);
void hook_files_close(struct hook_files *files);

/* In the child, before it runs the command. */
void hook_files_hand_over(const struct hook_files *files);
