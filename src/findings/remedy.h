/* The findings' advice, taken together and put into a command. */
#pragma once

#include "findings/findings.h"
#include "model/command.h"

/* Of all in the list, cleared ones too. Where two do not hold together, or memory is not sure to
 * hold both, the later is left out. `snapshot` is the engine's latest, or its total. */
struct remedy remedy_of_all(const struct finding_list *findings, const struct snapshot *snapshot);

/* Edits a command of llama.cpp's or llama-cpp-python's, and returns whether it has changed. What
 * its dialect has no flag for is left out. `change` gets the flags that command_apply needs for the
 * same effect, as far as flags can have it. */
bool remedy_apply(const struct remedy *remedy, struct command *command, char change[MESSAGE_SIZE]);

/* Whether `change` would have all of it but the drafts. No flag can add taskset, or undo -ngl. */
bool remedy_is_all_flags(const struct remedy *remedy, const struct command *command);
