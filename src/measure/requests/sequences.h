/* Follows the sequences of one context by their tokens' positions, and so tells prompts from
 * generation and drafts, and one request from the next. */
#pragma once

#include "measure/requests/prompts.h"
#include "model/snapshot.h"

/* What one call has done so far. */
struct call_tokens {
    uint64_t decode, prefill, cached, drafted, accepted, sequences;
    uint64_t placed, positions; /* the tokens that were followed, and the sum of their positions */
    uint64_t depth;             /* the positions that its generating sequences reached, summed */
    uint64_t shifts;
    bool inferred;
    bool checks_draft;
    bool is_unfollowed; /* it had sequences that could not be told apart */
};

struct sequence {
    struct request request;
    uint32_t stream;
    uint32_t next;        /* the position after its last token */
    uint32_t call_from;   /* the first position of its latest call */
    uint64_t call, graph; /* the latest that it was in */
    uint32_t passed_over; /* calls since then that could have had it */
    uint64_t generating_since_ns;
    uint32_t new_prompt, new_decode; /* in the graph and in the call that are under way */
    uint32_t image_tokens;           /* that its latest span had, all at one position */
    uint32_t small_pieces;           /* of its prompt, in a row */
    bool has_prompt_end;             /* a token of its prompt has been sampled from */
    bool scores_prompt;              /* as for embeddings: all of them are */
    bool has_draft; /* its latest call checked one, which the next tells the fate of */
    bool is_joined; /* it began before we came */
};

enum { MOST_ENDED = 4096 };

/* Where the figures of requests go, which all contexts share. */
struct request_log {
    struct tokens *tokens;
    uint64_t last_id;
    LIST_OF(struct request) ended;
};

/* Forgets the oldest. */
void request_log_trim(struct request_log *log, size_t kept);

/* Zeroed, it has seen nothing. */
struct sequences {
    LIST_OF(struct sequence) all; /* some have ended, and may yet go on after a pause */
    struct prompts prompts;
    uint64_t calls, graphs;
    uint64_t most_at_once; /* sequences in one call */
    struct call_tokens call;
    bool has_missed_calls; /* so that a sequence may be met in mid-course */
    bool has_images;       /* so positions are fewer than tokens */
    bool follows_encoder;  /* whose results the next call may read, while all else waits */
    bool has_shifted;      /* the cache has been rearranged since the last call */
};

void sequences_take_graph(struct sequences *sequences, const struct graph_tokens *graph,
                          uint64_t call_start_ns, struct request_log *log);

/* Returns what the call has done. */
struct call_tokens sequences_end_call(struct sequences *sequences, uint64_t now_ns,
                                      struct request_log *log);

/* Forgets a call that did not end, if there was one. */
void sequences_drop_call(struct sequences *sequences);

/* Ends the requests that have had no token for a while, though they could have. `busy_ns` is when
 * the context last worked. With a `now_ns` of NEVER it ends all. */
void sequences_end_idle(struct sequences *sequences, uint64_t busy_ns, uint64_t now_ns,
                        struct request_log *log);

void sequences_free(struct sequences *sequences);
