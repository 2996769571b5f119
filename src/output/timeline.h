/* Writes a timeline in one of the trace formats. */
#pragma once

#include "model/slice.h"
#include "model/snapshot.h"
#include "output/destination.h"
#include "output/stream.h"

struct timeline_event {
    struct slice slice; /* untrusted until a writer has taken it */
    char op_name[OP_NAME_SIZE], device[DEVICE_NAME_SIZE];
    uint64_t pid;
    uint64_t dropped; /* slices lost just before this one arrived */
};

/* A request's arrival, its first step, its first token, its last step and its end, in that order.
 */
enum { REQUEST_EDGES = 5 };

/* A format sees each thread's slices in the order of time, properly nested, with clean names. Its
 * functions leave errors for `close` to find. */
struct timeline_class {
    const char *extension;
    bool is_folder;
    void *(*open)(int fd); /* owns `fd`; null and errno if it fails */
    void (*begin)(void *state, const struct timeline_event *event, unsigned depth);
    void (*end)(void *state, const struct timeline_event *event); /* may be null */
    /* May be null. Timelines get shared, so it must leave the client out. */
    void (*request)(void *state, uint64_t pid, const struct request *request,
                    const uint64_t edges_ns[REQUEST_EDGES]);
    bool (*close)(void *state, uint64_t dropped); /* in all; sets errno */
};

extern const struct timeline_class perfetto_class, profinfer_class, ovni_class;

struct timeline_writer;

/* Never null: a failure is left for timeline_close to tell. */
struct timeline_writer *timeline_open(const struct timeline_class *class,
                                      struct destination *destination);

/* Takes slices as they ended: an op before its graph, and a graph before its step. */
void timeline_add(struct timeline_writer *writer, const struct timeline_event *event);

/* Takes them in any order. A format with no place for requests leaves them out. */
void timeline_add_request(struct timeline_writer *writer, uint64_t pid,
                          const struct request *request);

/* Counts slices that were lost after the last one. */
void timeline_add_dropped(struct timeline_writer *writer, uint64_t dropped);

/* If it fails, an old file stays as it was, and no half-written one is left. */
bool timeline_close(struct timeline_writer *writer, struct error *cause);

/* For the formats. */

/* Each GPU's ops are on a track of their own, whose number is above that of any thread. */
enum { FIRST_DEVICE_TRACK = 1 << 22 };

/* "decode", "prefill", "graph" or the name of an op. */
const char *timeline_name(const struct timeline_event *event);

/* "576x1536", as the tensors' table has it. */
struct shape_text {
    char text[96];
};
struct shape_text timeline_shape(const struct slice_tensor *tensor);
