/* The event CSV of ProfInfer's tracer: a row for each start and each end. */
#include <inttypes.h>
#include <stdlib.h>

#include "output/csv.h"
#include "output/timeline.h"

enum { TYPE_DROPPED = 0, START_TO_END = 5 };

static const struct {
    const char *function;
    unsigned start_type;
} kinds[] = {
    [SLICE_STEP] = { "llama_decode", 10 },
    [SLICE_GRAPH] = { "ggml_backend_graph_compute_async", 30 },
    [SLICE_OP] = { "ggml_compute_forward", 20 },
};

struct profinfer {
    FILE *out;
    uint64_t dropped;      /* that rows have told */
    uint64_t pid, tid, ns; /* of the last row */
};

static void *profinfer_open(int fd)
{
    FILE *out = stream_open(fd);
    if (!out)
        return NULL;
    fputs("Function,PID,TID,CPU,Timestamp,Type,OP,Name,GUID,Tensor,Src0,Src1,Src2,ne0,ne1,ne2,ne3",
          out);
    for (int i = 0; i < SLICE_SOURCES; i++)
        fprintf(out, ",src%d_ne0,src%d_ne1,src%d_ne2,src%d_ne3", i, i, i, i);
    fputc('\n', out);
    struct profinfer *csv = xcalloc(1, sizeof *csv);
    csv->out = out;
    return csv;
}

static void write_shape(FILE *out, const struct slice_tensor *tensor)
{
    fprintf(out, ",%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64, tensor->shape[0],
            tensor->shape[1], tensor->shape[2], tensor->shape[3]);
}

/* All but the first column. */
static void write_row(FILE *out, uint64_t pid, const struct slice *slice, uint64_t ns,
                      unsigned type)
{
    fprintf(out, ",%" PRIu64 ",%u,%d,%" PRIu64 ",%u,%u,", pid, slice->tid, (int32_t)slice->cpu, ns,
            type, slice->op);
    csv_write_text(out, slice->name);
    for (size_t i = 0; i < sizeof slice->guid; i++)
        fprintf(out, "%c%u", i ? '|' : ',', slice->guid[i]);
    fprintf(out, ",0x%" PRIx64, slice->tensor.address);
    for (int i = 0; i < SLICE_SOURCES; i++)
        fprintf(out, ",0x%" PRIx64, slice->sources[i].address);
    write_shape(out, &slice->tensor);
    for (int i = 0; i < SLICE_SOURCES; i++)
        write_shape(out, &slice->sources[i]);
    fputc('\n', out);
}

static void write_dropped(struct profinfer *csv, uint64_t dropped)
{
    if (!dropped)
        return;
    struct slice gap = { .tid = csv->tid, .cpu = UINT32_MAX, .tensor.shape[0] = (int64_t)dropped };
    fputs("dropped", csv->out);
    write_row(csv->out, csv->pid, &gap, csv->ns, TYPE_DROPPED);
    csv->dropped += dropped;
}

static void write_edge(struct profinfer *csv, const struct timeline_event *event, bool is_end)
{
    const struct slice *slice = &event->slice;
    csv->pid = event->pid;
    csv->tid = slice->tid;
    csv->ns = is_end ? slice->end_ns : slice->start_ns;
    write_dropped(csv, is_end ? 0 : event->dropped);
    fprintf(csv->out, "%s (%s)", kinds[slice->kind].function, is_end ? "end" : "start");
    write_row(csv->out, csv->pid, slice, csv->ns,
              kinds[slice->kind].start_type + (is_end ? START_TO_END : 0));
}

static void profinfer_begin(void *csv, const struct timeline_event *event, unsigned depth)
{
    (void)depth;
    write_edge(csv, event, false);
}

static void profinfer_end(void *csv, const struct timeline_event *event)
{
    write_edge(csv, event, true);
}

static bool profinfer_close(void *state, uint64_t dropped)
{
    struct profinfer *csv = state;
    FILE *out = csv->out;
    write_dropped(csv, dropped - csv->dropped);
    free(csv);
    return stream_close(out);
}

const struct timeline_class profinfer_class = {
    .extension = ".csv",
    .open = profinfer_open,
    .begin = profinfer_begin,
    .end = profinfer_end,
    .close = profinfer_close,
};
