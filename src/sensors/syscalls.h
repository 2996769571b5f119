/* Which system call a thread is blocked in, and the time summed by call. */
#pragma once

#include "model/snapshot.h"

enum { SYSCALL_RUNNING = -2, SYSCALL_NONE = -1 };

struct blocked {
    long number;
    uint64_t ns;
};

typedef LIST_OF(struct blocked) blocked_list;

/* Of the text of /proc/PID/task/TID/syscall. Anything else reads as SYSCALL_RUNNING. */
long syscall_parse(const char *text);

void blocked_add(blocked_list *list, long number, uint64_t ns);
/* A 32-bit process numbers its calls differently, so they get no names. */
void blocked_report(const blocked_list *list, uint64_t tid, bool is_32_bit,
                    struct snapshot *snapshot);
