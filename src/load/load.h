/* A client of the server that a launched command has started, on loopback. It sends nothing to a
 * socket that the command's own processes do not hold. It has no thread, and works in load_run. */
#pragma once

#include <sys/types.h>

#include "load/traffic.h"
#include "util/error.h"

enum load_stage {
    LOAD_NO_SERVER, /* the command listens on no port, or not yet */
    LOAD_WAITING,   /* for the server to be ready */
    LOAD_IDLE,      /* it is, and there is nothing to send, or nothing more */
    LOAD_SENDING,
    LOAD_FAILED, /* for good, as `why` says */
};

/* What the client saw of one request, on the load's clock. */
struct answer {
    uint64_t id;                          /* the same for the same request in any run of one plan */
    uint64_t sent_ns, first_ns, ended_ns; /* the last two are 0 until then */
    uint64_t latest_ns;                   /* of its latest token */
    uint32_t tokens;                      /* so far */
    bool has_failed;
};

struct load_status {
    enum load_stage stage;
    unsigned port;
    uint64_t context;        /* the most tokens that one request may have; 0 if it does not say */
    char model[256];         /* that is asked for by name, of a server that may have several */
    bool is_gone;            /* it has failed since the server closed its port */
    uint64_t sent, answered; /* requests, since load_start */
    unsigned failures;       /* requests that it refused or broke off, since load_start */
    char why[MESSAGE_SIZE];  /* of the latest failure, with no prompt, answer or key in it */
    LIST_OF(struct answer) answers; /* since load_start, in the order of sending */
};

struct load_plan {
    const struct traffic *traffic; /* null: one short request, to warm the server up */
    uint64_t seed;                 /* of the text, and of the chats' sizes */
    uint64_t chat_tokens;          /* that no chat grows past: see load_chat_tokens */
    bool skips_idle;               /* while nothing is open, the next request is sent at once */
    bool keeps_answers;            /* or `answers` has only those that are open */
};

struct load;

NEVER_NULL struct load *load_open(pid_t command);
void load_close(struct load *load);

/* Looks for the server, sends and reads, for that long. It returns sooner if the stage changes.
 * With 0 it takes what has come, and does not wait. */
void load_run(struct load *load, uint64_t most_ns);

const struct load_status *load_status(const struct load *load);

/* From LOAD_IDLE on: the longest chat that is sure to fit, with so many users at once. */
uint64_t load_chat_tokens(const struct load *load, unsigned users);

/* From LOAD_IDLE on. It stops any plan before. The traffic must outlast it. */
void load_start(struct load *load, struct load_plan plan);

/* Hangs up on what is open, which stays in `answers` as it is, and goes to LOAD_IDLE. */
void load_stop(struct load *load);

/* The load's clock is clock_now() less this: the time for which the server has been held in all.
 * It never goes back. */
void load_set_held(struct load *load, uint64_t held_ns);
uint64_t load_now(struct load *load);
