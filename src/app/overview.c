#include "app/overview.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "findings/session_engine.h"
#include "history/changes.h"
#include "history/index.h"
#include "recording/reader.h"
#include "util/clock.h"
#include "util/file.h"

#define TURN_NS (20 * NS_PER_MS)
#define REFRESH_NS (5 * NS_PER_S)

/* Of a file that has none of its own. */
struct gathered {
    uint64_t number;
    struct index index;
};

struct search {
    enum { SEARCH_NONE, SEARCH_WANTED, SEARCH_RUNNING, SEARCH_DONE } state;
    uint64_t from_ns, to_ns;
    uint64_t known_ns; /* when it began. Later requests come from the gathering */
    size_t most;
    uint64_t number; /* of the last file that it took up */
    struct reader reader;
    past_request_list found;
};

struct overview {
    struct history *history;
    struct wall_span span;
    uint64_t refreshed_ns;
    struct error warning;

    stretch_list stretches;
    size_t settled;       /* of those, the ones before the file that is being read */
    uint64_t number;      /* of the last file that was taken up */
    struct reader reader; /* of that, for the last of `gathered` */
    uint64_t known_ns;
    LIST_OF(struct gathered) gathered;
    session_engine_list engines; /* to judge a recording that holds no findings */

    struct search search;
    past_request_list slowest;
};

static bool is_in_span(const struct overview *overview, uint64_t wall_ns)
{
    return (wall_ns > overview->span.from_ns || !overview->span.from_ns) &&
           wall_ns <= overview->span.to_ns;
}

/* Cuts them to the span, and keeps the order whatever a file claims. */
static void show_stretches(struct overview *overview, const stretch_list *of_file)
{
    const struct wall_span span = overview->span;
    stretch_list *list = &overview->stretches;
    list->count = overview->settled;
    FOR_EACH (whole, *of_file) {
        struct stretch stretch = *whole;
        uint64_t length_ns = whole->to_ns - whole->from_ns, wall_ns = whole->wall_ns;
        uint64_t after_ns = wall_ns - MIN(wall_ns, span.to_ns);
        if (whole->from_ns > whole->to_ns || whole->to_ns > LAST_POSITION_NS ||
            after_ns > length_ns || (span.from_ns && wall_ns <= span.from_ns))
            continue;
        if (span.from_ns)
            stretch.from_ns = whole->to_ns - MIN(length_ns, wall_ns - span.from_ns);
        stretch.from_ns = MAX(stretch.from_ns, list->count ? list->at[list->count - 1].to_ns : 0);
        stretch.to_ns -= after_ns;
        stretch.wall_ns -= after_ns;
        if (stretch.to_ns < stretch.from_ns)
            continue;
        if (stretch.to_ns - stretch.from_ns < length_ns)
            stretch.busy_ns = (uint64_t)(or_zero(whole->busy_ns) / (double)length_ns *
                                         (double)(stretch.to_ns - stretch.from_ns));
        *LIST_ADD(*list) = stretch;
    }
}

static void add_findings(struct overview *overview, struct snapshot *snapshot)
{
    struct session_engine *engine = session_engine_of(&overview->engines, &snapshot->run);
    session_engine_add(engine, snapshot, (struct lifetime_consumer){ 0 });
    findings_record(&engine->findings, snapshot);
}

static bool is_sought(const struct overview *overview, uint64_t position_ns, uint64_t wall_ns)
{
    return position_ns >= overview->search.from_ns && position_ns <= overview->search.to_ns &&
           is_in_span(overview, wall_ns);
}

/* Returns whether there was any. */
static bool offer_ended(struct overview *overview, const struct reader *reader)
{
    const struct snapshot *later = &reader->next;
    const struct snapshot *earlier = reader_latest(reader, run_engine_index(&later->run));
    if (!is_same_engine(earlier, later) ||
        !is_sought(overview, later->stamp.position_ns, later->run.wall_ns))
        return false;
    bool has_any = false;
    FOR_EACH (request, later->requests) {
        if (!request_ended_since(earlier, request))
            continue;
        past_requests_offer(&overview->search.found, overview->search.most, later, request);
        has_any = true;
    }
    return has_any;
}

static void publish(struct overview *overview)
{
    past_requests_trim(&overview->search.found, overview->search.most);
    overview->slowest.count = 0;
    FOR_EACH (past, overview->search.found)
        *LIST_ADD(overview->slowest) = *past;
}

/* The replay is the one to read from a pipe, and this follows its copy. */
static void read_file(struct overview *overview, const struct history_file *file,
                      struct reader *reader)
{
    history_read_file(overview->history, file, reader);
    reader->input.pipe = NULL;
}

/* Each of these does one step, and returns false if there is none to do. */
static bool gather(struct overview *overview)
{
    struct reader *reader = &overview->reader;
    struct index *index = &overview->gathered.at[overview->gathered.count - 1].index;
    reader->grows = true;
    reader_advance(reader);
    if (reader->state == READER_WAITING) {
        if (history_may_grow(overview->history, overview->number))
            return false;
        reader->grows = false;
        reader_advance(reader);
    }
    if (reader->state != READER_READY) {
        overview->warning = reader->state == READER_FAILED ? reader->note : overview->warning;
        show_stretches(overview, &index->stretches);
        reader_close(reader);
        overview->refreshed_ns = 0;
        return true;
    }
    struct snapshot *later = &reader->next;
    if (later->stamp.is_judged != 1)
        add_findings(overview, later);
    index_add(index, reader_latest(reader, run_engine_index(&later->run)), later,
              overview->history->is_plain ? MOST_STRETCHES : FILE_STRETCHES);
    overview->known_ns = later->stamp.position_ns;
    if (overview->search.state >= SEARCH_RUNNING && offer_ended(overview, reader) &&
        overview->search.state == SEARCH_DONE)
        publish(overview);
    return true;
}

static bool read_index(const struct overview *overview, const struct history_file *file,
                       bool (*read)(struct index *, int, const struct file_extent *),
                       struct index *index)
{
    int fd = file->has_index ? history_open_file(overview->history, file, O_RDONLY) : -1;
    bool is_whole = fd >= 0 && read(index, fd, &file->extent);
    file_close(&fd);
    return is_whole;
}

static const struct history_file *file_after(const struct overview *overview, uint64_t number)
{
    FOR_EACH (file, overview->history->files)
        if (file->number > number && history_file_may_meet(file, overview->span))
            return file;
    return NULL;
}

static bool load(struct overview *overview)
{
    if (overview->reader.decoder)
        return gather(overview);
    const struct history_file *file = file_after(overview, overview->number);
    if (!file)
        return false;
    struct index index = { 0 };
    overview->number = file->number;
    overview->settled = overview->stretches.count;
    if (read_index(overview, file, index_read_load, &index)) {
        show_stretches(overview, &index.stretches);
        overview->known_ns = file->extent.last_ns;
        overview->search.state = MIN(overview->search.state, SEARCH_WANTED);
    } else {
        LIST_ADD(overview->gathered)->number = file->number;
        read_file(overview, file, &overview->reader);
    }
    index_free(&index);
    return true;
}

static struct index *gathered_for(const struct overview *overview, const struct history_file *file)
{
    FOR_EACH (gathered, overview->gathered)
        if (gathered->number == file->number)
            return &gathered->index;
    return NULL;
}

/* False if the file may have other requests that belong in the result. */
static bool take_listed(struct overview *overview, struct index *index, double least_ns)
{
    struct search *search = &overview->search;
    past_request_list *listed = &index->slowest;
    size_t before = search->found.count;
    past_requests_trim(listed, SLOWEST_LISTED);
    FOR_EACH (past, *listed)
        if (past->origin.position_ns <= search->known_ns &&
            is_sought(overview, past->origin.position_ns, past->origin.end_wall_ns))
            *LIST_ADD(search->found) = *past;
    if (listed->count < SLOWEST_LISTED || search->found.count - before >= search->most ||
        (double)request_length_ns(&listed->at[listed->count - 1].request) <= least_ns)
        return true;
    search->found.count = before;
    return false;
}

static void search_file(struct overview *overview, const struct history_file *file)
{
    struct search *search = &overview->search;
    struct index stored = { 0 }, *gathered = gathered_for(overview, file);
    const struct file_extent *extent = gathered ? &gathered->extent : &file->extent;
    past_requests_trim(&search->found, search->most);
    double least_ns = search->found.count == search->most
                          ? (double)request_length_ns(&search->found.at[search->most - 1].request)
                          : -1;
    if (extent->last_ns < search->from_ns || extent->first_ns > search->to_ns ||
        (double)extent->longest_request_ns <= least_ns)
        return;
    if (!(gathered || read_index(overview, file, index_read_slowest, &stored)) ||
        !take_listed(overview, gathered ? gathered : &stored, least_ns))
        read_file(overview, file, &search->reader);
    index_free(&stored);
}

static bool search(struct overview *overview)
{
    struct search *search = &overview->search;
    struct reader *reader = &search->reader;
    if (search->state == SEARCH_WANTED) {
        reader_close(reader);
        search->found.count = search->number = 0;
        search->known_ns = overview->known_ns;
        search->state = SEARCH_RUNNING;
    }
    if (search->state != SEARCH_RUNNING)
        return false;
    if (reader->decoder) {
        reader_advance(reader);
        if (reader->state == READER_READY &&
            reader->next.stamp.position_ns <= MIN(search->known_ns, search->to_ns))
            offer_ended(overview, reader);
        else
            reader_close(reader);
        return true;
    }
    const struct history_file *file = file_after(overview, search->number);
    if (file && file->number <= overview->number) {
        search->number = file->number;
        search_file(overview, file);
    } else {
        search->state = SEARCH_DONE;
        publish(overview);
    }
    return true;
}

static void forget_pruned(struct overview *overview)
{
    const struct history_file *first = history_file_from(overview->history, 0);
    stretch_list *list = &overview->stretches;
    size_t gone = 0;
    while (first && gone < overview->settled && list->at[gone].to_ns < first->extent.first_ns)
        gone++;
    if (gone) {
        memmove(list->at, list->at + gone, (list->count -= gone) * sizeof *list->at);
        overview->search.state = MIN(overview->search.state, SEARCH_WANTED);
    }
    overview->settled -= gone;

    /* Once a file has its own index, that serves. */
    size_t kept = 0;
    FOR_EACH (gathered, overview->gathered) {
        const struct history_file *file =
            history_file_numbered(overview->history, gathered->number);
        struct index own = { 0 };
        if (gathered->number == overview->number ||
            (file && !read_index(overview, file, index_read_load, &own)))
            overview->gathered.at[kept++] = *gathered;
        else
            index_free(&gathered->index);
        index_free(&own);
    }
    overview->gathered.count = kept;
}

static void refresh_if_due(struct overview *overview)
{
    if (clock_now() - overview->refreshed_ns < (overview->reader.decoder ? REFRESH_NS : NS_PER_S))
        return;
    history_refresh(overview->history);
    forget_pruned(overview);
    overview->refreshed_ns = clock_now();
}

bool overview_work(struct overview *overview)
{
    uint64_t began_ns = clock_now();
    bool has_more = true;
    while (has_more && !overview->warning.text[0] && clock_now() - began_ns < TURN_NS) {
        refresh_if_due(overview);
        has_more = load(overview) || search(overview);
    }
    if (overview->reader.decoder)
        show_stretches(overview,
                       &overview->gathered.at[overview->gathered.count - 1].index.stretches);
    return has_more;
}

const stretch_list *overview_stretches(const struct overview *overview)
{
    return &overview->stretches;
}

bool overview_find_mark(struct overview *overview, unsigned kinds, uint64_t position_ns,
                        int direction, struct mark *mark)
{
    size_t count = overview->history->files.count;
    bool is_found = false;
    for (size_t i = 0; i < count && !is_found; i++) {
        const struct history_file *file =
            &overview->history->files.at[direction < 0 ? count - 1 - i : i];
        struct index stored = { 0 }, *index = gathered_for(overview, file);
        bool is_beyond = direction < 0 ? file->extent.first_ns < position_ns
                                       : file->extent.last_ns > position_ns;
        if (!index && is_beyond && history_file_may_meet(file, overview->span) &&
            read_index(overview, file, index_read_load, &stored))
            index = &stored;
        for (size_t j = 0; index && j < index->marks.count; j++) {
            const struct mark *each = &index->marks.at[j];
            if (each->kind < MARK_KINDS && kinds >> each->kind & 1 &&
                is_in_span(overview, each->wall_ns) &&
                (direction < 0 ? each->position_ns < position_ns
                               : each->position_ns > position_ns && !is_found)) {
                *mark = *each;
                is_found = true;
            }
        }
        index_free(&stored);
    }
    return is_found;
}

void overview_seek_slowest(struct overview *overview, uint64_t from_ns, uint64_t to_ns, size_t most)
{
    struct search *search = &overview->search;
    if (search->state && from_ns == search->from_ns && to_ns == search->to_ns &&
        most == search->most)
        return;
    search->state = most ? SEARCH_WANTED : SEARCH_NONE;
    search->from_ns = from_ns;
    search->to_ns = to_ns;
    search->most = most;
}

const past_request_list *overview_slowest(const struct overview *overview)
{
    return &overview->slowest;
}

bool overview_next_warning(struct overview *overview, struct error *warning)
{
    *warning = overview->warning;
    overview->warning.text[0] = '\0';
    return warning->text[0];
}

struct overview *overview_open(struct history *history, struct wall_span span)
{
    struct overview *overview = xcalloc(1, sizeof *overview);
    overview->history = history;
    overview->span = span;
    overview->refreshed_ns = clock_now();
    return overview;
}

void overview_close(struct overview *overview)
{
    if (!overview)
        return;
    reader_close(&overview->reader);
    reader_close(&overview->search.reader);
    FOR_EACH (gathered, overview->gathered)
        index_free(&gathered->index);
    LIST_FREE(overview->gathered);
    session_engines_forget(&overview->engines);
    LIST_FREE(overview->engines);
    LIST_FREE(overview->stretches);
    LIST_FREE(overview->search.found);
    LIST_FREE(overview->slowest);
    free(overview);
}
