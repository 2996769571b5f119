/* An ovni trace: a folder with a stream of events for each thread. Slices are ovni's "marks". */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <json_object.h>
#include <linkhash.h>
#include <stdlib.h>
#include <unistd.h>

#include "output/timeline.h"
#include "util/file.h"
#include "util/text.h"

#define LOOM "ggmltop"

enum { MARK_TENSOR = SLICE_OP + 1, MARKS, MOST_LABELS = 65536, STREAM_VERSION = 1 };

static const char *const mark_titles[MARKS] = { "Step", "Graph", "Op", "Tensor" };

struct stream {
    uint64_t pid, tid, clock_ns;
};

struct ovni {
    int dir;
    int cause;                         /* of the first failure */
    struct json_object *labels[MARKS]; /* each label's value, from 1, by its text */
    LIST_OF(struct stream) streams;
    struct stream *current; /* only its file is open */
    FILE *out;
};

static void *ovni_open(int fd)
{
    struct ovni *ovni = xcalloc(1, sizeof *ovni);
    ovni->dir = fd;
    for (int type = 0; type < MARKS; type++)
        ovni->labels[type] = xcheck(json_object_new_object());
    return ovni;
}

static int64_t value_of(struct json_object *labels, const char *text)
{
    int count = json_object_object_length(labels);
    if (count >= MOST_LABELS && !json_object_object_get(labels, text))
        text = "(other)";
    struct json_object *value = json_object_object_get(labels, text);
    if (!value)
        json_object_object_add(labels, text, value = json_object_new_int(count + 1));
    return json_object_get_int(value);
}

static void note_failure(struct ovni *ovni)
{
    if (!ovni->cause)
        ovni->cause = errno ? errno : EIO;
}

/* A step at a time, following no link: the folders may belong to another user than we are. */
static FILE *open_file(struct ovni *ovni, const struct stream *stream, const char *name, int flags)
{
    char folders[3][32] = { "loom." LOOM };
    TEXT_FORMAT(folders[1], "proc.%" PRIu64, stream->pid);
    TEXT_FORMAT(folders[2], "thread.%" PRIu64, stream->tid);
    int fd = fcntl(ovni->dir, F_DUPFD_CLOEXEC, 0);
    for (size_t i = 0; i <= COUNT_OF(folders) && fd >= 0; i++) {
        int dir = fd;
        fd = i < COUNT_OF(folders)
                 ? file_open_folder(dir, folders[i], &(bool){ false })
                 : openat(dir, name, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC | flags, 0666);
        close(dir);
    }
    if (flags & O_EXCL)
        file_give_to_caller(fd);
    FILE *file = stream_open(fd);
    if (!file)
        note_failure(ovni);
    return file;
}

static void close_file(struct ovni *ovni, FILE *file)
{
    if (file && !stream_close(file))
        note_failure(ovni);
}

/* ovni keeps the machine's byte order. */
static void put_event(struct ovni *ovni, const char code[3], const void *payload, size_t size)
{
    if (!ovni->out)
        return;
    fputc(size ? (int)size - 1 : 0, ovni->out);
    fwrite(code, 1, 3, ovni->out);
    fwrite(&ovni->current->clock_ns, sizeof ovni->current->clock_ns, 1, ovni->out);
    if (size)
        fwrite(payload, 1, size, ovni->out);
}

static void switch_to(struct ovni *ovni, struct stream *stream, int flags)
{
    close_file(ovni, ovni->out);
    ovni->current = stream;
    ovni->out = open_file(ovni, stream, "stream.obs", flags);
}

static void start_stream(struct ovni *ovni, const struct timeline_event *event)
{
    struct stream *stream = LIST_ADD(ovni->streams);
    *stream = (struct stream){ event->pid, event->slice.tid, event->slice.start_ns };
    switch_to(ovni, stream, O_CREAT | O_EXCL);
    if (!ovni->out)
        return;
    fputs("ovni", ovni->out);
    fwrite(&(uint32_t){ STREAM_VERSION }, sizeof(uint32_t), 1, ovni->out);
    /* On no CPU in particular, started by no known thread, with no tag. */
    const int32_t start[4] = { -1, -1, 0, 0 };
    put_event(ovni, "OHx", start, sizeof start);
}

static void select_stream(struct ovni *ovni, const struct timeline_event *event)
{
    if (ovni->current && ovni->current->pid == event->pid && ovni->current->tid == event->slice.tid)
        return;
    FOR_EACH (stream, ovni->streams) {
        if (stream->pid == event->pid && stream->tid == event->slice.tid) {
            switch_to(ovni, stream, 0);
            return;
        }
    }
    start_stream(ovni, event);
}

static void put_mark(struct ovni *ovni, const char code[3], int32_t type, const char *label)
{
    struct __attribute__((packed)) {
        int64_t value;
        int32_t type;
    } mark = { value_of(ovni->labels[type], label), type };
    put_event(ovni, code, &mark, sizeof mark);
}

static void put_marks(struct ovni *ovni, const struct timeline_event *event, const char code[3],
                      uint64_t ns)
{
    const struct slice *slice = &event->slice;
    select_stream(ovni, event);
    ovni->current->clock_ns = ns;
    put_mark(ovni, code, (int32_t)slice->kind, timeline_name(event));
    if (slice->kind != SLICE_OP || !slice->tensor.address)
        return;
    char label[TENSOR_NAME_SIZE + (SLICE_SOURCES + 1) * sizeof(struct shape_text)];
    int used = sprintf(label, "%s %s", slice->name, timeline_shape(&slice->tensor).text);
    for (int i = 0; i < SLICE_SOURCES; i++)
        if (slice->sources[i].address)
            used += sprintf(label + used, "%s %s", i ? "," : " from",
                            timeline_shape(&slice->sources[i]).text);
    put_mark(ovni, code, MARK_TENSOR, label);
}

static void ovni_begin(void *ovni, const struct timeline_event *event, unsigned depth)
{
    (void)depth;
    put_marks(ovni, event, "OM[", event->slice.start_ns);
}

static void ovni_end(void *ovni, const struct timeline_event *event)
{
    put_marks(ovni, event, "OM]", event->slice.end_ns);
}

/* The emulator merges these over the streams, so one of them says it for all. */
static void describe_trace(const struct ovni *ovni, FILE *out)
{
    fputs(",\"loom_cpus\":[{\"index\":0,\"phyid\":0}],\"mark\":{", out);
    for (int type = 0; type < MARKS; type++) {
        struct json_object *texts = json_object_new_object();
        for (struct lh_entry *at = json_object_get_object(ovni->labels[type])->head; at;
             at = at->next)
            json_object_object_add(texts, json_object_get_string(lh_entry_v(at)),
                                   json_object_new_string(lh_entry_k(at)));
        fprintf(out, "%s\"%d\":{\"title\":\"%s\",\"chan_type\":\"stack\",\"labels\":%s}",
                type ? "," : "", type, mark_titles[type],
                json_object_to_json_string_ext(texts, JSON_C_TO_STRING_NOSLASHESCAPE));
        json_object_put(texts);
    }
    fputc('}', out);
}

static void finish_stream(struct ovni *ovni, struct stream *stream, uint64_t dropped)
{
    switch_to(ovni, stream, 0);
    put_event(ovni, "OHe", NULL, 0);
    FILE *out = open_file(ovni, stream, "stream.json", O_CREAT | O_EXCL);
    if (!out)
        return;
    fprintf(out,
            "{\"version\":3,\"ggmltop\":{\"dropped\":%" PRIu64 "},\"ovni\":{"
            "\"lib\":{\"version\":\"1.14.0\",\"commit\":\"ggmltop\"},"
            "\"require\":{\"ovni\":\"1.1.0\"},\"part\":\"thread\",\"loom\":\"" LOOM "\","
            "\"pid\":%" PRIu64 ",\"tid\":%" PRIu64 ",\"app_id\":1,\"finished\":1",
            dropped, stream->pid, stream->tid);
    if (stream == ovni->streams.at)
        describe_trace(ovni, out);
    fputs("}}\n", out);
    close_file(ovni, out);
}

static bool ovni_close(void *state, uint64_t dropped)
{
    struct ovni *ovni = state;
    FOR_EACH (stream, ovni->streams)
        finish_stream(ovni, stream, dropped);
    close_file(ovni, ovni->out);
    file_close(&ovni->dir);
    for (int type = 0; type < MARKS; type++)
        json_object_put(ovni->labels[type]);
    LIST_FREE(ovni->streams);
    int cause = ovni->cause;
    free(ovni);
    errno = cause;
    return !cause;
}

const struct timeline_class ovni_class = {
    .extension = "",
    .is_folder = true,
    .open = ovni_open,
    .begin = ovni_begin,
    .end = ovni_end,
    .close = ovni_close,
};
