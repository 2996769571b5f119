/* Gives runs their turns, and compares what they did. */
#pragma once

#include "trial/run.h"

/* Lets one run, or two in short turns, work for `ns` each. If it `may_stretch` and the user has
 * set no time, a server gets longer if it needs that to answer a few requests. `other` may be null.
 * Returns the number of turns that each had while the other had work too. */
unsigned round_play(struct trial_run *one, struct trial_run *other, uint64_t ns, bool may_stretch);

/* Makes the next rounds' requests differ from those before, which a cache may still hold. */
void round_renew(struct trials *trials);

/* What the clients got or, of a program, its speed in one phase or with PHASES in all. */
struct change round_change(const struct trials *trials, const struct trial_run *old,
                           const struct trial_run *new, enum phase phase, unsigned turns);
