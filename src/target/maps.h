/* The files that a process has mapped, and the way to the very file behind a mapping. */
#pragma once

#include "target/process.h"

struct mapping {
    uint64_t start, end, offset;
    uint64_t device, inode;
    bool executable;
    char *path; /* untrusted, and in the process's own view; without " (deleted)" */
};

typedef LIST_OF(struct mapping) mapping_list;

/* Replaces `maps` with the mappings that have a file, in address order. False with errno set. */
bool maps_read(const struct process *process, mapping_list *maps);
void maps_free(mapping_list *maps);

/* One line of the maps file, which it changes: the path points into it. False if it has no file. */
bool mapping_parse(char *line, struct mapping *mapping);

/* Opens the mapped file, even if it was replaced or is in another mount namespace, and never
 * anything but a regular file. Returns -1 with errno set. */
int mapping_open(const struct process *process, const struct mapping *mapping);
