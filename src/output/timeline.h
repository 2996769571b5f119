/* Writes a timeline in one of the trace formats. */
#pragma once

#include "model/slice.h"
#include "model/snapshot.h"
#include "output/stream.h"

struct trace_event {
    struct slice slice; /* untrusted until a writer has taken it */
    char op_name[OP_NAME_SIZE];
    uint64_t pid;
    uint64_t dropped; /* slices lost just before this one arrived */
};

/* A format sees each thread's slices in the order of time, properly nested, with clean names. Its
 * functions leave errors for `close` to find. */
struct trace_class {
    const char *extension;
    bool is_folder;
    void *(*open)(int fd); /* owns `fd`; null and errno if it fails */
    void (*begin)(void *state, const struct trace_event *event, unsigned depth);
    void (*end)(void *state, const struct trace_event *event); /* may be null */
    bool (*close)(void *state, uint64_t dropped);              /* in all; sets errno */
};

extern const struct trace_class perfetto_class, profinfer_class, ovni_class;

/* A file or folder that a timeline is going to be written to. */
struct trace_place {
    const struct trace_class *class;
    char *path;
    int fd;
    bool is_new;
};

/* Leaves what a file holds as it is for now. A folder must be empty. Sets errno. */
bool trace_place_open(struct trace_place *place, const struct trace_class *class, const char *path,
                      bool must_be_new);

/* The first of PATH, PATH-2, PATH-3... that is free, with the number before the extension. */
bool trace_place_open_free(struct trace_place *place, const struct trace_class *class,
                           const char *path);

/* Removes a place that is new and was not written to. */
void trace_place_close(struct trace_place *place);

struct trace_writer;

/* Never null: a failure is left for trace_close to tell. */
struct trace_writer *trace_open(struct trace_place *place);

/* Takes slices as they ended: an op before its graph, and a graph before its step. */
void trace_add(struct trace_writer *writer, const struct trace_event *event);

/* Counts slices that were lost after the last one. */
void trace_add_dropped(struct trace_writer *writer, uint64_t dropped);

/* Sets errno, and leaves no half-written file, if it fails. */
bool trace_close(struct trace_writer *writer);

/* For the formats. */

/* "decode", "prefill", "graph" or the name of an op. */
const char *trace_name(const struct trace_event *event);

/* "576x1536", as the tensors' table has it. */
struct shape_text {
    char text[96];
};
struct shape_text trace_shape(const struct slice_tensor *tensor);

/* Under sudo, what we make belongs to the calling user. */
void trace_give_to_caller(int fd);
int trace_open_folder(int dir, const char *path, bool *is_new);
