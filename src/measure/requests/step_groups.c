#include "measure/requests/step_groups.h"

#include <string.h>

enum { KEY_BYTES = offsetof(struct step_group, steps) };

static struct step_group *group_like(struct step_groups *groups, const struct step_group *key)
{
    FOR_EACH (group, groups->groups)
        if (memcmp(group, key, KEY_BYTES) == 0)
            return group;
    return memcpy(LIST_ADD(groups->groups), key, KEY_BYTES);
}

void step_groups_add(struct step_groups *groups, const struct call_tokens *call, uint64_t ns)
{
    uint64_t draft_ns = call->prefill ? 0 : groups->draft_ns;
    uint64_t size = call->prefill ? call->prefill + call->decode : call->sequences;
    groups->draft_ns = 0;
    if (!size)
        return;
    struct step_group *group =
        group_like(groups, &(struct step_group){
                               .phase = call->prefill ? PHASE_PREFILL : PHASE_DECODE,
                               .size = step_size_class(size),
                               .depth = step_depth_class(call->positions / MAX(call->placed, 1)),
                               .is_warm_up = !groups->groups.count,
                           });
    group->steps++;
    group->tokens += call->prefill + call->decode + (call->prefill ? 0 : call->kept);
    group->ns += ns + draft_ns;
    group->latency.counts[bucket_of(ns + draft_ns)]++;
}

void step_groups_add_draft(struct step_groups *groups, uint64_t ns)
{
    groups->draft_ns += ns;
}

void step_groups_report(struct step_groups *groups, struct snapshot *snapshot)
{
    FOR_EACH (group, groups->groups)
        *LIST_ADD(snapshot->step_groups) = *group;
}

void step_groups_free(struct step_groups *groups)
{
    LIST_FREE(groups->groups);
}
