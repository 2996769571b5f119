/* Writes a timeline in one of the trace formats. */
#pragma once

#include "model/slice.h"
#include "model/snapshot.h"
#include "output/stream.h"

struct timeline_event {
    struct slice slice; /* untrusted until a writer has taken it */
    char op_name[OP_NAME_SIZE];
    uint64_t pid;
    uint64_t dropped; /* slices lost just before this one arrived */
};

/* A format sees each thread's slices in the order of time, properly nested, with clean names. Its
 * functions leave errors for `close` to find. */
struct timeline_class {
    const char *extension;
    bool is_folder;
    void *(*open)(int fd); /* owns `fd`; null and errno if it fails */
    void (*begin)(void *state, const struct timeline_event *event, unsigned depth);
    void (*end)(void *state, const struct timeline_event *event); /* may be null */
    bool (*close)(void *state, uint64_t dropped);                 /* in all; sets errno */
};

extern const struct timeline_class perfetto_class, profinfer_class, ovni_class;

/* A file or folder that a timeline is going to be written to. */
struct timeline_place {
    const struct timeline_class *class;
    char *path;
    int fd;
    bool is_new;
};

/* Leaves what a file holds as it is for now. A folder must be empty. Sets errno. */
bool timeline_place_open(struct timeline_place *place, const struct timeline_class *class,
                         const char *path, bool must_be_new);

/* The first of PATH, PATH-2, PATH-3... that is free, with the number before the extension. */
bool timeline_place_open_free(struct timeline_place *place, const struct timeline_class *class,
                              const char *path);

/* Removes a place that is new and was not written to. */
void timeline_place_close(struct timeline_place *place);

struct timeline_writer;

/* Never null: a failure is left for timeline_close to tell. */
struct timeline_writer *timeline_open(struct timeline_place *place);

/* Takes slices as they ended: an op before its graph, and a graph before its step. */
void timeline_add(struct timeline_writer *writer, const struct timeline_event *event);

/* Counts slices that were lost after the last one. */
void timeline_add_dropped(struct timeline_writer *writer, uint64_t dropped);

/* Sets errno, and leaves no half-written file, if it fails. */
bool timeline_close(struct timeline_writer *writer);

/* For the formats. */

/* "decode", "prefill", "graph" or the name of an op. */
const char *timeline_name(const struct timeline_event *event);

/* "576x1536", as the tensors' table has it. */
struct shape_text {
    char text[96];
};
struct shape_text timeline_shape(const struct slice_tensor *tensor);

/* Under sudo, what we make belongs to the calling user. */
void timeline_give_to_caller(int fd);
int timeline_open_folder(int dir, const char *path, bool *is_new);
