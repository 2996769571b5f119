/* One way to run the command, with all that its runs have shown. */
#pragma once

#include "findings/findings.h"
#include "trial/trials.h"
#include "view/format.h"

/* Zeroed but for its command, it has had no run. */
struct trial {
    struct command command;
    char failure[MESSAGE_SIZE]; /* empty unless a run has failed */

    struct run_summary summary;     /* of all its rounds */
    LIST_OF(struct answer) answers; /* likewise, without each user's first if it had enough more */
    size_t answered; /* in full, those too. One with no token has the round's end as its latest */

    /* From the latest run. */
    struct snapshot total; /* with its memory account */
    struct finding_list findings;
    uint64_t context; /* the most that a request may have, or 0 */
};

/* Forgets its rounds, and keeps the rest. */
void trial_clear(struct trial *trial);
void trial_free(struct trial *trial);

/* Adds its row to the result. `words` are masked and quoted already. If it has been compared,
 * `given` is the command as given, and otherwise null. */
struct trial_row *trial_add_row(struct trials *trials, const struct trial *trial, const char *words,
                                const struct trial *given, struct change change);

/* Adds a sentence to the result. */
PRINTF_LIKE(2) void trials_say(struct trials *trials, const char *format, ...);

/* "2.4 times as fast", "at least 12% slower". */
struct cell change_phrase(struct change change);
