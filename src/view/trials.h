/* What --load with several numbers, --try and --tune have found. */
#pragma once

#include "model/command.h"
#include "view/comparison.h"

/* Figures are NAN where there are none. */
struct trial_row {
    char words[MESSAGE_SIZE]; /* the change, masked and quoted; empty for the command as given */
    char note[48];            /* "as given", "defaults" or "confirmation"; or empty */
    double users;             /* NAN for a recording, and for a program that is no server */
    double requests;          /* that were answered in full */
    double decode_per_s, prefill_per_s, graphs_per_s; /* the engine's, as on the screen */
    double user_per_s, user_p5_per_s; /* by the clients' clock: the median, and the slow tail */
    double ttft_p50_ms, ttft_p95_ms;
    /* In speed, against the command as given with as many users. That has none, and no verdict. */
    double change_pct, noise_pct;
    const char *verdict;       /* "faster", "slower", "noise" or "failed"; or null */
    bool is_bound;             /* the slower was cut off, so the change is at least so large */
    char reason[MESSAGE_SIZE]; /* why it failed, or the part of the wait or the op that explains it
                                */
};

extern const struct table_class trials_table; /* its key is "trials" */

struct trials_result {
    const char *option;    /* "--load", "--try" or "--tune" */
    char model[128];       /* or empty */
    struct table trials;   /* the first is the command as given, once for each number of users */
    word_list given, best; /* masked. The second is the first unless another was surely faster */
    word_list sentences;   /* for people: the conclusion, and then what else they should know */
    unsigned loads;        /* times that the command was started */
    double seconds;
};

void trials_result_free(struct trials_result *result);

/* Whether people are to get the best command. */
bool trials_offer_command(const struct trials_result *result);

/* Whether any row is of another command than the given one. */
bool trials_have_changes(const struct table *trials);

/* A copy for people, which the caller frees. Its words name each row, with the note, if the rows
 * are of several commands. */
struct table trials_for_people(const struct table *trials);

/* A figure against the number of users. */
struct trials_chart {
    const char *title, *key;
    enum phase phase; /* whose colour it has */
};

enum { TRIALS_CHARTS = 2 };
extern const struct trials_chart trials_charts[TRIALS_CHARTS];

/* A copy of the rows that those show, by their users. Empty unless they have several numbers. */
struct table trials_by_users(const struct table *trials);
