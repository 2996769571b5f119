/* One step is much like the one before: apart from its times, a slice is nearly always the same as
 * the one in its place there. Such a slice takes 17 bytes, one comparison and no system call. */
#include "output/spool.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/file.h"

enum {
    PLACES = 4096,
    BUFFER_SIZE = 65536,
    TIMES_SIZE = offsetof(struct timeline_event, slice.tid),
    DETAIL_SIZE = sizeof(struct timeline_event) - TIMES_SIZE,
};

struct spool {
    FILE *file;
    size_t place;
    uint64_t count;
    char details[PLACES][DETAIL_SIZE];
    char buffer[BUFFER_SIZE];
};

struct spool *spool_open(const char *path)
{
    int fd = file_create_nameless(path);
    FILE *file = fd < 0 ? NULL : fdopen(fd, "w+");
    if (!file) {
        file_close(&fd);
        return NULL;
    }
    struct spool *spool = xcalloc(1, sizeof *spool);
    spool->file = file;
    setvbuf(file, spool->buffer, _IOFBF, sizeof spool->buffer);
    return spool;
}

static void advance(struct spool *spool, const struct timeline_event *event)
{
    spool->place = event->slice.kind == SLICE_STEP ? 0 : (spool->place + 1) % PLACES;
}

bool spool_add(struct spool *spool, const struct timeline_event *event)
{
    const char *detail = (const char *)event + TIMES_SIZE;
    bool differs = memcmp(spool->details[spool->place], detail, DETAIL_SIZE) != 0;
    if (differs)
        memcpy(spool->details[spool->place], detail, DETAIL_SIZE);
    advance(spool, event);
    spool->count++;
    return putc_unlocked(differs, spool->file) != EOF &&
           fwrite_unlocked(event, differs ? sizeof *event : TIMES_SIZE, 1, spool->file) == 1;
}

bool spool_play(struct spool *spool, struct timeline_writer *writer)
{
    int cause = fflush(spool->file) == 0 ? EIO : errno;
    rewind(spool->file);
    memset(spool->details, 0, MIN(spool->count, (uint64_t)PLACES) * DETAIL_SIZE);
    spool->place = 0;
    for (struct timeline_event event; spool->count; spool->count--) {
        int differs = getc_unlocked(spool->file);
        char *detail = spool->details[spool->place];
        if (differs == EOF || fread_unlocked(&event, TIMES_SIZE, 1, spool->file) != 1 ||
            (differs && fread_unlocked(detail, DETAIL_SIZE, 1, spool->file) != 1))
            break;
        memcpy((char *)&event + TIMES_SIZE, detail, DETAIL_SIZE);
        advance(spool, &event);
        timeline_add(writer, &event);
    }
    errno = cause;
    return !spool->count;
}

void spool_close(struct spool *spool)
{
    if (spool)
        fclose(spool->file);
    free(spool);
}
