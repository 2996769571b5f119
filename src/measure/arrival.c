#include "measure/arrival.h"

#include "model/schema.h"
#include "util/clock.h"
#include "util/list.h"

/* No engine starts, loads a model and serves a whole request in so short a time. */
#define TOO_SHORT_NS (250 * NS_PER_MS)
/* One that is at work begins its next step sooner than this. */
#define JOINING_NS (100 * NS_PER_MS)

#define REST_NS NS_PER_S
#define ACTIVE_SHARE 0.05 /* of a core */

void arrival_start(struct arrival *arrival, uint64_t clear_ns)
{
    *arrival = (struct arrival){ .clear_ns = clear_ns, .begin_ns = clear_ns };
}

static bool has_worked(const struct sighting *before, const struct sighting *now)
{
    return !before->now_ns || now->waits_for_disk || now->major_faults != before->major_faults ||
           (double)(now->cpu_ns - before->cpu_ns) >
               ACTIVE_SHARE * (double)(now->now_ns - before->now_ns);
}

/* A server that does not warm up has its first step whenever a client comes. */
static void notice_rest(struct arrival *arrival, const struct sighting *now)
{
    if (has_worked(&arrival->last, now))
        arrival->active_ns = now->now_ns;
    else if (now->now_ns - arrival->active_ns >= REST_NS && now->has_model)
        arrival->end_ns = MAX(arrival->active_ns, arrival->begin_ns);
    else if (now->now_ns - arrival->active_ns >= REST_NS)
        arrival->begin_ns = now->now_ns;
}

void arrival_see(struct arrival *arrival, const struct sighting *now)
{
    if (now->has_exited || (now->has_execed && now->has_steps)) {
        arrival->state = now->has_exited ? ENGINE_EXITED : ENGINE_REPLACED;
        return;
    }
    if (!now->has_ggml && !now->has_steps)
        arrival_start(arrival, now->now_ns);
    if (now->is_probed && !arrival->probed_ns) {
        arrival->probed_ns = now->now_ns;
        arrival->was_mapped = now->is_model_mapped;
    }
    if (now->is_probed)
        arrival->is_in_time |=
            (now->is_held && !now->has_steps) || (now->is_model_mapped && !arrival->was_mapped);
    if (!arrival->end_ns && !now->has_steps)
        notice_rest(arrival, now);
    arrival->state = now->has_steps    ? ENGINE_STEPPED
                     : !now->has_ggml  ? ENGINE_NO_GGML
                     : !now->has_model ? ENGINE_NO_MODEL
                     : arrival->end_ns ? ENGINE_LOADED
                                       : ENGINE_LOADING;
    arrival->last = *now;
}

void arrival_see_step(struct arrival *arrival, uint64_t start_ns)
{
    if (!arrival->first_step_ns)
        arrival->first_step_ns = start_ns;
    if (!arrival->end_ns)
        arrival->end_ns = MAX(start_ns, arrival->begin_ns);
}

bool arrival_is_late(const struct arrival *arrival)
{
    bool was_at_work =
        arrival->first_step_ns && arrival->first_step_ns < arrival->probed_ns + JOINING_NS;
    return arrival->clear_ns && arrival->probed_ns && !arrival->is_in_time &&
           (arrival->was_mapped || was_at_work ||
            arrival->probed_ns - arrival->clear_ns > TOO_SHORT_NS);
}

static bool is_timed(const struct arrival *arrival)
{
    return arrival->clear_ns && arrival->probed_ns && arrival->last.has_model &&
           !arrival_is_late(arrival);
}

bool arrival_is_loading(const struct arrival *arrival)
{
    return is_timed(arrival) && !arrival->end_ns;
}

uint64_t arrival_load_ns(const struct arrival *arrival)
{
    return is_timed(arrival) && arrival->end_ns ? arrival->end_ns - arrival->begin_ns : UNKNOWN;
}
