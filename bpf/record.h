/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the engine's side tells of each graph as it begins, of each call as it ends, and of what
 * happens in between: to llama's sequences, and on its clients' sockets. It only observes:
 * src/measure/requests works out what they mean. */
#pragma once

#include <stdint.h>

enum record_kind {
    RECORD_GRAPH,
    RECORD_CALL,
    RECORD_TRIM,
    RECORD_CLEAR,
    RECORD_RELEASE,
    RECORD_FREE,
    /* From here on they are of no context, and come as a struct short_record. */
    RECORD_LOAD,
    RECORD_COPY,
    RECORD_COPIED,
    RECORD_TEXT,     /* `tokens` is its length */
    RECORD_RECEIVED, /* a client's first bytes since it was last sent any, unread for `tokens` ms */
    RECORD_SENT,     /* the first since then */
    RECORD_CLOSED,   /* by the client */
    RECORD_SENDER,   /* a process of this machine has written to the engine's port */
};

/* A graph with more tokens takes several records. */
enum { RECORD_TOKENS = 64, MOST_RECORDED_TOKENS = 8192 };

/* Nothing generated is checked in a longer piece than this. */
enum { LONGEST_DRAFT = 128 };

/* llama's enum llm_graph_type. */
enum { GRAPH_OF_ENCODER = 1, GRAPH_OF_DRAFTING_HEAD = 3 };

/* A struct llama_ubatch is some counts, and then pointers to lists. */
enum { FIRST_LIST = 2, UBATCH_WORDS = 16 };

/* Which 64-bit words of it point to the lists that we need. While it is all zeros, every list is
 * recorded, as each of the first three, for the monitor to choose from. */
union ubatch_layout {
    struct {
        uint8_t positions, outputs, sequences, ids;
    };
    uint32_t whole;
};

#define UNREADABLE_UBATCH UINT32_MAX

enum {
    HAS_POSITIONS = 1,
    HAS_OUTPUTS = 2,
    HAS_SEQUENCES = 4,
    HAS_IDS = 8, /* only a prompt's, and never to leave our memory */
    FROM_UBATCH = 16,
    IS_LAST = 32, /* of its graph's records; no other has the bin */
};

struct graph_record {
    uint64_t memory;    /* the context's llama_memory_t */
    uint32_t outputs;   /* without a ubatch: how many tokens are sampled from */
    uint32_t sequences; /* the ubatch's count of distinct ones, if it has that */
    uint16_t first;     /* this record has `count` tokens, from this one on */
    uint8_t count, has;
    uint8_t list; /* while there is no layout, the word that points to these; otherwise 0 */
    uint8_t type, context_index;
    /* Positions from word 0, and then as graph_record_start says. */
    uint32_t words[4 * RECORD_TOKENS];
};

/* For comparing traced steps with others. `work_ns` is 0 if the call was not one whole step. */
struct call_record {
    uint64_t work_ns;
    uint32_t op_hits, traced;
};

/* As llama takes them: a negative sequence is all, and a negative position is no bound. */
struct change_record {
    int32_t sequence, from, to;
};

enum { PEER_SIZE = 16 };

/* The record's `context` tells the socket from others that are open, and its `call_start_ns` is
 * when that last sent before, or 0. */
struct socket_record {
    /* An IPv6 address, into which one of IPv4 is mapped; zeros on a Unix socket. Of a sender, its
     * thread's name; `tokens` is then its pid, if that is not the first thread. */
    uint8_t peer[PEER_SIZE] __attribute__((aligned(8)));
    uint16_t port; /* the client's, in network order */
};

/* `context` is llama's, or else the scheduler or the model. Of a trim or clear, it is its memory.
 * Only `size` bytes are stored. */
#define RECORD_HEAD                                                                                \
    uint64_t now_ns, call_start_ns, context;                                                       \
    uint32_t thread, tokens;                                                                       \
    uint16_t size;                                                                                 \
    uint8_t kind, bin

struct record {
    RECORD_HEAD;
    union {
        struct graph_record graph;
        struct call_record call;
        struct change_record change;
        struct socket_record socket;
    };
};

/* Small enough for the stack of a BPF program. */
struct short_record {
    RECORD_HEAD;
    struct socket_record socket;
};

/* A RECORD_SENT has its bytes in `tokens`. A stream's last chunk, or its "data: [DONE]", takes no
 * more than this even with TLS, and a token takes more. */
enum { END_BYTES = 48 };

/* Of any record but for its tokens. */
enum { RECORD_HEAD_SIZE = __builtin_offsetof(struct record, graph.words) };

_Static_assert(sizeof(struct short_record) == RECORD_HEAD_SIZE, "no record is shorter");

/* The word at which a list starts. Output flags take a byte each. */
static inline __attribute__((always_inline)) uint64_t graph_record_start(uint64_t count,
                                                                         uint32_t list)
{
    return count + (list > HAS_OUTPUTS ? (count + 3) / 4 : 0) + (list > HAS_SEQUENCES ? count : 0);
}

static inline __attribute__((always_inline)) uint32_t
graph_record_size(const struct graph_record *record)
{
    uint32_t lists = record->has & HAS_IDS ? 2 : record->has / HAS_SEQUENCES & 1;
    return RECORD_HEAD_SIZE +
           (graph_record_start(record->count, HAS_SEQUENCES) + lists * record->count) * 4;
}
