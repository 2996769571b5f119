#include "history/changes.h"

#include <stdlib.h>
#include <string.h>

#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"

#define LEAST_JUMP_NS (2.0 * NS_PER_S)
#define IDLE_SHARE 0.05 /* of a core: a server that only answers health checks takes less */

bool is_same_engine(const struct snapshot *earlier, const struct snapshot *later)
{
    return earlier && earlier->run.generation == later->run.generation &&
           earlier->run.state != RUN_WAITING && earlier->run.state != RUN_EXITED &&
           later->run.state != RUN_WAITING;
}

uint64_t elapsed_between(const struct snapshot *earlier, const struct snapshot *later)
{
    return later->run.elapsed_ns - MIN(later->run.elapsed_ns, earlier->run.elapsed_ns);
}

static double cpu_between(const struct snapshot *earlier, const struct snapshot *later)
{
    return figure(later->run.cpu_ns) - figure(earlier->run.cpu_ns);
}

uint64_t busy_between(const struct snapshot *earlier, const struct snapshot *later,
                      double *unfinished_ns)
{
    double elapsed_ns = (double)MIN(elapsed_between(earlier, later), LAST_POSITION_NS);
    double open_ns = figure(later->tokens.open_step_ns);
    double ended_ns = rate_busy_ns(later) - rate_busy_ns(earlier) - *unfinished_ns;
    /* A long prompt's call stays open while its micro-batches end, one after another. */
    *unfinished_ns = fmax(open_ns >= elapsed_ns ? elapsed_ns - ended_ns : open_ns, 0);
    double ns = open_ns >= elapsed_ns ? elapsed_ns : ended_ns + open_ns;
    return (uint64_t)fmin(fmax(isnan(ns) ? cpu_between(earlier, later) : ns, 0), elapsed_ns);
}

bool wall_clock_jumped(const struct snapshot *earlier, const struct snapshot *later)
{
    const struct run *from = &earlier->run, *to = &later->run;
    double wall_ns = figure(to->wall_ns) - figure(from->wall_ns);
    return !from->link[0] && !to->link[0] &&
           fabs(wall_ns - (figure(to->elapsed_ns) - figure(from->elapsed_ns))) > LEAST_JUMP_NS;
}

bool finding_is_new(const struct snapshot *earlier, const struct recorded_finding *finding)
{
    for (size_t i = 0; earlier && i < earlier->findings.count; i++)
        if (strcmp(earlier->findings.at[i].id, finding->id) == 0)
            return false;
    return true;
}

static int compare_ids(const void *left, const void *right)
{
    const struct request *one = left, *other = right;
    return (one->id > other->id) - (one->id < other->id);
}

bool request_ended_since(const struct snapshot *earlier, const struct request *request)
{
    if (!earlier || request->ended != 1)
        return false;
    const struct request *before =
        earlier->requests.count ? bsearch(request, earlier->requests.at, earlier->requests.count,
                                          sizeof *request, compare_ids)
                                : NULL;
    return !before || before->ended != 1;
}

bool nothing_happened(const struct snapshot *earlier, const struct snapshot *later)
{
    if (!earlier || earlier->run.state != later->run.state ||
        strcmp(earlier->run.link, later->run.link) != 0)
        return false;
    if (later->run.state == RUN_WAITING)
        return true;
    bool is_idle = is_same_engine(earlier, later) && rate_steps(earlier) == rate_steps(later) &&
                   !(figure(later->tokens.open_step_ns) > 0) &&
                   !(figure(later->tokens.waiting) > 0) &&
                   !(cpu_between(earlier, later) > IDLE_SHARE * elapsed_between(earlier, later)) &&
                   strcmp(earlier->run.model, later->run.model) == 0 &&
                   earlier->findings.count == later->findings.count;
    FOR_EACH (finding, later->findings)
        is_idle &= !finding_is_new(earlier, finding);
    FOR_EACH (request, later->requests)
        is_idle &= request->ended == 1 && !request_ended_since(earlier, request);
    return is_idle;
}

static int compare_lengths(const void *left, const void *right)
{
    const struct past_request *one = left, *other = right;
    uint64_t a = request_length_ns(&one->request), b = request_length_ns(&other->request);
    if (a == b) {
        a = other->origin.position_ns;
        b = one->origin.position_ns;
    }
    return a == b ? compare_ids(&one->request, &other->request) : (a < b) - (a > b);
}

void past_requests_trim(past_request_list *list, size_t most)
{
    if (list->count)
        qsort(list->at, list->count, sizeof *list->at, compare_lengths);
    list->count = MIN(list->count, most);
}

void past_requests_offer(past_request_list *list, size_t most, const struct snapshot *snapshot,
                         const struct request *request)
{
    const struct run *run = &snapshot->run;
    if (list->count >= 2 * most)
        past_requests_trim(list, most);
    struct past_request *past = LIST_ADD(*list);
    past->request = *request;
    past->origin = (struct request_origin){ .position_ns = snapshot->stamp.position_ns,
                                            .end_wall_ns = run->wall_ns,
                                            .engine_index = run_engine_index(run),
                                            .pid = run->pid };
    TEXT_SET(past->origin.host, run->host);
    TEXT_SET(past->origin.model, run_title(run));
}
