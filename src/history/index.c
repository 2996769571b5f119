/* Gathers an index from snapshots. */
#include "history/index.h"

#include <string.h>

#include "history/changes.h"
#include "util/clock.h"
#include "util/text.h"

static uint64_t greater_of(uint64_t one, uint64_t other)
{
    return one == UNKNOWN ? other : other == UNKNOWN ? one : MAX(one, other);
}

static bool join(struct stretch *to, const struct stretch *next, uint64_t longest_ns)
{
    if (next->to_ns != to->to_ns && next->to_ns - to->from_ns > longest_ns)
        return false;
    to->to_ns = next->to_ns;
    to->wall_ns = next->wall_ns;
    to->busy_ns += next->busy_ns;
    to->requests += next->requests;
    to->most_waiting = greater_of(to->most_waiting, next->most_waiting);
    to->marks |= next->marks;
    return true;
}

static void add_stretch(struct index *index, const struct stretch *stretch, size_t most)
{
    stretch_list *list = &index->stretches;
    if (!list->count || !join(&list->at[list->count - 1], stretch, index->stretch_ns))
        *LIST_ADD(*list) = *stretch;
    while (list->count > most) {
        /* The half leaves room for intervals that are a little long. */
        index->stretch_ns = 2 * index->stretch_ns + NS_PER_S / 2;
        size_t kept = 1;
        for (size_t i = 1; i < list->count; i++)
            if (!join(&list->at[kept - 1], &list->at[i], index->stretch_ns))
                list->at[kept++] = list->at[i];
        list->count = kept;
    }
}

static uint64_t add_mark(struct index *index, const struct snapshot *snapshot, enum mark_kind kind,
                         const char *name)
{
    struct mark mark = { snapshot->stamp.position_ns, snapshot->run.wall_ns, kind,
                         run_engine_index(&snapshot->run), "" };
    TEXT_SET(mark.name, name);
    if (index->marks.count < MOST_MARKS)
        *LIST_ADD(index->marks) = mark;
    return 1U << kind;
}

/* Not a wrapper, a front, or one of the brief servers with which ollama looks for devices. */
static bool is_at_work(const struct snapshot *snapshot)
{
    return snapshot && (snapshot->run.model[0] || snapshot->steps.count);
}

static uint64_t add_marks(struct index *index, const struct snapshot *earlier,
                          const struct snapshot *later)
{
    const char *name = run_title(&later->run);
    uint64_t marks = later->findings.count ? 1U << MARK_FINDING : 0;
    if (is_at_work(later) && !is_at_work(earlier))
        marks |= add_mark(index, later, MARK_START, name);
    if (is_at_work(later) && later->run.state == RUN_EXITED)
        marks |= add_mark(index, later, MARK_END, name);
    FOR_EACH (finding, later->findings)
        if (finding_is_new(earlier, finding))
            add_mark(index, later, MARK_FINDING, finding->id);
    return marks;
}

static void add_times(struct file_extent *extent, const struct snapshot *earlier,
                      const struct snapshot *later)
{
    uint64_t wall_ns = later->run.wall_ns == UNKNOWN ? 0 : later->run.wall_ns;
    uint64_t began_ns = wall_ns - MIN(wall_ns, earlier ? elapsed_between(earlier, later) : 0);
    if (!extent->snapshots++) {
        extent->first_ns = later->stamp.position_ns;
        extent->first_wall_ns = began_ns;
    }
    extent->first_wall_ns = MIN(extent->first_wall_ns, began_ns);
    extent->last_wall_ns = MAX(extent->last_wall_ns, wall_ns);
}

void index_add(struct index *index, const struct snapshot *earlier, const struct snapshot *later,
               size_t most)
{
    struct file_extent *extent = &index->extent;
    const struct stamp *stamp = &later->stamp;
    uint64_t from_ns = extent->snapshots || extent->file ? extent->last_ns : stamp->position_ns;
    extent->last_ns = stamp->position_ns;
    extent->file = stamp->file;
    extent->boot_ns = stamp->boot_ns;
    TEXT_SET(extent->boot_id, stamp->boot_id);
    if (stamp->is_repeat == 1)
        return;
    add_times(extent, earlier, later);
    earlier = is_same_engine(earlier, later) ? earlier : NULL;
    double *unfinished_ns = &index->unfinished_ns[run_engine_index(&later->run)];
    *unfinished_ns = earlier ? *unfinished_ns : 0;
    struct stretch stretch = {
        .from_ns = from_ns,
        .to_ns = stamp->position_ns,
        .wall_ns = later->run.wall_ns,
        .busy_ns = earlier ? busy_between(earlier, later, unfinished_ns) : 0,
        .most_waiting = later->tokens.waiting,
        .marks = add_marks(index, earlier, later),
    };
    FOR_EACH (request, later->requests) {
        if (!request_ended_since(earlier, request))
            continue;
        past_requests_offer(&index->slowest, SLOWEST_LISTED, later, request);
        extent->longest_request_ns = MAX(extent->longest_request_ns, request_length_ns(request));
        stretch.requests++;
    }
    add_stretch(index, &stretch, most);
}

void index_free(struct index *index)
{
    LIST_FREE(index->stretches);
    LIST_FREE(index->marks);
    LIST_FREE(index->slowest);
    *index = (struct index){ 0 };
}
