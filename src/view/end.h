/* Why an engine has ended, in words. */
#pragma once

#include "model/snapshot.h"
#include "view/format.h"

/* "exit", "signal" or "out-of-memory". Null while it runs, or if that is not known. */
const char *end_name(const struct run *run);

/* "exited: status 1", "exited: SIGSEGV", "exited: out of memory", or just "exited". */
struct cell end_phrase(const struct run *run);

/* What it last held, if it ran out of memory. Otherwise empty. */
struct cell end_account(const struct snapshot *snapshot);
