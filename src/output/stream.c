#include "output/stream.h"

#include "util/alloc.h"
#include "util/file.h"

FILE *stream_open(int fd)
{
    FILE *stream = fd < 0 ? NULL : fdopen(fd, "w");
    if (!stream)
        file_close(&fd);
    return stream;
}

bool stream_close(FILE *stream)
{
    bool intact = fflush(stream) == 0 && !ferror(stream);
    return fclose(stream) == 0 && intact;
}

void memory_stream_open(struct memory_stream *stream)
{
    stream->out = xcheck(open_memstream(&stream->bytes, &stream->size));
}

void memory_stream_close(struct memory_stream *stream)
{
    xcheck(stream_close(stream->out) ? stream->bytes : NULL);
}
