/* The parts of a snapshot that tell of single requests, and of the settings that serve them. */
#pragma once

#include "model/histogram.h"
#include "model/schema.h"

enum request_state {
    REQUEST_PREFILL,
    REQUEST_DECODE,
    REQUEST_DONE,
    REQUEST_WAITING,
    REQUEST_SENDING, /* it has left its slot, and the end of its answer is yet to be seen */
};

enum outcome { OUTCOME_FINISHED, OUTCOME_CANCELLED, OUTCOME_LOST, OUTCOMES };

/* What a client's wait consists of. */
enum time_part {
    TIME_LOAD,    /* the model was being loaded or woken */
    TIME_FRONT,   /* nothing held it up but work before the model */
    TIME_QUEUE,   /* it waited for a slot, or for a step under way */
    TIME_SHARED,  /* it had begun, and the steps went to others */
    TIME_ENCODE,  /* its own images or sound, */
    TIME_PREFILL, /* prompt, */
    TIME_DECODE,  /* and answer, with the sampling */
    TIME_OTHER,
    TIME_PARTS,
};

enum { PACE_SLOTS = 24, FEW_REQUESTS = 3, ADDRESS_SIZE = 48, PROCESS_NAME_SIZE = 32 };

/* In the place of an address. */
#define UNIX_CLIENT "unix"
#define OTHER_CLIENTS "(others)"

/* One sequence's prompt and what is generated after it, from its arrival to the end of its answer.
 * A snapshot has those that wait or are under way, and the latest that have ended. The figures are
 * totals so far, in a delta too. One that has had no step has no token counts but `sent_tokens`. */
struct request {
    KEY id;
    GAUGE state;
    COUNTER ended; /* 1 once it has, and so in a delta only if it ended within that */
    GAUGE outcome; /* UNKNOWN until then, but a client may cancel before the engine lets go */
    GAUGE prompt_tokens, cached_tokens; /* UNKNOWN if it began before we came */
    GAUGE decode_tokens, drafted, accepted;
    GAUGE context_tokens, context_size;
    GAUGE reprocessed;    /* tokens of a long prompt that an earlier one had too; else UNKNOWN */
    GAUGE same_until;     /* then, the position at which it left that one */
    GAUGE began_ns;       /* the start of its first step, on the clock of slices */
    GAUGE latest_ns;      /* the end of its latest */
    GAUGE first_token_ns; /* from its first step */
    GAUGE decode_ns; /* by the wall clock, from its first token to its latest or, if late, to now */
    GAUGE worst_gap_ns;
    GAUGE estimated; /* 1 if it is not whole, or may have been confused with another */
    GAUGE pace_ns, pace[PACE_SLOTS]; /* the decode tokens in each such part of decode_ns */

    TEXT client[ADDRESS_SIZE], client_process[PROCESS_NAME_SIZE];
    GAUGE wall_ns; /* since 1970: its arrival or, if that was not seen, its first step */
    /* UNKNOWN if its arrival was not seen, and so are the first three parts. */
    GAUGE arrived_ns, total_ns, ttft_ns;
    /* In the order of enum time_part. They add up to the total. */
    GAUGE load_ns, front_ns, queue_ns, shared_ns, encode_ns, prefill_ns, answer_ns, other_ns;
    GAUGE behind;    /* the request that held it up longest, or UNKNOWN */
    GAUGE model_ns;  /* its share of the model's steps, also of those after it was cancelled */
    GAUGE pause_ns;  /* since its client's last answer, if the engine idled all that time */
    GAUGE unread_ns; /* of `other_ns`: its answer was ready, and its client had yet to take it */
    GAUGE sent_tokens, truncated_tokens; /* of a text: all, and those that the model never saw */
    GAUGE eta_ns;                        /* until its prompt is read: an estimate */
};

/* Of the requests that have ended and whose arrival was seen. All UNKNOWN with no probes. A wait
 * may outlast a histogram's range, so these count it in microseconds: see wait_quantile_ns. */
struct waits {
    COUNTER count, total_ns;
    COUNTER load_ns, front_ns, queue_ns, shared_ns, encode_ns, prefill_ns, answer_ns, other_ns;
    COUNTER ttft_ns, token_ns; /* the sums of their histograms */
    struct histogram total, ttft;
    struct histogram token;       /* each one's mean time from a token to the next */
    COUNTER cancelled, wasted_ns; /* and the model's time that went into them */
    COUNTER truncated_tokens;
};

/* Who uses the server. A request counts once it has ended, as its client is sure only then. */
struct client {
    KEY_TEXT address[ADDRESS_SIZE], process[PROCESS_NAME_SIZE];
    GAUGE open; /* those that wait or are under way */
    COUNTER requests, cancelled;
    COUNTER prompt_tokens, decode_tokens;
    COUNTER model_ns;
    COUNTER waited_ns, caused_ns; /* behind the requests of others, and they behind its own */
};

/* What decides an engine's speed. What could not be had is UNKNOWN or empty. */
struct setup {
    GAUGE build; /* of llama.cpp */
    GAUGE batch, micro_batch, slots;
    GAUGE context; /* in tokens, of all slots together */
    TEXT weight_type[16], kv_type[16];
    TEXT v_type[16];          /* of the cache's values; kv_type is of its keys */
    TEXT flash_attention[16]; /* "on", "off" or "auto" */
    GAUGE sliding_cells; /* of a cache that is smaller than the context, for a sequence; or 0 */
    GAUGE state_bytes;   /* of one sequence's recurrent state, or 0 */
    GAUGE can_fit;       /* 1: with no -ngl, llama.cpp's --fit would place the layers */
    GAUGE splits_rows;   /* 1: -sm row */
    GAUGE no_repack;     /* 1: --no-repack */
    GAUGE kv_bytes_per_token; /* that one more token of a long context adds to the caches */
    GAUGE context_that_fits;  /* an estimate of the largest `context` that memory would hold */
    /* Only of llama-server: --cache-ram, unless that is -1, and the most checkpoints of a slot. */
    GAUGE cache_ram_bytes, checkpoints;

    /* From the model's file: see struct model_header. */
    TEXT architecture[32];
    GAUGE has_pooling, trained_context;
};

/* The load of the same model before this one, by the same ollama or router. All UNKNOWN unless that
 * served at most FEW_REQUESTS. */
struct reload {
    GAUGE count;            /* such loads in a row */
    GAUGE context, busy_ns; /* of the last of them */
    GAUGE was_displaced;    /* 1: another model was loaded in between */
};

extern const char *const time_part_names[TIME_PARTS]; /* "load" */
extern const char *const outcome_names[OUTCOMES];

uint64_t request_part(const struct request *request, enum time_part part);
void request_set_part(struct request *request, enum time_part part, uint64_t ns);
uint64_t waits_part(const struct waits *waits, enum time_part part);

/* TIME_PARTS if none is known. */
enum time_part request_largest_part(const struct request *request);

/* The sum of the parts that are known. */
double request_seen_ns(const struct request *request);

/* What the slowest are chosen by: the total or, if its arrival was not seen, what was. */
uint64_t request_length_ns(const struct request *request);

/* How much of its prompt has been read, or NAN. */
double request_progress_pct(const struct request *request);

/* Whether it has a slot: it neither waits nor has ended. */
bool request_is_running(const struct request *request);

/* Takes in one that has ended. */
void waits_add(struct waits *waits, const struct request *request);

/* As histogram_quantile_ns, for those of struct waits. */
double wait_quantile_ns(const struct histogram *histogram, double fraction);

/* Whether the address says no more than "this machine". */
bool address_is_local(const char *address);
