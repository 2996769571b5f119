/* What the engine was doing at each moment. Any stretch of a request's life in which it had no step
 * is split into its parts from this, so no time can go missing. */
#pragma once

#include "model/request.h"
#include "util/list.h"

enum activity {
    ACTIVITY_UNSEEN,
    ACTIVITY_ABSENT, /* it was stopped, or its front had yet to start it */
    ACTIVITY_IDLE,
    ACTIVITY_LOAD,
    ACTIVITY_COPY,
    ACTIVITY_ENCODE,
    ACTIVITY_PROMPT,
    ACTIVITY_DECODE,      /* with a slot free */
    ACTIVITY_FULL_DECODE, /* with none */
    ACTIVITIES,
};

/* How far a request has come, which decides what part an activity is for it. */
enum stage { STAGE_UNREAD, STAGE_IN_FRONT, STAGE_READY, STAGE_BEGUN, STAGES };

/* It begins where the one before ends. */
struct period {
    uint64_t until_ns;
    uint64_t holder; /* the serial number of the request that the work was for, or 0 */
    enum activity activity;
};

/* Zeroed, it has seen nothing. */
struct activity_log {
    LIST_OF(struct period) periods;
    uint64_t from_ns; /* of the first */
};

struct holdup {
    uint64_t holder, ns;
    bool is_prompt; /* or an image */
};

struct time_split {
    uint64_t ns[TIME_PARTS];
    LIST_OF(struct holdup) holdups; /* a holder may be there more than once */
    uint64_t prompts_ns;            /* of that, behind prompts and images */
    bool is_partial;                /* some of `other` was not seen at all */
};

/* The engine has done this since the log's end. */
void activity_add(struct activity_log *log, enum activity activity, uint64_t holder,
                  uint64_t until_ns);

uint64_t activity_end_ns(const struct activity_log *log);

/* An encoder's request may be known only once its result is read. */
void activity_name_encoding(struct activity_log *log, uint64_t holder);

/* Since when it has only copied caches and encoded, up to its end; or UNKNOWN. */
uint64_t activity_preparing_since_ns(const struct activity_log *log);

/* Adds to the split what that time was for the request whose serial number is `own`. Past the log's
 * end the engine is idle. */
void activity_split(const struct activity_log *log, uint64_t from_ns, uint64_t to_ns,
                    enum stage stage, uint64_t own, struct time_split *split);

/* For how much of that time it could have taken a request up, and did not. */
uint64_t activity_free_ns(const struct activity_log *log, uint64_t from_ns, uint64_t to_ns,
                          enum stage stage);

void activity_forget(struct activity_log *log, uint64_t before_ns);
