/* Slices arrive as they end, and every format wants them as they begin. So each thread's slices
 * wait here for their step, and are then sorted and made to nest. */
#include "output/timeline.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

enum { MOST_WAITING = 65536, MOST_TRACKS = 4096, MOST_DEPTH = 8, MOST_DEVICES = 64 };

struct track {
    uint64_t pid, tid;
    uint64_t clock_ns; /* nothing may begin before this */
    LIST_OF(struct timeline_event) waiting;
};

struct timeline_writer {
    const struct timeline_class *class;
    struct destination *destination;
    int fd;
    void *state;
    int cause; /* of a failure to open */
    LIST_OF(struct track) tracks;
    char devices[MOST_DEVICES][DEVICE_NAME_SIZE];
    size_t waiting;
    uint64_t dropped;
};

const char *timeline_name(const struct timeline_event *event)
{
    if (event->slice.kind == SLICE_OP)
        return event->op_name;
    return phase_names[event->slice.kind == SLICE_STEP ? event->slice.phase : PHASE_GRAPH];
}

struct shape_text timeline_shape(const struct slice_tensor *tensor)
{
    struct shape_text shape;
    size_t dimensions = COUNT_OF(tensor->shape), used = 0;
    while (dimensions > 2 && tensor->shape[dimensions - 1] == 1)
        dimensions--;
    for (size_t i = 0; i < dimensions; i++)
        used += snprintf(shape.text + used, sizeof shape.text - used, "%s%" PRId64, i ? "x" : "",
                         tensor->shape[i]);
    return shape;
}

static int compare_starts(const void *left, const void *right)
{
    const struct slice *a = &(*(const struct timeline_event *const *)left)->slice;
    const struct slice *b = &(*(const struct timeline_event *const *)right)->slice;
    if (a->start_ns != b->start_ns)
        return a->start_ns < b->start_ns ? -1 : 1;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    return (a > b) - (a < b);
}

static bool holds(const struct slice *outer, const struct slice *inner)
{
    if (outer->kind == SLICE_OP)
        return false;
    return inner->end_ns <= outer->end_ns
               ? outer->kind < inner->kind || inner->start_ns < outer->end_ns
               : outer->kind < inner->kind && inner->start_ns < outer->end_ns;
}

static void end_slice(struct timeline_writer *writer, struct track *track,
                      const struct timeline_event *event)
{
    track->clock_ns = event->slice.end_ns;
    if (writer->class->end)
        writer->class->end(writer->state, event);
}

static void write_track(struct timeline_writer *writer, struct track *track)
{
    size_t count = track->waiting.count;
    struct timeline_event **order = xcalloc(count, sizeof *order), *open[MOST_DEPTH];
    for (size_t i = 0; i < count; i++)
        order[i] = &track->waiting.at[i];
    qsort(order, count, sizeof *order, compare_starts);

    unsigned depth = 0;
    for (size_t i = 0; i < count; i++) {
        struct slice *slice = &order[i]->slice;
        while (depth && (depth == MOST_DEPTH || !holds(&open[depth - 1]->slice, slice)))
            end_slice(writer, track, open[--depth]);
        uint64_t latest = depth ? open[depth - 1]->slice.end_ns : UINT64_MAX;
        track->clock_ns = slice->start_ns = CLAMP(slice->start_ns, track->clock_ns, latest);
        slice->end_ns = CLAMP(slice->end_ns, slice->start_ns, latest);
        writer->class->begin(writer->state, order[i], depth);
        open[depth++] = order[i];
    }
    while (depth)
        end_slice(writer, track, open[--depth]);
    free(order);
    writer->waiting -= count;
    LIST_FREE(track->waiting);
}

static void write_tracks(struct timeline_writer *writer)
{
    FOR_EACH (track, writer->tracks)
        write_track(writer, track);
}

/* A back end's graph as one op, such as [CUDA], is time that its thread has waited. */
static uint32_t track_number(struct timeline_writer *writer, const struct timeline_event *event)
{
    if (!event->device[0] || event->op_name[0] == '[' || strcmp(event->device, CPU_DEVICE) == 0)
        return event->slice.tid;
    uint32_t index = 0;
    while (index < MOST_DEVICES - 1 && writer->devices[index][0] &&
           strcmp(writer->devices[index], event->device) != 0)
        index++;
    TEXT_SET(writer->devices[index], event->device);
    return FIRST_DEVICE_TRACK + index;
}

static struct track *track_of(struct timeline_writer *writer, const struct timeline_event *event)
{
    uint32_t tid = track_number(writer, event);
    for (size_t i = writer->tracks.count; i--;) {
        struct track *track = &writer->tracks.at[i];
        if (track->tid == tid && track->pid == event->pid)
            return track;
    }
    if (writer->tracks.count == MOST_TRACKS)
        return NULL;
    struct track *track = LIST_ADD(writer->tracks);
    *track = (struct track){ .pid = event->pid, .tid = tid };
    return track;
}

void timeline_add(struct timeline_writer *writer, const struct timeline_event *event)
{
    const struct slice *slice = &event->slice;
    bool is_sound = slice->kind <= SLICE_OP && slice->phase < PHASES && slice->tid <= INT32_MAX &&
                    slice->start_ns <= slice->end_ns && slice->end_ns <= INT64_MAX;
    struct track *track = is_sound && writer->state ? track_of(writer, event) : NULL;
    writer->dropped += event->dropped + !track;
    if (!track)
        return;
    struct timeline_event *kept = LIST_ADD(track->waiting);
    *kept = *event;
    kept->slice.tid = (uint32_t)track->tid;
    text_clean(kept->slice.name, sizeof slice->name, slice->name, sizeof slice->name);
    writer->waiting++;
    if (slice->kind == SLICE_STEP) {
        memset(kept->slice.guid, 0, sizeof slice->guid); /* left over from its last graph */
        write_track(writer, track);
        FOR_EACH (other, writer->tracks)
            if (other->tid >= FIRST_DEVICE_TRACK && other->pid == event->pid)
                write_track(writer, other);
    } else if (writer->waiting >= (slice->kind == SLICE_GRAPH ? MOST_WAITING / 2 : MOST_WAITING)) {
        /* Their steps were dropped, or ended on other threads. A graph's end is the better cut. */
        write_tracks(writer);
    }
}

void timeline_add_request(struct timeline_writer *writer, uint64_t pid,
                          const struct request *request)
{
    bool has_arrival = request->arrived_ns <= INT64_MAX && request->total_ns <= INT64_MAX;
    bool has_begun = request->began_ns <= INT64_MAX;
    uint64_t latest_ns = has_begun && request->latest_ns <= INT64_MAX ? request->latest_ns : 0;
    /* The steps of one that was cancelled may outlast its client's wait. */
    uint64_t end_ns = MAX(has_arrival ? request->arrived_ns + request->total_ns : 0, latest_ns);
    uint64_t start_ns = has_arrival ? request->arrived_ns : request->began_ns;
    if (start_ns >= end_ns || !writer->state || !writer->class->request)
        return;
    uint64_t began_ns = CLAMP(request->began_ns, start_ns, end_ns);
    uint64_t last_ns = request->state == REQUEST_DONE ? MAX(latest_ns, began_ns) : end_ns;
    /* With tokens and no first one, its prompt was read before we came. */
    bool has_no_prompt = request->first_token_ns == UNKNOWN && figure(request->decode_tokens) > 0;
    uint64_t prompt_ns = has_no_prompt ? 0 : MIN(request->first_token_ns, last_ns - began_ns);
    const uint64_t edges_ns[] = { start_ns, began_ns, began_ns + prompt_ns, last_ns, end_ns };
    writer->class->request(writer->state, pid, request, edges_ns);
}

void timeline_add_dropped(struct timeline_writer *writer, uint64_t dropped)
{
    writer->dropped += dropped;
}

struct timeline_writer *timeline_open(const struct timeline_class *class,
                                      struct destination *destination)
{
    struct timeline_writer *writer = xcalloc(1, sizeof *writer);
    writer->class = class;
    writer->destination = destination;
    writer->fd = destination_begin(destination);
    if (writer->fd >= 0)
        writer->state = class->open(fcntl(writer->fd, F_DUPFD_CLOEXEC, 0));
    writer->cause = errno;
    return writer;
}

bool timeline_close(struct timeline_writer *writer, struct error *cause)
{
    write_tracks(writer);
    errno = writer->cause;
    bool written = writer->state && writer->class->close(writer->state, writer->dropped);
    written = destination_end(writer->destination, writer->fd, written, cause);
    LIST_FREE(writer->tracks);
    free(writer);
    return written;
}
