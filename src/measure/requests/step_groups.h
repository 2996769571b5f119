/* Sorts an engine's steps into groups of one phase, size and depth. */
#pragma once

#include "measure/requests/sequences.h"

/* Zeroed, it has seen nothing. */
struct step_groups {
    LIST_OF(struct step_group) groups;
    uint64_t draft_ns; /* since the served model's last step */
};

void step_groups_add(struct step_groups *groups, const struct call_tokens *call, uint64_t ns);

/* For a draft model's call, whose time goes to the step that checks its tokens. */
void step_groups_add_draft(struct step_groups *groups, uint64_t ns);

void step_groups_report(struct step_groups *groups, struct snapshot *snapshot);
void step_groups_free(struct step_groups *groups);
