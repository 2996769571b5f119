/* Counts a graph's spans in the tally, as ops like the CPU's that each have a device. */
#pragma once

#include "hook/reading.h"

enum { MOST_SPANS = 8192 };

struct device_span {
    uint64_t start_ns, ns; /* by the host's clock */
    uint64_t idle_ns;      /* before it, in which its device had no commands */
    uint64_t tensor;       /* or 0, and then it goes by its label */
    uint32_t label;        /* the hash of its first op's name and that tensor's */
    uint16_t nodes;        /* that were fused */
    uint8_t slot;
    bool may_go_on; /* from the one before, which had the same label */
};

struct device_spans {
    uint32_t count;
    bool is_incomplete; /* some are missing */
    struct device_span at[MOST_SPANS];
};

/* The engine's own functions. */
struct ggml_calls {
    const char *(*op_name)(uint32_t op);
    const char *(*buffer_name)(uint64_t buffer);
    bool (*buffer_is_host)(uint64_t buffer);
    void (*tensor_get)(uint64_t tensor, void *to, size_t offset, size_t size);
    void (*set_callback)(void *scheduler, void *callback, void *data);
    int (*copies)(void *scheduler);
    int (*backend_count)(void *scheduler);
    void *(*backend)(void *scheduler, int index);
    const char *(*backend_name)(void *backend);
    void (*wait_for_scheduler)(void *scheduler), (*wait_for_backend)(void *backend);
};

struct counting {
    struct tally *tally;
    struct thread_state *state;
    struct ggml_calls ggml;
    struct device_spans *spans;
    void *owner;                   /* of the graph: a scheduler or a back end */
    uint64_t foreign_ns;           /* spent in the program's own callback */
    uint64_t buffer;               /* of the latest op */
    char device[DEVICE_NAME_SIZE]; /* that has this buffer; empty for the host */
};

/* One way of timing a device's ops. One thread at a time uses any of them. */
struct timing_method {
    uint32_t backends;    /* a bit for each that it can time */
    uint32_t later_steps; /* that a timed step slows too */
    void (*begin)(struct counting *counting);
    /* Gives the spans their times, if the devices have finished. */
    void (*end)(bool has_finished, bool is_owner_alive);
    /* Gives each span its tensor and slot, and takes the method's own cost out. Returns false if
     * the spans cannot be counted, which they never can unless they `are_plausible`. */
    bool (*resolve)(struct counting *counting, bool are_plausible);
};

/* In a build by clang, a back end may be at work without being known. */
#define STAMPED_BACKENDS (1u << BACKEND_VULKAN | 1u << (BACKEND_SLOTS - 1))
#define DEVICE_BACKENDS ((1u << BACKEND_SLOTS) - (1u << BACKEND_VULKAN))

INLINE bool is_view(const struct settings *settings, uint32_t op)
{
    return op < OP_SLOTS && settings->empty_ops[op / 64] >> op % 64 & 1;
}

/* Leaves the name of a tensor's device in counting->device. */
void find_device(struct counting *counting, const struct tensor_copy *tensor);

/* A kind of op that begins with state->tensor, and the further tensors that were fused with it. */
struct device_op first_part(struct counting *counting);
void add_part(struct device_op *op, const struct settings *settings,
              const struct tensor_copy *tensor);
uint8_t device_slot(struct tally *tally, const struct device_op *op);

void count_span(struct counting *counting, const struct device_span *span);

/* `between_ns` of the graph's time was no device's. That and idle time are gaps in a timeline. */
void count_spans(struct counting *counting, uint64_t between_ns);
