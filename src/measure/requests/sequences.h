/* Follows the sequences of one context, and so tells prompts from generation and drafts, and one
 * request from the next. */
#pragma once

#include "measure/requests/activity.h"
#include "measure/requests/progress.h"
#include "measure/requests/prompts.h"
#include "model/snapshot.h"

/* What one call has done so far. */
struct call_tokens {
    uint64_t decode, prefill, drafted, sequences;
    uint64_t kept;              /* of the drafts that were checked before it */
    uint64_t generated;         /* the tokens of its generating sequences, kept or not */
    uint64_t placed, positions; /* the tokens that were followed, and the sum of their positions */
    uint64_t depth;             /* the positions that its generating sequences reached, summed */
    uint64_t shifts;
    bool inferred;
    bool checks_draft;
    bool is_unfollowed; /* it had sequences that could not be told apart */
};

struct token_counts {
    uint64_t decode, prefill, cached, drafted, accepted;
};

/* Why a request is over, if that is not because its sequence is done with it. */
enum cut { NOT_CUT, CUT_BY_LOST_RECORDS, CUT_WITH_CONTEXT, CUT_WITH_ENGINE };

enum { HOLDUPS = 6 };

/* What goes with a request until its client's whole wait is known. Until then the request's `id` is
 * a serial number, and its parts are those from its first step on. */
struct account {
    uint64_t id;          /* that people see, or 0 */
    uint64_t launched_ns; /* when the server gave it a slot, or 0 */
    uint64_t prepared_ns; /* since when the engine had only prepared its first step */
    uint64_t ready_ns;    /* the latest time at which it can have reached the engine */
    uint64_t sampled_ns;  /* by when its first token had been, or 0 */
    uint64_t released_ns; /* when the server took its slot back, or 0 */
    uint64_t charged_ns;  /* up to which its time is in its parts */
    struct holdup holdups[HOLDUPS];
    enum cut cut;
    bool is_settled;
};

struct sequence {
    struct request request;
    struct account account;
    struct progress progress;
    uint64_t released_ns;
    uint32_t call_prompt; /* its prompt's tokens in its latest call */
    uint32_t next;        /* the position after its last token */
    uint32_t held;        /* its tokens in the cache, which outlast its request */
    uint32_t call_from;   /* the first position of its latest call */
    uint32_t counted;     /* the position up to which generated tokens are known to be kept */
    uint64_t call;        /* the latest that it was in */
    uint32_t passed_over; /* calls since then that could have had it */
    uint64_t generating_since_ns;
    uint32_t new_prompt, new_decode; /* in the graph and in the call that are under way */
    uint32_t small_pieces;           /* of its prompt, in a row */

    /* An image may take fewer positions than it has tokens. */
    uint32_t extra_tokens, images_end; /* the surplus so far, and the position after the last */
    bool is_in_image;

    bool has_prompt_end; /* a token of its prompt has been sampled from */
    bool scores_prompt;  /* as for embeddings: all of them are */
    bool is_encoded;     /* its prompt went to an encoder, and a decoder may start from nothing */
    bool is_generating;  /* in its latest call */
    bool has_draft;      /* that call checked one, whose fate is not known yet */
    bool is_replay;      /* that call went over tokens again, after a rollback */
    bool has_shifted;    /* since that call */
    bool is_released;    /* by the server, since that call */
    bool is_joined;      /* it began before we came */
};

enum { MOST_ENDED = 4096 };

struct ended_request {
    struct request request;
    struct account account;
};

/* Where the figures of requests go, which all contexts share. */
struct request_log {
    struct tokens *tokens;
    uint64_t last_serial;
    LIST_OF(struct ended_request) ended;
};

/* Forgets the oldest that are settled. */
void request_log_trim(struct request_log *log, size_t kept);

/* Zeroed, it has seen nothing. */
struct sequences {
    LIST_OF(struct sequence) all; /* by llama's id, each with its latest request */
    struct prompts prompts;
    uint64_t calls;
    uint64_t most_at_once; /* sequences in one call */
    uint32_t context_size; /* for one sequence; 0 if unknown */
    struct call_tokens call;
    struct token_counts unreported; /* and so not yet beyond taking back */
    bool was_full_batch;            /* the last call's size was one that a batch may be cut to */
    bool has_missed_calls;          /* so that a sequence may be met in mid-course */
    bool was_joined;                /* that has been so */
    bool tells_ends;                /* the server has been seen to release a sequence at an end */
    bool has_images;                /* so positions are fewer than tokens */
    bool follows_encoder;           /* whose results the next call may read, while all else waits */
};

void sequences_take_graph(struct sequences *sequences, const struct graph_tokens *graph,
                          uint64_t call_start_ns, struct request_log *log);

/* Returns what the call has done. */
struct call_tokens sequences_end_call(struct sequences *sequences, uint64_t now_ns,
                                      struct request_log *log);

/* Forgets a call that did not end, if there was one. */
void sequences_drop_call(struct sequences *sequences);

/* Takes a RECORD_TRIM or a RECORD_RELEASE. */
void sequences_change(struct sequences *sequences, const struct record *record,
                      struct request_log *log);

/* Ends the requests that were released, and those that have had no token for a while, though they
 * could have. `busy_ns` is when the context last worked, and `asked_ns` when the earliest
 * client came that has had no answer, or NEVER. */
void sequences_end_idle(struct sequences *sequences, uint64_t busy_ns, uint64_t asked_ns,
                        uint64_t now_ns, struct request_log *log);

void sequences_end_all(struct sequences *sequences, enum cut cut, struct request_log *log);

static inline bool sequence_is_live(const struct sequence *sequence)
{
    return sequence->request.state != REQUEST_DONE;
}

static inline bool sequence_is_in_call(const struct sequences *sequences,
                                       const struct sequence *sequence)
{
    return sequence->call == sequences->calls + 1;
}

/* Gives the copy of a request that generates the time for which it has had no token. */
void sequence_show_silence(const struct sequence *sequence, uint64_t now_ns, struct request *copy);

/* The tokens that it holds. */
static inline uint32_t sequence_depth(const struct sequence *sequence)
{
    return sequence->next + sequence->extra_tokens;
}

void sequences_free(struct sequences *sequences);
