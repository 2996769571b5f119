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

void draft_open(struct draft *draft)
{
    draft->out = xcheck(open_memstream(&draft->bytes, &draft->size));
}

void draft_close(struct draft *draft)
{
    xcheck(stream_close(draft->out) ? draft->bytes : NULL);
}
