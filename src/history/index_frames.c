/* An index as the last frames of a file: the load with the marks, the slowest requests, and the
 * extent, which says where the others are. */
#include <unistd.h>

#include "history/changes.h"
#include "history/index.h"
#include "recording/rows.h"

enum { TAIL_SIZE = 1024, READ_SIZE = 16384 };

static const struct row_form extent_form = { &file_extent_part, 0, sizeof(struct file_extent) },
                             stretch_form = { &stretch_part, 0, sizeof(struct stretch) },
                             mark_form = { &mark_part, 0, sizeof(struct mark) },
                             request_form = { &past_request_part,
                                              offsetof(struct past_request, request),
                                              sizeof(struct past_request) },
                             origin_form = { &request_origin_part,
                                             offsetof(struct past_request, origin),
                                             sizeof(struct past_request) };

static void put_list(struct number_writer *body, struct row_form form, const struct list *list)
{
    put_number(body, list->count);
    put_rows(body, form, list->at, list->count);
}

static void get_list(struct number_reader *body, struct row_form form, struct list *list,
                     size_t most)
{
    uint64_t count = get_number(body);
    body->failed |= count > most;
    for (list->count = 0; !body->failed && list->count < count;)
        list_add(list, form.item_size);
    get_rows(body, form, list->at, list->count);
}

static void put_frame(struct number_writer *body, enum frame_kind kind, struct bytes *out)
{
    put_finish(body);
    frame_write(out, kind, &body->bytes);
    body->bytes.count = 0;
}

void index_write(struct index *index, off_t offset, struct bytes *out)
{
    struct number_writer body = { 0 };
    index->extent.load_at = (uint64_t)offset + out->count;
    put_list(&body, stretch_form, &index->stretches.any);
    put_list(&body, mark_form, &index->marks.any);
    put_frame(&body, FRAME_LOAD, out);

    index->extent.requests_at = (uint64_t)offset + out->count;
    past_requests_trim(&index->slowest, SLOWEST_LISTED);
    put_list(&body, request_form, &index->slowest.any);
    put_rows(&body, origin_form, index->slowest.at, index->slowest.count);
    put_frame(&body, FRAME_SLOWEST, out);

    put_rows(&body, extent_form, &index->extent, 1);
    put_frame(&body, FRAME_EXTENT, out);
    put_frame(&body, FRAME_END, out);
    bytes_free(&body.bytes);
}

static struct number_reader body_of(const struct frame *frame)
{
    return (struct number_reader){ .at = frame->body.at,
                                   .end = frame->body.at + frame->body.count };
}

/* A reader that has failed, unless a whole frame of that kind is there. */
static struct number_reader read_frame(struct frame *frame, int fd, uint64_t offset,
                                       enum frame_kind kind)
{
    struct bytes stored = { 0 };
    enum frame_result result = FRAME_PARTIAL;
    for (ssize_t size = 1; result == FRAME_PARTIAL && size > 0;) {
        size_t had = stored.count;
        size = pread(fd, bytes_extend(&stored, READ_SIZE), READ_SIZE, (off_t)(offset + had));
        stored.count = had + (size_t)MAX(size, 0);
        result = frame_read(frame, stored.at, stored.count, &(struct error){ "" });
    }
    bytes_free(&stored);
    return result == FRAME_WHOLE && frame->kind == kind ? body_of(frame)
                                                        : (struct number_reader){ .failed = true };
}

bool index_read_load(struct index *index, int fd, const struct file_extent *extent)
{
    struct frame frame = { 0 };
    struct number_reader body = read_frame(&frame, fd, extent->load_at, FRAME_LOAD);
    get_list(&body, stretch_form, &index->stretches.any, MOST_STRETCHES);
    get_list(&body, mark_form, &index->marks.any, MOST_MARKS);
    FOR_EACH (mark, index->marks)
        body.failed |= mark->engine_index >= MOST_ENGINE_INDEXES;
    bytes_free(&frame.body);
    return !body.failed;
}

bool index_read_slowest(struct index *index, int fd, const struct file_extent *extent)
{
    struct frame frame = { 0 };
    struct number_reader body = read_frame(&frame, fd, extent->requests_at, FRAME_SLOWEST);
    get_list(&body, request_form, &index->slowest.any, MOST_STRETCHES);
    get_rows(&body, origin_form, index->slowest.at, index->slowest.count);
    FOR_EACH (past, index->slowest)
        body.failed |= past->origin.engine_index >= MOST_ENGINE_INDEXES;
    bytes_free(&frame.body);
    return !body.failed;
}

/* A frame's head has a checksum, so one can be found from behind. */
static const uint8_t *find_last_frame(struct frame *frame, const uint8_t *start, const uint8_t *end,
                                      enum frame_kind kind)
{
    for (const uint8_t *at = end; at-- > start;)
        if (*at == kind &&
            frame_read(frame, at, (size_t)(end - at), &(struct error){ "" }) == FRAME_WHOLE)
            return at + frame->stored_size == end ? at : NULL;
    return NULL;
}

bool index_read_extent(struct file_extent *extent, int fd, off_t size)
{
    uint8_t tail[TAIL_SIZE];
    ssize_t length = pread(fd, tail, sizeof tail, size - MIN(size, TAIL_SIZE));
    struct frame frame = { 0 };
    struct file_extent found = { 0 };
    const uint8_t *end = find_last_frame(&frame, tail, tail + MAX(length, 0), FRAME_END);
    struct number_reader body = end && find_last_frame(&frame, tail, end, FRAME_EXTENT)
                                    ? body_of(&frame)
                                    : (struct number_reader){ .failed = true };
    get_rows(&body, extent_form, &found, 1);
    bytes_free(&frame.body);
    if (body.failed || found.first_ns > found.last_ns || found.last_ns > LAST_POSITION_NS)
        return false;
    *extent = found;
    return true;
}
