#include "source/remote/outlet.h"

#include <limits.h>
#include <poll.h>
#include <string.h>

#include "util/file.h"

void outlet_flush(struct outlet *outlet, int timeout_ms)
{
    struct bytes *waiting = &outlet->waiting;
    while (waiting->count && poll(&(struct pollfd){ outlet->fd, POLLOUT, 0 }, 1, timeout_ms) > 0) {
        size_t size = MIN(waiting->count, PIPE_BUF);
        if (!file_write_all(outlet->fd, waiting->at, size))
            size = waiting->count; /* the reader has gone */
        memmove(waiting->at, waiting->at + size, waiting->count -= size);
    }
}

void outlet_write(struct outlet *outlet, const char *bytes, size_t size)
{
    bytes_append(&outlet->waiting, bytes, size);
    outlet_flush(outlet, 0);
}
