/* The event CSV of ProfInfer's tracer: a row for each start and each end. */
#include <inttypes.h>

#include "output/csv.h"
#include "output/trace.h"

enum { TYPE_DROPPED = 0, START_TO_END = 5 };

static const struct {
    const char *function;
    unsigned start_type;
} kinds[] = {
    [SLICE_STEP] = { "llama_decode", 10 },
    [SLICE_GRAPH] = { "ggml_backend_graph_compute_async", 30 },
    [SLICE_OP] = { "ggml_compute_forward", 20 },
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
    return out;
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

static void profinfer_begin(void *out, const struct trace_event *event, unsigned depth)
{
    (void)depth;
    const struct slice *slice = &event->slice;
    if (event->dropped) {
        struct slice gap = { .tid = slice->tid, .cpu = slice->cpu };
        gap.tensor.shape[0] = (int64_t)event->dropped;
        fputs("dropped", out);
        write_row(out, event->pid, &gap, slice->start_ns, TYPE_DROPPED);
    }
    fprintf(out, "%s (start)", kinds[slice->kind].function);
    write_row(out, event->pid, slice, slice->start_ns, kinds[slice->kind].start_type);
}

static void profinfer_end(void *out, const struct trace_event *event)
{
    const struct slice *slice = &event->slice;
    fprintf(out, "%s (end)", kinds[slice->kind].function);
    write_row(out, event->pid, slice, slice->end_ns, kinds[slice->kind].start_type + START_TO_END);
}

static bool profinfer_close(void *out, uint64_t dropped)
{
    (void)dropped;
    return stream_close(out);
}

const struct trace_class profinfer_class = {
    .extension = ".csv",
    .open = profinfer_open,
    .begin = profinfer_begin,
    .end = profinfer_end,
    .close = profinfer_close,
};
