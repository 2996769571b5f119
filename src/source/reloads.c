#include "source/reloads.h"

#include <string.h>

#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"

/* ollama keeps a model for five minutes. One that is wanted again within an hour could have stayed.
 */
#define RECENT_NS (3600 * NS_PER_S)

static const struct reload no_reload = { UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN };

static struct load *load_for(struct reloads *reloads, pid_t front, const char *model)
{
    struct load *oldest = reloads->loads;
    for (struct load *load = reloads->loads; load < reloads->loads + LOADS_KEPT; load++) {
        if (load->front == front && strcmp(load->model, model) == 0)
            return load;
        oldest = load->seen_ns < oldest->seen_ns ? load : oldest;
    }
    *oldest = (struct load){ .front = front };
    TEXT_SET(oldest->model, model);
    return oldest;
}

static struct reload reload_after(const struct reloads *reloads, const struct load *last,
                                  uint64_t now_ns)
{
    if (!last->requests || last->requests > FEW_REQUESTS || now_ns - last->seen_ns > RECENT_NS)
        return no_reload;
    struct reload reload = { .count = last->before.count == UNKNOWN ? 1 : last->before.count + 1,
                             .context = last->context,
                             .busy_ns = last->busy_ns };
    for (const struct load *other = reloads->loads; other < reloads->loads + LOADS_KEPT; other++)
        reload.was_displaced |= other->front == last->front && other->began_ns > last->began_ns;
    return reload;
}

void reloads_see(struct reloads *reloads, pid_t parent, struct snapshot *snapshot)
{
    const struct run *run = &snapshot->run;
    /* Only a front has a name of its own for a model. A script may run a benchmark many times. */
    bool has_front = strcmp(run->engine, "ollama") == 0 || strcmp(run->model, run->model_file) != 0;
    if (!run->model[0] || !has_front)
        return;
    struct load *load = load_for(reloads, parent, run->model);
    if (load->pid != run->pid) {
        load->before = reload_after(reloads, load, run->elapsed_ns);
        load->pid = run->pid;
        load->began_ns = run->elapsed_ns;
    }
    load->seen_ns = run->elapsed_ns;
    /* One that was there before us has served others. */
    load->requests = 0;
    FOR_EACH (request, snapshot->requests)
        load->requests +=
            request->state != REQUEST_WAITING && (run->load_ns != UNKNOWN || run->is_late == true);
    load->context = snapshot->setup.context;
    load->busy_ns = rate_busy_ns(snapshot) > 0 ? (uint64_t)rate_busy_ns(snapshot) : UNKNOWN;
    snapshot->reload = load->before;
}
