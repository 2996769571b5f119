/* Buffered writing whose errors are all found at the end. Both functions set errno. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Owns `fd` even if it fails. An `fd` of -1 gives null, and leaves errno as it is. */
FILE *stream_open(int fd);

/* False if anything that was written has been lost. */
bool stream_close(FILE *stream);
