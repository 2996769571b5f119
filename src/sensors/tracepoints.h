/* Finds the kernel's numbers for tracepoints, whether or not tracefs is mounted. */
#pragma once

#include <stdint.h>

#include "util/error.h"
#include "util/list.h"

struct tracepoint {
    char name[96]; /* SYSTEM:NAME */
    uint64_t id;
    int held; /* a disabled event, or -1. Closing a tracepoint's last event takes a long time */
};

typedef LIST_OF(struct tracepoint) tracepoint_list;

/* Appends those the user named. Fails on one that is unknown or cannot be counted. */
bool tracepoints_find(int sysfs, const char *const *names, tracepoint_list *found,
                      struct error *error);

/* Appends the GPU tracepoints that this kernel has. */
void tracepoints_find_gpu(int sysfs, tracepoint_list *found);

void tracepoints_free(tracepoint_list *tracepoints);
