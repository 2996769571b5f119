/* The parts of a snapshot that tell of single requests, and of the settings that serve them. */
#pragma once

#include "model/schema.h"

enum request_state { REQUEST_PREFILL, REQUEST_DECODE, REQUEST_DONE };

enum { PACE_SLOTS = 24, FEW_REQUESTS = 3 };

/* One sequence's prompt and what is generated after it. A snapshot has those under way and the
 * latest that have ended. The figures are totals so far, in a delta too. */
struct request {
    KEY id;
    GAUGE state;
    COUNTER ended; /* 1 once it has, and so in a delta only if it ended within that */
    GAUGE prompt_tokens, cached_tokens; /* UNKNOWN if it began before we came */
    GAUGE decode_tokens, drafted, accepted;
    GAUGE context_tokens, context_size;
    GAUGE reprocessed; /* tokens of a long prompt that an earlier one had too; else UNKNOWN */
    GAUGE same_until;  /* then, the position at which it left that one */
    GAUGE began_ns;    /* the start of its first step, on the clock of slices */
    GAUGE latest_ns;   /* the end of its latest */
    GAUGE queue_ns;    /* an estimate */
    GAUGE first_token_ns;
    GAUGE decode_ns; /* by the wall clock, from its first token to its latest */
    GAUGE worst_gap_ns;
    GAUGE estimated; /* 1 if it is not whole, or may have been confused with another */
    GAUGE pace_ns, pace[PACE_SLOTS]; /* the decode tokens in each such part of decode_ns */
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

    /* From the model's file: see struct model_header. */
    TEXT architecture[32];
    GAUGE has_pooling, trained_context, cache_width;
};

/* The load of the same model before this one, by the same ollama or router. All UNKNOWN unless that
 * served at most FEW_REQUESTS. */
struct reload {
    GAUGE count;            /* such loads in a row */
    GAUGE context, busy_ns; /* of the last of them */
    GAUGE was_displaced;    /* 1: another model was loaded in between */
};
