/* What the threads do, and where they block. These add what people need to the tables' rows. */
#pragma once

#include "model/snapshot.h"
#include "view/table.h"

/* For rows of `delta`, which is part or all of `total`. Rows that are not about the compute threads
 * get the flag `is_minor`. */
void threads_tell_apart(struct table *threads, const struct snapshot *delta,
                        const struct snapshot *total);
void syscalls_tell_apart(struct table *syscalls, const struct snapshot *delta,
                         const struct snapshot *total);

/* Puts one row with no tid, at the end, in place of those that were told to be idle. */
void threads_fold(struct table *threads);
