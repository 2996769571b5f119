/* Buffered writing whose errors are all found at the end. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Owns `fd` even if it fails. An `fd` of -1 gives null, and leaves errno as it is. */
FILE *stream_open(int fd);

/* False, with errno set, if anything that was written has been lost. */
bool stream_close(FILE *stream);

/* Output that is put together in memory, to be written at once. */
struct memory_stream {
    FILE *out;
    char *bytes; /* good once it is closed, and then the caller's to free */
    size_t size;
};

void memory_stream_open(struct memory_stream *stream);
void memory_stream_close(struct memory_stream *stream);
