/* What --tune is to try next. None lowers a request's context or the precision of anything, none
 * touches drafts, and none asks for memory that is not sure to be there. It has no clock. */
#pragma once

#include "trial/trial.h"

/* What a proposal goes by. The best has had a round, and may be the one that was given. */
struct tuning_state {
    const struct trial *given, *best;
    unsigned users; /* at once; 0 for a program */
    uint32_t made;  /* a bit for each kind of proposal that has been */
};

/* The command as given, without its flags for speed. Zeroed or in use, as below. */
void propose_defaults(const struct trial *given, struct command *command);

/* The change to the best that could win most, by the share of the time that it acts on. False if
 * none is left that is worth a load. */
bool propose_next(struct tuning_state *state, struct command *command);

/* Whether the command would have room beside the trial's, which runs. */
bool proposal_fits_beside(const struct trial *running, const struct command *command);

/* Its flags for speed, masked and quoted. */
struct cell proposal_words(const struct command *command);
