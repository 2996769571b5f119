/* Runs a command several ways. Each way is a trial, and may take several runs, each of which loads
 * the model. In a round, two runs do the same work in turns, or one does it alone. */
#pragma once

#include "load/traffic.h"
#include "source/settings.h"
#include "trial/change.h"
#include "view/trials.h"

struct trials {
    /* What is asked. */
    struct measure_settings measure;
    struct command given;
    struct traffic traffic; /* its users change from one number to the next */
    unsigned most_users;
    bool has_load;     /* otherwise a server gets one user */
    uint64_t limit_ns; /* for each trial, or 0 for the usual times, which slow work may pass */

    /* What the runs so far have shown. */
    bool is_server, has_fixed_port;
    bool was_cut_off, ran_in_sequence, has_drafts;
    uint64_t chat_tokens;      /* 0 until the first server has said */
    uint64_t seed, round_seed; /* the last that was used, and that of the round under way */

    int endings, stops; /* ready when we are asked to end, and at Ctrl-Z */
    bool is_interrupted;
    struct progress {
        char text[MESSAGE_SIZE];
        uint64_t due_ns, shown_ns;
        bool is_terminal;
    } progress;
    struct trials_result result;
};

/* Each adds to the result. */
void trials_of_users(struct trials *trials, const unsigned *users, size_t count);
bool trials_tune(struct trials *trials); /* false if it does not know the command's flags */

/* `max_slowdown_pct` may be NAN. */
enum gate { GATE_PASSED, GATE_UNJUDGED, GATE_FAILED }; /* the worst counts */
enum gate trials_try(struct trials *trials, const char *const *changes, double max_slowdown_pct);

/* What goes on now, on standard error, with the time that is left until `due_ns`. */
PRINTF_LIKE(3)
void progress_tell(struct progress *progress, uint64_t due_ns, const char *format, ...);
void progress_update(struct progress *progress); /* cheap enough to call at any time */
void progress_clear(struct progress *progress);
