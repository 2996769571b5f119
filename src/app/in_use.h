/* Files that no output may replace, whoever names them. */
#pragma once

#include "output/destination.h"
#include "output/stream.h"

/* True for a model, a program or library, or a file that a process has mapped: emptying that one
 * ends the process with SIGBUS. `why` then says which, as "it is a model". */
bool file_is_in_use(const char *path, struct error *why);

/* As destination_open, for a name that the user gave. The options were checked, but an engine may
 * map the file later, so it is checked again just before it is replaced. */
bool open_guarded(struct destination *destination, const char *path, int flags,
                  struct error *cause);

/* Closes the stream, writes all of it to such a file or to "-", and frees it. */
bool write_guarded(const char *path, struct memory_stream *stream, struct error *error);
