/* Running totals at one instant. A delta is the same struct, with the totals subtracted.
 * Any single figure may be UNKNOWN, all text is clean, and enum values are kept in recordings. */
#pragma once

#include "model/gpu.h"
#include "model/histogram.h"
#include "model/history.h"
#include "model/invocation.h"
#include "model/machine.h"
#include "model/memory.h"
#include "model/request.h"
#include "model/schema.h"
#include "model/step_group.h"
#include "util/error.h"
#include "util/list.h"

enum { OP_NAME_SIZE = 40, NO_LAYER = 1000000, ALL_THREADS = 0, MOST_ENGINE_INDEXES = 256 };

/* Where an op ran, besides a GPU by ggml's name for it. A device that is not known is empty. */
#define CPU_DEVICE "CPU"
#define NO_DEVICE "(between)"
#define META_DEVICE "Meta" /* several that each have a part of every tensor, and work at once */

/* A device's wait for commands inside a graph, and a graph's time in which no device had work. */
#define IDLE_OP "[idle]"
#define BETWEEN_OP "[copy, wait]"

enum run_state {
    RUN_WAITING, /* for an engine: only the clocks, `targets` and the texts mean anything */
    RUN_RUNNING,
    RUN_STOPPED,
    RUN_EXITED, /* the last snapshot of its generation */
};

enum run_end { END_UNEXPLAINED, END_EXIT, END_SIGNAL, END_OUT_OF_MEMORY };

/* Who is watched, how, and why a panel is empty. */
struct run {
    COUNTER elapsed_ns; /* a monotonic clock; in a delta, the length of the interval */
    GAUGE wall_ns;      /* since 1970 */
    GAUGE generation;   /* changes when the totals start again, as with another engine */
    /* Engines that are watched at once have an index each, from 0, with its own series of
     * snapshots. After its engine has gone, an index reports RUN_WAITING until it is reused. */
    GAUGE engine_index;
    GAUGE is_partial; /* 1 if the interval goes on, or has more reports, for other engines */
    GAUGE state;
    GAUGE end, exit_status, end_signal; /* UNKNOWN until the process has ended */
    GAUGE pid;
    COUNTER cpu_ns;        /* of all its threads, also those that have no row */
    GAUGE compute_threads; /* that share the ops */
    GAUGE model_bytes;
    GAUGE load_ns, is_loading; /* an estimate, for an engine that started before our eyes */
    TEXT host[48];             /* the device, if there are several, */
    TEXT link[16];             /* and "connecting" or "lost" while it has nothing to give */
    GAUGE is_late;             /* 1: its first steps may be missing, as source_why says */
    GAUGE has_gpu_code;        /* 1: it has loaded a back end for some device */
    GAUGE is_unoptimised;      /* 1: its CPU kernels were compiled with -O0 */
    GAUGE waits_for_ops;       /* 1: a GPU's ops were timed by waiting after each */
    TEXT name[32];
    TEXT engine[32];  /* "llama.cpp", "ollama", "ggml", or empty for a process with no ggml */
    TEXT version[48]; /* of ggml */
    TEXT model[128];  /* the name that ollama or the router has for it, or else its file's */
    TEXT model_file[128];
    TEXT simd[128];  /* each X for which ggml_cpu_has_X is true, spaced; "none"; empty if unknown */
    TEXT source[16]; /* "bpf", "preload" or "procfs" */
    TEXT source_why[MESSAGE_SIZE]; /* why nothing better is in use */
    /* Set when a panel can have no figures: the cause, and what to do. */
    TEXT tokens_why[MESSAGE_SIZE], ops_why[MESSAGE_SIZE], threads_why[MESSAGE_SIZE];
    TEXT syscalls_why[MESSAGE_SIZE], functions_why[MESSAGE_SIZE];
    TEXT gpu_ops_why[MESSAGE_SIZE]; /* a GPU's work is one row: what to do to get its ops */
    TEXT memory_why[MESSAGE_SIZE];  /* some parts are not told apart from `other` */
};

/* Counted at the end of each step, never sampled. All UNKNOWN when there are no probes. */
struct tokens {
    COUNTER decode, prefill;       /* UNKNOWN too in a program that has had graphs but no token */
    COUNTER decode_ns, prefill_ns; /* in steps that had such tokens; a mixed step is in both */
    COUNTER mixed_steps, mixed_ns;
    COUNTER inferred_steps; /* whose split into decode and prefill is an estimate */
    COUNTER sequences;      /* summed over the decode and prefill steps, */
    COUNTER sequence_steps; /* which are so many. The tally's count may be a step ahead */
    COUNTER graphs;         /* whole graphs, however many back ends shared them */
    COUNTER between_ns;     /* outside the model, between the steps of a generation */
    COUNTER first_tokens, first_token_ns; /* prompts completed, and their summed time */
    GAUGE open_step_ns;                   /* the age of the step under way, or 0 */
    GAUGE open_decode, open_prefill;      /* its tokens */

    /* UNKNOWN too where the tokens' positions cannot be had. */
    COUNTER cached;                            /* prompt tokens that were in the KV cache already */
    COUNTER drafted, accepted;                 /* that the served model checked, and kept */
    COUNTER requests;                          /* that have ended */
    COUNTER reprocessed;                       /* prompt tokens that an earlier prompt had too */
    COUNTER shifts, shift_ns;                  /* of a full context, and the steps that had one */
    COUNTER small_batches, small_batch_tokens; /* graphs that took a long prompt in tiny pieces */
    COUNTER depth;  /* the positions of the generating sequences, summed over steps */
    COUNTER gap_ns; /* the sum of `gap_latency` */
    struct histogram first_token_latency;
    struct histogram gap_latency; /* from one token of a request to its next */

    /* Estimates of what the served model had to read and to compute. Operations are in thousands,
     * so that the sums last for years, and a multiplication with its addition counts as two. */
    COUNTER decode_steps, weight_bytes, cache_bytes; /* steps that only generated */
    COUNTER decode_int8_kops, decode_float_kops;
    COUNTER unsized_steps; /* further steps with decode tokens, whose work is not known */
    COUNTER sized_mixed_steps, mixed_bytes, mixed_int8_kops, mixed_float_kops;
    /* Graphs with prompt tokens, those of mixed steps too. */
    COUNTER prefill_graphs, sized_prefill, prefill_bytes, prefill_int8_kops, prefill_float_kops;

    /* UNKNOWN too where the engine's clients cannot be seen. */
    GAUGE waiting;            /* clients whose request has not begun */
    COUNTER queued, queue_ns; /* requests whose arrival was seen, and their time in the queue */
};

/* The steps of one phase. Its ops' calls and totals are estimates when traced < steps, and its
 * layers' and tensors' when detailed < steps. */
struct steps {
    KEY phase;
    COUNTER steps, ns;
    COUNTER traced, detailed;
    COUNTER unsampled;   /* steps that no op figure stands for, because none like them was traced */
    COUNTER early_fills; /* times that ops were estimated for a step that had not ended */
    struct histogram latency;
};

/* What watching costs, and what it missed. */
struct cost {
    COUNTER probes_ns;  /* added to the engine's steps */
    COUNTER monitor_ns; /* our own CPU time */
    COUNTER lost;       /* ops and steps that could not be counted */
    COUNTER dropped;    /* timeline slices that did not fit the buffer */
};

/* Already scaled up to all steps. A back end whose ops are not timed is one op, like "[CUDA]". */
struct op {
    KEY phase;
    KEY_TEXT name[OP_NAME_SIZE];
    KEY_TEXT device[DEVICE_NAME_SIZE];
    COUNTER calls, ns;
    struct histogram latency;
};

struct layer {
    KEY phase;
    KEY layer; /* or NO_LAYER */
    KEY_TEXT device[DEVICE_NAME_SIZE];
    COUNTER calls, ns;
};

/* The graph nodes that do the same job in each layer. */
struct tensor {
    KEY phase;
    KEY_TEXT op[OP_NAME_SIZE];
    KEY_TEXT role[48];         /* "ffn_up", "attn_q" */
    KEY_TEXT weight_type[16];  /* "q4_0"; empty if the op has no weights */
    KEY_TEXT weight_shape[40]; /* "576x1536" */
    KEY_TEXT device[DEVICE_NAME_SIZE];
    KEY is_repacked; /* 1: the CPU's back end rearranged the weights; UNKNOWN for other ops */
    TEXT shape[48];  /* of a recent result */
    GAUGE nodes;
    COUNTER calls, ns;
    COUNTER flops, weight_bytes; /* UNKNOWN but for matrix multiplications */
};

/* Of `routed` tokens that were looked at in a layer, `chosen` went to this expert. */
struct expert {
    KEY layer, expert;
    COUNTER chosen;
};

struct router {
    KEY layer;
    GAUGE experts;
    COUNTER routed;
};

/* A thread that has ended may stay in the list. Its seen_ns no longer grows. */
struct thread {
    KEY tid, start_ticks; /* the second tells a reused id */
    TEXT name[32];
    GAUGE core;
    COUNTER seen_ns; /* the time that the other totals cover */
    COUNTER run_ns, wait_ns;
    COUNTER user_ns, system_ns; /* in whole clock ticks: good for splitting run_ns */
    COUNTER voluntary, forced;
};

/* Sampled, so always an estimate. Time blocked outside any call has the name NO_SYSCALL. */
struct syscall {
    KEY tid; /* or ALL_THREADS for the total, which includes threads that have ended */
    KEY_TEXT name[32];
    COUNTER blocked_ns;
};

#define NO_SYSCALL "(no syscall)"

/* An inference process that could be watched. */
struct target {
    KEY pid;
    TEXT name[32], user[32], engine[32], version[48], model[128];
    GAUGE cpu_permille; /* of one core */
};

/* Lists are in the order of their keys, once snapshot_sort has run. */
struct snapshot {
    struct run run;
    struct tokens tokens;
    struct cost cost;
    struct setup setup;
    struct invocation invocation;
    struct machine machine;
    struct reload reload;
    struct waits waits;
    struct stamp stamp;
    LIST_OF(struct request) requests;
    LIST_OF(struct client) clients;
    LIST_OF(struct steps) steps;
    LIST_OF(struct op) ops;
    LIST_OF(struct layer) layers;
    LIST_OF(struct tensor) tensors;
    LIST_OF(struct router) routers;
    LIST_OF(struct expert) experts;
    LIST_OF(struct thread) threads;
    LIST_OF(struct syscall) syscalls;
    LIST_OF(struct reading) readings;
    LIST_OF(struct event) events;
    LIST_OF(struct function) functions;
    LIST_OF(struct thread_profile) profiles;
    LIST_OF(struct target) targets;
    LIST_OF(struct gpu) gpus;
    LIST_OF(struct step_group) step_groups;
    LIST_OF(struct allocation) allocations;
    LIST_OF(struct pool) pools;
    LIST_OF(struct recorded_finding) findings;
};

extern const char *const phase_names[PHASES];

/* Below MOST_ENGINE_INDEXES. */
size_t run_engine_index(const struct run *run);

/* Its model's name or, failing that, its process's. */
const char *run_title(const struct run *run);

/* Whether it is of an engine that is still there. */
bool run_is_present(const struct run *run);

/* These take a snapshot that is zeroed or in use, and reuse its memory. */
void snapshot_clear(struct snapshot *snapshot); /* no rows, every figure UNKNOWN */
void snapshot_copy(struct snapshot *to, const struct snapshot *from);
void snapshot_free(struct snapshot *snapshot);
void snapshot_swap(struct snapshot *one, struct snapshot *other);

/* The delta has every row of `later`, idle ones too. A row that `earlier` lacks, or a total that
 * it did not know, counts from zero. Both must be sorted. `delta` may be `later`. */
void snapshot_subtract(struct snapshot *delta, const struct snapshot *later,
                       const struct snapshot *earlier);

/* Adds a sorted delta to `sums`, which starts zeroed, and gives each counter that the delta knows
 * its sum so far. A list of the sums that has grown past `most_rows` starts again. */
void snapshot_accumulate(struct snapshot *delta, struct snapshot *sums, size_t most_rows);

void snapshot_sort(struct snapshot *snapshot);

/* A part's struct, or its `struct list`. */
void *snapshot_part(const struct snapshot *snapshot, const struct part *part);

/* Its rows, of which a struct is one. */
struct list snapshot_rows(const struct snapshot *snapshot, const struct part *part);

/* Whether it is a GPU's work, or the time round that. */
bool op_is_off_cpu(const struct op *op);

/* Whether it is all of a back end's work, such as [CUDA]. */
bool op_is_backend(const struct op *op);

/* Whether its ops are estimates, or with `by_node` its layers and tensors. */
bool steps_are_estimated(const struct steps *steps, bool by_node);

/* Never null: a phase with no row has had no steps. */
const struct steps *snapshot_steps(const struct snapshot *snapshot, enum phase phase);
