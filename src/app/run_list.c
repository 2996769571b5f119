#include "app/run_list.h"

#include <signal.h>
#include <string.h>

#include "app/session.h"
#include "util/clock.h"

struct collector {
    run_list *runs;
    bool is_too_large;
};

bool is_same_model(const struct run *one, const struct run *other, bool on_same_host)
{
    return (strcmp(one->model, other->model) == 0 ||
            (one->model[0] && strcmp(one->model, other->model_file) == 0) ||
            (other->model[0] && strcmp(other->model, one->model_file) == 0)) &&
           (!on_same_host || strcmp(one->host, other->host) == 0);
}

/* For an engine's first interval with work. */
static struct model_run *begin_run(run_list *runs, const struct lifetime *lifetime)
{
    struct model_run *found = NULL;
    FOR_EACH (run, *runs)
        if (!found && !run->engine && is_same_model(&run->summary.run, &lifetime->latest.run, true))
            found = run;
    if (!found)
        (found = LIST_ADD(*runs))->summary.run = lifetime->latest.run;
    found->engine = run_engine_index(&lifetime->latest.run) + 1;
    found->summary.elapsed_ns +=
        fmax(figure(lifetime->latest.run.elapsed_ns) - figure(lifetime->first.run.elapsed_ns), 0) -
        figure(lifetime->interval.run.elapsed_ns);
    return found;
}

static void take_lifetime(void *context, const struct lifetime *lifetime)
{
    struct collector *collector = context;
    const struct snapshot *interval = &lifetime->interval;
    struct model_run *own = NULL;
    FOR_EACH (run, *collector->runs)
        own = run->engine == run_engine_index(&lifetime->latest.run) + 1 ? run : own;
    if (own && lifetime->event == LIFETIME_END)
        own->engine = 0;
    bool has_work = interval->steps.count || interval->ops.count ||
                    or_zero(interval->tokens.decode) + or_zero(interval->tokens.prefill) > 0;
    if (lifetime->event != LIFETIME_INTERVAL || !(own || has_work))
        return;
    own = own ? own : begin_run(collector->runs, lifetime);
    collector->is_too_large |=
        !run_summary_add(&own->summary, interval) || collector->runs->count > MOST_ENGINE_INDEXES;
}

static void drop_idle(run_list *runs)
{
    size_t kept = 0;
    FOR_EACH (run, *runs) {
        if (run_summary_has_steps(&run->summary))
            runs->at[kept++] = *run;
        else
            run_summary_free(&run->summary);
    }
    runs->count = kept;
}

bool run_list_collect(run_list *runs, const struct options *options, const char *name)
{
    struct collector collector = { .runs = runs };
    struct session session;
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    if (!session_open(&session, options, NULL))
        return false;
    session.consumer = (struct lifetime_consumer){ take_lifetime, &collector };
    enum session_event event = session_run(&session, NEVER, &collector.is_too_large);
    int status = session_close(&session);
    sigprocmask(SIG_SETMASK, &mask, NULL); /* nothing reads the signals from here on */
    if (status != 0 || event == SESSION_QUIT)
        return false;
    drop_idle(runs);
    if (collector.is_too_large)
        complain("%s has more than %d ops or %d models", name, MOST_COMPARED_OPS,
                 MOST_ENGINE_INDEXES);
    else if (!runs->count)
        complain("%s has no steps to compare: the engine was idle, or not probed", name);
    return runs->count && !collector.is_too_large;
}

void run_list_free(run_list *runs)
{
    FOR_EACH (run, *runs)
        run_summary_free(&run->summary);
    LIST_FREE(*runs);
}
