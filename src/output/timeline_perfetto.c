/* Chrome's trace-event JSON, an event to a line. There are millions, so they are not built as
 * objects: json-c only quotes their text. */
#include <inttypes.h>
#include <json_object.h>
#include <stdlib.h>

#include "output/timeline.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/format.h"

/* Readers add a start and a length in floating point, and slices that touch would then overlap. */
enum { MARGIN_NS = 4 };

struct perfetto {
    FILE *out;
    struct json_object *text;
    uint64_t named_pid, named_track;
    const char *separator;
};

static void *perfetto_open(int fd)
{
    FILE *out = stream_open(fd);
    if (!out)
        return NULL;
    struct perfetto *perfetto = xcalloc(1, sizeof *perfetto);
    *perfetto = (struct perfetto){ out, json_object_new_string(""), UNKNOWN, 0, "" };
    fputs("{\"traceEvents\":[", out);
    return perfetto;
}

static const char *quoted(struct perfetto *perfetto, const char *text)
{
    if (!*text)
        return "\"\"";
    json_object_set_string(perfetto->text, text);
    return json_object_to_json_string_ext(perfetto->text, JSON_C_TO_STRING_NOSLASHESCAPE);
}

static void start_event(struct perfetto *perfetto, const struct timeline_event *event, char type,
                        const char *category, const char *name)
{
    uint64_t start = event->slice.start_ns;
    fprintf(perfetto->out,
            "%s\n{\"name\":%s,\"cat\":\"%s\",\"ph\":\"%c\",\"pid\":%" PRIu64
            ",\"tid\":%u,\"ts\":%" PRIu64 ".%03" PRIu64,
            perfetto->separator, quoted(perfetto, name), category, type, event->pid,
            event->slice.tid, start / NS_PER_US, start % NS_PER_US);
    perfetto->separator = ",";
}

static void write_step(struct perfetto *perfetto, const struct timeline_event *event)
{
    const struct slice *step = &event->slice;
    if (step->phase == PHASE_GRAPH) {
        fputs("}}", perfetto->out);
        return;
    }
    fprintf(perfetto->out, "\"decode\":%u,\"prefill\":%u}}", step->decode, step->prefill);
    if (step->end_ns == step->start_ns)
        return;
    double per_s = (double)NS_PER_S / (double)(step->end_ns - step->start_ns);
    start_event(perfetto, event, 'C', "tokens", "tokens/s");
    fprintf(perfetto->out, ",\"args\":{\"decode\":%s,\"prefill\":%s}}",
            format_exact(step->decode * per_s, UNIT_NUMBER).text,
            format_exact(step->prefill * per_s, UNIT_NUMBER).text);
}

static void write_tensors(struct perfetto *perfetto, const struct slice *op)
{
    if (op->tensor.address) {
        fprintf(perfetto->out, "\"tensor\":%s,\"shape\":\"%s\"", quoted(perfetto, op->name),
                timeline_shape(&op->tensor).text);
        for (int i = 0; i < SLICE_SOURCES; i++)
            if (op->sources[i].address)
                fprintf(perfetto->out, ",\"src%d\":\"%s\"", i,
                        timeline_shape(&op->sources[i]).text);
    }
}

static void perfetto_begin(void *state, const struct timeline_event *event, unsigned depth)
{
    static const char *const categories[] = { "step", "graph", "op" };
    struct perfetto *perfetto = state;
    const struct slice *slice = &event->slice;
    if (perfetto->named_pid != event->pid) {
        perfetto->named_pid = event->pid;
        start_event(perfetto, event, 'M', "__metadata", "process_name");
        fputs(",\"args\":{\"name\":\"ggml engine\"}}", perfetto->out);
    }
    if (slice->tid >= FIRST_DEVICE_TRACK &&
        perfetto->named_track != (event->pid << 32 | slice->tid)) {
        perfetto->named_track = event->pid << 32 | slice->tid;
        start_event(perfetto, event, 'M', "__metadata", "thread_name");
        fprintf(perfetto->out, ",\"args\":{\"name\":%s}}", quoted(perfetto, event->device));
    }
    if (event->dropped) {
        start_event(perfetto, event, 'i', "dropped", "dropped");
        fprintf(perfetto->out, ",\"s\":\"p\",\"args\":{\"slices\":%" PRIu64 "}}", event->dropped);
    }
    uint64_t ns = slice->end_ns - slice->start_ns;
    ns -= MIN(ns, MARGIN_NS * (depth + 1));
    start_event(perfetto, event, 'X', categories[slice->kind], timeline_name(event));
    fprintf(perfetto->out, ",\"dur\":%" PRIu64 ".%03" PRIu64 ",\"args\":{", ns / NS_PER_US,
            ns % NS_PER_US);
    if (slice->kind == SLICE_STEP) {
        write_step(perfetto, event);
        return;
    }
    if (slice->kind == SLICE_OP)
        write_tensors(perfetto, slice);
    fputs("}}", perfetto->out);
}

static void write_millis(FILE *out, const char *name, uint64_t ns)
{
    if (ns != UNKNOWN)
        fprintf(out, "\"%s_ms\":%s,", name, format_exact(figure(ns) / NS_PER_MS, UNIT_MILLIS).text);
}

static void write_request_figures(FILE *out, const struct request *request)
{
    const struct {
        const char *key;
        uint64_t value;
    } counts[] = {
        { "cached_tokens", request->cached_tokens },
        { "prompt_tokens", request->prompt_tokens },
        { "decode_tokens", request->decode_tokens },
        { "truncated_tokens", request->truncated_tokens },
        { "behind", request->behind },
    };
    write_millis(out, "total", request->total_ns);
    write_millis(out, "ttft", request->ttft_ns);
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        write_millis(out, time_part_names[part], request_part(request, part));
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        if (counts[i].value != UNKNOWN)
            fprintf(out, "\"%s\":%" PRIu64 ",", counts[i].key, counts[i].value);
    if (request->outcome < OUTCOMES)
        fprintf(out, "\"outcome\":\"%s\",", outcome_names[request->outcome]);
    fprintf(out, "\"estimated\":%s", request->estimated ? "true" : "false");
}

/* One end of an asynchronous slice. Those with the same id share a track, and nest on it. */
static void write_edge(struct perfetto *perfetto, uint64_t pid, const struct request *request,
                       char type, const char *name, uint64_t ns)
{
    const struct timeline_event at = { .slice = { .start_ns = ns, .tid = (uint32_t)pid },
                                       .pid = pid };
    start_event(perfetto, &at, type, "request", name);
    fprintf(perfetto->out, ",\"id2\":{\"local\":\"0x%" PRIx64 "\"},\"args\":{", request->id);
    if (type == 'b' && text_starts_with(name, "request"))
        write_request_figures(perfetto->out, request);
    fputs("}}", perfetto->out);
}

static void perfetto_request(void *state, uint64_t pid, const struct request *request,
                             const uint64_t edges_ns[REQUEST_EDGES])
{
    static const char *const stages[] = { "wait", "prompt", "generation" };
    char name[32];
    TEXT_FORMAT(name, "request %" PRIu64, request->id);
    write_edge(state, pid, request, 'b', name, edges_ns[0]);
    for (size_t i = 0; i < COUNT_OF(stages); i++) {
        if (edges_ns[i] < edges_ns[i + 1]) {
            write_edge(state, pid, request, 'b', stages[i], edges_ns[i]);
            write_edge(state, pid, request, 'e', stages[i], edges_ns[i + 1]);
        }
    }
    write_edge(state, pid, request, 'e', name, edges_ns[REQUEST_EDGES - 1]);
}

static bool perfetto_close(void *state, uint64_t dropped)
{
    struct perfetto *perfetto = state;
    FILE *out = perfetto->out;
    fprintf(out, "\n],\"displayTimeUnit\":\"ns\",\"otherData\":{\"dropped\":%" PRIu64 "}}\n",
            dropped);
    json_object_put(perfetto->text);
    free(perfetto);
    return stream_close(out);
}

const struct timeline_class perfetto_class = {
    .extension = ".json",
    .open = perfetto_open,
    .begin = perfetto_begin,
    .request = perfetto_request,
    .close = perfetto_close,
};
