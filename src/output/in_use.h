/* Files that no output may replace, whoever names them. */
#pragma once

#include "util/error.h"

/* True for a model, a program or library, or a file that a process has mapped: emptying that one
 * ends the process with SIGBUS. `why` then says which, as "it is a model". */
bool file_is_in_use(const char *path, struct error *why);
