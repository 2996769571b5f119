/* Histories of a made-up machine, held against what it is known to have done. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "app/overview.h"
#include "history/index.h"
#include "history/writer.h"
#include "model/lifetime.h"
#include "source/replay.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#include "unit.h"

enum { ENGINES = 3, KEPT_REQUESTS = 6, HOUR_S = 3600 };

#define FIRST_WALL_NS (1800000000 * NS_PER_S)

struct fact {
    uint64_t id, wall_ns, length_ns;
};

typedef LIST_OF(struct fact) fact_list;

static struct machine_state {
    char folder[64];
    struct history *history;
    struct history_writer *writer;
    uint64_t seed, elapsed_ns, wall_ns, generation;
    double wakes, rests, restarts, jumps; /* the chance of each in a second */
    size_t engine_count;
    struct snapshot engines[ENGINES];
    bool is_busy[ENGINES];
    fact_list requests, findings;
} m;

static bool happens(double chance)
{
    return seeded_random(&m.seed) < chance;
}

static int set_up(void **state)
{
    (void)state;
    m = (struct machine_state){ .folder = "/tmp/history-XXXXXX",
                                .seed = 1,
                                .wall_ns = FIRST_WALL_NS,
                                .wakes = 0.01,
                                .rests = 0.02,
                                .engine_count = ENGINES };
    return !mkdtemp(m.folder);
}

static void stop_writer(void)
{
    if (m.writer)
        assert_true(history_writer_close(m.writer, &(struct error){ "" }));
    history_close(m.history);
    m.history = NULL;
    m.writer = NULL;
}

static int tear_down(void **state)
{
    (void)state;
    stop_writer();
    struct history *history = history_open(m.folder, false, &(struct error){ "" });
    FOR_EACH (file, history->files)
        unlinkat(history->folder, file->name, 0);
    FOR_EACH (file, history->strangers)
        unlinkat(history->folder, file->name, 0);
    history_close(history);
    for (size_t i = 0; i < ENGINES; i++)
        snapshot_free(&m.engines[i]);
    LIST_FREE(m.requests);
    LIST_FREE(m.findings);
    return rmdir(m.folder);
}

static void report(size_t index, bool is_partial)
{
    struct snapshot *engine = &m.engines[index];
    struct error news = { "" };
    engine->run.elapsed_ns = engine->stamp.position_ns = m.elapsed_ns;
    engine->run.wall_ns = m.wall_ns;
    engine->run.is_partial = is_partial;
    history_writer_add(m.writer, engine, &news);
    assert_string_equal(news.text, "");
}

static void start_engine(size_t index, bool is_partial)
{
    snapshot_free(&m.engines[index]);
    m.engines[index] = (struct snapshot){
        .run = { .state = RUN_RUNNING, .engine_index = index, .generation = ++m.generation },
        .stamp.is_judged = 1,
    };
    TEXT_FORMAT(m.engines[index].run.model, "model %zu", index);
    LIST_ADD(m.engines[index].steps);
    report(index, is_partial);
}

/* A new process numbers its engines from the start again. */
static void start_writer(struct history *history, struct keep keep)
{
    stop_writer();
    m.history = history ? history : history_open_to_write(m.folder, &(struct error){ "" });
    assert_non_null(m.history);
    m.writer = history_writer_open(m.history, keep);
    m.generation = 0;
    m.elapsed_ns += NS_PER_S;
    m.wall_ns += NS_PER_S;
    for (size_t i = 0; i < m.engine_count; i++)
        start_engine(i, i + 1 < m.engine_count);
}

static void work(struct snapshot *engine)
{
    engine->steps.at->steps++;
    engine->steps.at->ns += NS_PER_S / 2;
    if (happens(0.4)) {
        struct fact *fact = LIST_ADD(m.requests);
        *fact = (struct fact){ m.requests.count, m.wall_ns,
                               1 + (uint64_t)(seeded_random(&m.seed) * 1e12) };
        if (engine->requests.count == KEPT_REQUESTS)
            memmove(engine->requests.at, engine->requests.at + 1,
                    --engine->requests.count * sizeof(struct request));
        *LIST_ADD(engine->requests) = (struct request){
            .id = fact->id, .state = REQUEST_DONE, .ended = 1, .total_ns = fact->length_ns
        };
    }
    if (!happens(0.01))
        return;
    if (engine->findings.count) {
        engine->findings.count = 0;
    } else {
        *LIST_ADD(engine->findings) = (struct recorded_finding){ .id = "queueing" };
        *LIST_ADD(m.findings) = (struct fact){ .wall_ns = m.wall_ns };
    }
}

static void run_for(unsigned seconds)
{
    for (; seconds; seconds--) {
        m.elapsed_ns += NS_PER_S;
        m.wall_ns += NS_PER_S;
        if (happens(m.jumps))
            m.wall_ns += (uint64_t)(int64_t)((seeded_random(&m.seed) - 0.5) * 2000) * NS_PER_S;
        for (size_t i = 0; i < m.engine_count; i++) {
            m.is_busy[i] ^= happens(m.is_busy[i] ? m.rests : m.wakes);
            if (m.is_busy[i])
                work(&m.engines[i]);
            bool exits = i + 1 < m.engine_count && happens(m.restarts);
            m.engines[i].run.state = exits ? RUN_EXITED : RUN_RUNNING;
            report(i, i + 1 < m.engine_count);
            if (exits)
                start_engine(i, true);
        }
    }
}

static void run_through_everything(void)
{
    m.restarts = m.jumps = 0.001;
    for (int i = 0; i < 4; i++) {
        start_writer(NULL, DEFAULT_KEEP);
        run_for(1000);
    }
    stop_writer();
}

struct player {
    struct history *history;
    struct source *source;
    struct snapshot snapshot;
    struct lifetime lifetimes[ENGINES];
    fact_list requests;
    uint64_t steps, snapshots, warnings;
};

static void take_lifetime(void *context, const struct lifetime *lifetime)
{
    struct player *player = context;
    if (lifetime->event != LIFETIME_INTERVAL)
        return;
    player->steps += lifetime->interval.steps.at->steps;
    FOR_EACH (request, lifetime->interval.requests)
        if (request->ended == 1)
            LIST_ADD(player->requests)->id = request->id;
}

static void forget(struct player *player)
{
    for (size_t i = 0; i < ENGINES; i++)
        lifetime_free(&player->lifetimes[i]);
    player->requests.count = player->steps = player->snapshots = 0;
}

/* Until the source would have us wait. */
static enum source_result play(struct player *player)
{
    struct source *source = player->source;
    for (;;) {
        struct error error;
        enum source_result result = source->class->poll(source, &player->snapshot, &error);
        player->warnings += source->warning[0] != '\0';
        source->warning[0] = '\0';
        if (result == SOURCE_SNAPSHOT) {
            player->snapshots++;
            lifetime_add(&player->lifetimes[run_engine_index(&player->snapshot.run)],
                         &player->snapshot, (struct lifetime_consumer){ take_lifetime, player });
        } else if (result == SOURCE_REWOUND) {
            forget(player);
        } else if (result != SOURCE_NOTHING || source->deadline_ns > clock_now()) {
            return result;
        }
    }
}

static struct player *open_player(const char *path, struct replay_settings settings)
{
    struct player *player = xcalloc(1, sizeof *player);
    player->history = path ? history_open(path, true, &(struct error){ "" }) : NULL;
    player->source =
        replay_open(path ? player->history : m.history, settings, &(struct error){ "" });
    return player;
}

static void close_player(struct player *player)
{
    if (player->source)
        player->source->class->close(player->source);
    history_close(player->history);
    forget(player);
    LIST_FREE(player->requests);
    snapshot_free(&player->snapshot);
    free(player);
}

static void press(struct player *player, enum control_kind kind, int64_t value)
{
    player->source->class->control(player->source, (struct control){ kind, value });
    assert_int_equal(play(player), SOURCE_NOTHING);
    assert_false(player->source->catching_up);
}

static bool is_in(struct wall_span span, const struct fact *fact)
{
    return fact->wall_ns > span.from_ns && fact->wall_ns <= span.to_ns;
}

static struct wall_span some_span(void)
{
    const struct fact *first = &m.requests.at[(size_t)(seeded_random(&m.seed) * m.requests.count)];
    return (struct wall_span){ first->wall_ns - NS_PER_S / 2,
                               first->wall_ns +
                                   (uint64_t)(seeded_random(&m.seed) * 1500 * NS_PER_S) };
}

static void assert_replays(struct wall_span span)
{
    struct player *player = open_player(m.folder, (struct replay_settings){ .span = span });
    size_t found = 0;
    assert_int_equal(play(player), SOURCE_END);
    FOR_EACH (request, m.requests) {
        if (!is_in(span, request))
            continue;
        assert_true(found < player->requests.count);
        assert_int_equal(player->requests.at[found++].id, request->id);
    }
    assert_int_equal(player->requests.count, found);
    assert_int_equal(player->warnings, 0);
    close_player(player);
}

static char *path_of(const struct history *history, size_t place)
{
    static char path[128];
    assert_true(place < history->files.count);
    TEXT_FORMAT(path, "%s/%s", m.folder, history->files.at[place].name);
    return path;
}

static struct history *open_folder(void)
{
    return history_open(m.folder, true, &(struct error){ "" });
}

TEST(any_span_has_each_of_its_requests_once)
{
    run_through_everything();
    assert_true(m.requests.count > 1000);
    assert_replays(ALL_TIME);
    for (int i = 0; i < 12; i++)
        assert_replays(some_span());
}

TEST(the_files_opened_alone_have_each_request_once)
{
    run_through_everything();
    struct history *history = open_folder();
    size_t found = 0;
    assert_true(history->files.count > 8);
    for (size_t i = 0; i < history->files.count; i++) {
        struct player *player =
            open_player(path_of(history, i), (struct replay_settings){ .span = ALL_TIME });
        assert_int_equal(play(player), SOURCE_END);
        assert_int_equal(player->warnings, 0);
        FOR_EACH (request, player->requests)
            assert_int_equal(request->id, ++found);
        close_player(player);
    }
    assert_int_equal(found, m.requests.count);
    history_close(history);
}

TEST(a_damaged_file_loses_only_itself)
{
    start_writer(NULL, DEFAULT_KEEP);
    run_for(3000);
    stop_writer();
    struct history *history = open_folder();
    const struct history_file *file = &history->files.at[2];
    const struct wall_span damaged = { file[-1].extent.last_wall_ns, file->extent.last_wall_ns };
    int fd = open(path_of(history, 2), O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, "damage", 6, file->size / 3), 6);
    close(fd);

    struct player *player = open_player(m.folder, (struct replay_settings){ .span = ALL_TIME });
    assert_int_equal(play(player), SOURCE_END);
    assert_int_equal(player->warnings, 1);
    size_t found = 0;
    FOR_EACH (request, m.requests) {
        bool is_there =
            found < player->requests.count && player->requests.at[found].id == request->id;
        assert_true(is_there || is_in(damaged, request));
        found += is_there;
    }
    assert_int_equal(found, player->requests.count);
    assert_true(found < m.requests.count);
    close_player(player);
    history_close(history);
}

TEST(the_next_writer_completes_a_file_that_was_cut_short)
{
    start_writer(NULL, DEFAULT_KEEP);
    run_for(300);
    stop_writer();
    struct history *history = open_folder();
    size_t last = history->files.count - 1;
    assert_int_equal(
        truncate(path_of(history, last), (off_t)history->files.at[last].extent.load_at + 9), 0);
    history_close(history);
    start_writer(NULL, DEFAULT_KEEP);
    assert_true(m.history->files.at[last].has_index);
    run_for(300);
    stop_writer();
    assert_replays(ALL_TIME);
}

TEST(an_idle_engine_gets_a_snapshot_a_minute_and_its_work_an_interval_of_its_own)
{
    m.wakes = 0;
    m.engine_count = 1;
    start_writer(NULL, DEFAULT_KEEP);
    run_for(2 * HOUR_S + 30);
    m.is_busy[0] = true;
    m.rests = 0;
    run_for(1);
    stop_writer();
    struct player *player = open_player(m.folder, (struct replay_settings){ .span = ALL_TIME });
    play(player);
    assert_between(player->snapshots, 120, 125);
    assert_int_equal(player->steps, 1);
    assert_int_equal(player->lifetimes[0].interval.run.elapsed_ns, NS_PER_S);
    close_player(player);

    const struct wall_span within = { FIRST_WALL_NS + 75 * NS_PER_S,
                                      FIRST_WALL_NS + 80 * NS_PER_S };
    player = open_player(m.folder, (struct replay_settings){ .span = within });
    assert_int_equal(play(player), SOURCE_END);
    assert_int_equal(player->lifetimes[0].intervals, 1);
    close_player(player);
}

TEST(a_seek_reads_little_and_lands_on_the_second)
{
    m.engine_count = m.wakes = 1;
    m.rests = 0;
    start_writer(NULL, DEFAULT_KEEP);
    run_for(2 * HOUR_S);
    stop_writer();
    struct player *player =
        open_player(m.folder, (struct replay_settings){ ALL_TIME, true, false });
    press(player, CONTROL_PAUSE, true);
    uint64_t start_ns = player->source->position_ns - NS_PER_S;
    int64_t at = 1;
    for (int i = 0; i < 40; i++) {
        int64_t to = (int64_t)(seeded_random(&m.seed) * 2 * HOUR_S);
        if (i % 4 == 0)
            press(player, CONTROL_GO_TO, (int64_t)start_ns + to * (int64_t)NS_PER_S + 5);
        else if (i % 4 == 1)
            press(player, CONTROL_SEEK, to - at);
        else
            press(player, CONTROL_STEP, (to = at + (i % 4 == 2 ? -1 : 1)) - at);
        at = CLAMP(to, 1, 2 * HOUR_S);
        assert_int_equal(player->snapshot.steps.at->steps, at);
        assert_int_equal(player->source->position_ns, start_ns + (uint64_t)at * NS_PER_S);
        assert_between(player->snapshots, MIN(at, 300), 1500);
    }
    press(player, CONTROL_GO_TO, INT64_MAX);
    assert_int_equal(player->snapshot.steps.at->steps, 2 * HOUR_S);
    assert_string_equal(player->source->status, "history end");
    close_player(player);
}

static void assert_follows(const char *path)
{
    run_for(700);
    struct player *player = open_player(path, (struct replay_settings){ ALL_TIME, true, true });
    play(player);
    assert_true(player->source->is_live);
    for (int i = 0; i < 700; i++) {
        run_for(1);
        play(player);
        assert_int_equal(player->snapshot.run.wall_ns, m.wall_ns);
    }
    assert_int_equal(player->requests.at[player->requests.count - 1].id, m.requests.count);
    press(player, CONTROL_STEP, -1);
    run_for(5);
    play(player);
    assert_false(player->source->is_live);
    assert_int_equal(player->snapshot.run.wall_ns, m.wall_ns - 6 * NS_PER_S);
    press(player, CONTROL_PAUSE, false);
    press(player, CONTROL_GO_TO, INT64_MAX);
    assert_true(player->source->is_live);
    assert_int_equal(player->snapshot.run.wall_ns, m.wall_ns);
    assert_int_equal(player->warnings, 0);
    close_player(player);
}

TEST(a_follower_gets_every_second_as_it_is_written)
{
    start_writer(NULL, DEFAULT_KEEP);
    assert_follows(m.folder);
    start_writer(history_in_memory(), DEFAULT_KEEP);
    assert_follows(NULL);
}

static int compare_lengths(const void *left, const void *right)
{
    const struct fact *one = left, *other = right;
    return (one->length_ns < other->length_ns) - (one->length_ns > other->length_ns);
}

static void finish(struct overview *overview)
{
    while (overview_work(overview))
        continue;
}

static void assert_slowest(struct overview *overview, struct wall_span span, size_t most)
{
    overview_seek_slowest(overview, 0, UINT64_MAX, most);
    finish(overview);
    const past_request_list *slowest = overview_slowest(overview);
    size_t found = 0;
    qsort(m.requests.at, m.requests.count, sizeof *m.requests.at, compare_lengths);
    FOR_EACH (request, m.requests) {
        if (found == most || !is_in(span, request))
            continue;
        assert_true(found < slowest->count);
        assert_int_equal(slowest->at[found].request.id, request->id);
        assert_int_equal(slowest->at[found++].origin.end_wall_ns, request->wall_ns);
    }
    assert_int_equal(slowest->count, found);
}

TEST(the_slowest_requests_of_any_span_are_exact)
{
    run_through_everything();
    start_writer(NULL, DEFAULT_KEEP);
    run_for(100);
    struct history *history = open_folder();
    for (size_t i = 0; i < 16; i++) {
        const struct wall_span span = i < 4 ? ALL_TIME : some_span();
        struct overview *overview = overview_open(history, span);
        assert_slowest(overview, span, (size_t[]){ 1, 20, SLOWEST_LISTED, 10000 }[i % 4]);
        if (i == 3) {
            run_for(500);
            assert_slowest(overview, span, 10000);
        }
        overview_close(overview);
    }
    history_close(history);
}

TEST(the_marks_and_the_load_are_those_of_the_run)
{
    run_through_everything();
    struct history *history = open_folder();
    struct overview *overview = overview_open(history, ALL_TIME);
    struct player *player =
        open_player(m.folder, (struct replay_settings){ ALL_TIME, true, false });
    struct mark mark = { 0 };
    finish(overview);
    press(player, CONTROL_PAUSE, true);
    assert_true(m.findings.count > 10);
    FOR_EACH (finding, m.findings) {
        if (mark.wall_ns == finding->wall_ns)
            continue;
        assert_true(overview_find_mark(overview, 1U << MARK_FINDING, mark.position_ns, 1, &mark));
        assert_int_equal(mark.wall_ns, finding->wall_ns);
        press(player, CONTROL_GO_TO, (int64_t)mark.position_ns);
        assert_int_equal(player->lifetimes[mark.engine_index].latest.run.wall_ns, mark.wall_ns);
        assert_int_equal(player->lifetimes[mark.engine_index].latest.findings.count, 1);
    }
    assert_false(overview_find_mark(overview, 1U << MARK_FINDING, mark.position_ns, 1, &mark));
    assert_true(overview_find_mark(overview, 1U << MARK_FINDING, mark.position_ns, -1, &mark));
    assert_int_equal(mark.wall_ns, m.findings.at[m.findings.count - 2].wall_ns);
    close_player(player);

    player = open_player(m.folder, (struct replay_settings){ .span = ALL_TIME });
    play(player);
    uint64_t busy_ns = 0;
    FOR_EACH (stretch, *overview_stretches(overview))
        busy_ns += stretch->busy_ns;
    assert_int_equal(busy_ns, player->steps * NS_PER_S / 2);
    close_player(player);
    overview_close(overview);
    history_close(history);
}

TEST(a_long_prompt_is_load_in_each_of_its_seconds)
{
    /* In ms: a call from 0.5 s to 5.25 s, whose micro-batches end at 2.5 s and with the call. */
    const uint64_t seconds[][3] = {
        /* ended, open, busy */
        { 0, 500, 500 },      { 0, 1500, 1000 }, { 2000, 2500, 1000 }, { 2000, 3500, 1000 },
        { 2000, 4500, 1000 }, { 4750, 0, 250 },  { 4750, 0, 0 }
    };
    struct index index = { 0 };
    struct snapshot earlier = { .run.state = RUN_RUNNING }, later = earlier;
    LIST_ADD(later.steps);
    for (size_t i = 0; i < COUNT_OF(seconds); i++) {
        later.stamp.position_ns = later.run.elapsed_ns += NS_PER_S;
        later.steps.at->ns = seconds[i][0] * NS_PER_MS;
        later.tokens.open_step_ns = seconds[i][1] * NS_PER_MS;
        index_add(&index, &earlier, &later, FILE_STRETCHES);
        assert_int_equal(index.stretches.at[i].busy_ns, seconds[i][2] * NS_PER_MS);
        snapshot_copy(&earlier, &later);
    }
    index_free(&index);
    snapshot_free(&earlier);
    snapshot_free(&later);
}

TEST(age_goes_by_the_time_that_has_passed_and_not_by_the_wall_clock)
{
    start_writer(NULL, (struct keep){ HOUR_S * NS_PER_S, DEFAULT_KEEP.bytes });
    run_for(HOUR_S / 2);
    m.wall_ns += 400 * 24 * NS_PER_S * HOUR_S;
    run_for(HOUR_S / 4);
    start_writer(NULL, (struct keep){ HOUR_S * NS_PER_S, DEFAULT_KEEP.bytes });
    assert_replays(ALL_TIME);
    run_for(2 * HOUR_S);
    struct wall_span times;
    assert_true(history_times(m.history, &times, &(struct error){ "" }));
    assert_between((double)(times.to_ns - times.from_ns) / NS_PER_S, HOUR_S - 60,
                   1.125 * HOUR_S + 60);
}

TEST(a_pruned_request_leaves_the_slowest)
{
    m.engine_count = 1;
    start_writer(NULL, (struct keep){ 400 * NS_PER_S, DEFAULT_KEEP.bytes });
    run_for(400);
    struct history *history = open_folder();
    struct overview *overview = overview_open(history, ALL_TIME);
    assert_slowest(overview, ALL_TIME, 10000);
    for (int i = 0; i < 40; i++) {
        run_for(10);
        finish(overview);
    }
    uint64_t first_ns = history->files.at->extent.first_wall_ns;
    assert_true(first_ns > FIRST_WALL_NS + 100 * NS_PER_S);
    assert_slowest(overview, (struct wall_span){ first_ns, UINT64_MAX }, 10000);
    overview_close(overview);
    history_close(history);
}

TEST(the_size_is_kept_to_and_only_our_files_go)
{
    start_writer(NULL, (struct keep){ DEFAULT_KEEP.age_ns, LEAST_KEPT_BYTES });
    run_for(500);
    char copy[128];
    TEXT_FORMAT(copy, "%s/000003-20200101T000000Z.ggmltop", m.folder);
    assert_int_equal(link(path_of(m.history, 0), copy), 0);
    assert_replays(ALL_TIME);
    m.wakes = 1;
    for (int i = 0; i < 40; i++) {
        run_for(100);
        off_t bytes = 0;
        struct stat status;
        for (size_t place = 0; place < m.history->files.count; place++)
            if (stat(path_of(m.history, place), &status) == 0)
                bytes += status.st_blocks * 512;
        assert_between(bytes, i < 39 ? 0 : LEAST_KEPT_BYTES * 0.7, LEAST_KEPT_BYTES);
    }
    assert_null(history_file_numbered(m.history, 1));
    assert_int_equal(access(copy, F_OK), 0);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(any_span_has_each_of_its_requests_once),
        CASE(the_files_opened_alone_have_each_request_once),
        CASE(a_damaged_file_loses_only_itself),
        CASE(the_next_writer_completes_a_file_that_was_cut_short),
        CASE(an_idle_engine_gets_a_snapshot_a_minute_and_its_work_an_interval_of_its_own),
        CASE(a_seek_reads_little_and_lands_on_the_second),
        CASE(a_follower_gets_every_second_as_it_is_written),
        CASE(the_slowest_requests_of_any_span_are_exact),
        CASE(the_marks_and_the_load_are_those_of_the_run),
        CASE(a_long_prompt_is_load_in_each_of_its_seconds),
        CASE(age_goes_by_the_time_that_has_passed_and_not_by_the_wall_clock),
        CASE(a_pruned_request_leaves_the_slowest),
        CASE(the_size_is_kept_to_and_only_our_files_go),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
