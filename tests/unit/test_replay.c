#include "recording/encoder.h"
#include "source/replay.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

/* The snapshots are numbered from 1, and so far apart that none falls due during a test. */
enum { SNAPSHOTS = 20, GAP_S = 600 };

struct player {
    struct bytes file;
    int fds[2];
    struct history *history;
    struct source *source;
    struct snapshot snapshot;
    struct error error;
    uint64_t at;
    unsigned rewinds, drawn;
};

static int make_recording(void **state)
{
    static struct player player;
    player = (struct player){ .fds = { -1, -1 } };
    struct encoder *encoder = encoder_open(&player.file);
    for (uint64_t i = 1; i <= SNAPSHOTS; i++) {
        struct snapshot snapshot = { .tokens.decode = i };
        snapshot.run.elapsed_ns = i * GAP_S * NS_PER_S + i % 3 * NS_PER_MS;
        assert_true(encoder_add(encoder, &snapshot, &player.file, &player.error));
    }
    encoder_close(encoder, &player.file);
    *state = &player;
    return 0;
}

static int clean_up(void **state)
{
    struct player *player = *state;
    if (player->source)
        player->source->class->close(player->source);
    history_close(player->history);
    file_close(&player->fds[0]);
    file_close(&player->fds[1]);
    bytes_free(&player->file);
    snapshot_free(&player->snapshot);
    return 0;
}

static void start(struct player *player, bool paced)
{
    char path[32];
    TEXT_FORMAT(path, "/dev/fd/%d", player->fds[0]);
    player->history = history_open(path, paced, &player->error);
    player->source = replay_open(
        player->history, (struct replay_settings){ ALL_TIME, paced, false }, &player->error);
}

static void start_file(struct player *player, size_t size, bool paced)
{
    player->fds[0] = memfd_create("recording", MFD_CLOEXEC);
    assert_true(file_write_all(player->fds[0], player->file.at, size));
    start(player, paced);
}

/* Polls as the session does, until the source would have it wait. */
static enum source_result run(struct player *player)
{
    struct source *source = player->source;
    player->rewinds = player->drawn = 0;
    for (;;) {
        enum source_result result = source->class->poll(source, &player->snapshot, &player->error);
        if (result == SOURCE_SNAPSHOT && player->snapshot.run.is_partial)
            continue;
        if (result == SOURCE_SNAPSHOT) {
            assert_int_equal(player->snapshot.tokens.decode, ++player->at);
            player->drawn += !source->catching_up;
        } else if (result == SOURCE_REWOUND) {
            player->at = 0;
            player->rewinds++;
        } else if (result != SOURCE_NOTHING || source->deadline_ns > clock_now()) {
            return result;
        }
    }
}

static void press(struct player *player, enum control_kind kind, int64_t value)
{
    player->source->class->control(player->source, (struct control){ kind, value });
}

static void assert_moves_to(struct player *player, enum control_kind kind, int64_t value,
                            uint64_t snapshot)
{
    uint64_t from = player->at;
    press(player, kind, value);
    assert_int_equal(run(player), SOURCE_NOTHING);
    assert_int_equal(player->at, snapshot);
    assert_int_equal(player->rewinds, snapshot < from);
    assert_int_equal(player->drawn, snapshot != from);
    assert_false(player->source->catching_up);
}

static void a_batch_replay_runs_flat_out_and_ends(void **state)
{
    struct player *player = *state;
    start_file(player, player->file.count, false);
    assert_int_equal(run(player), SOURCE_END);
    assert_int_equal(player->drawn, SNAPSHOTS);
    assert_string_equal(player->source->warning, "");
}

static void a_file_without_its_end_gives_a_warning(void **state)
{
    struct player *player = *state;
    start_file(player, player->file.count - 40, false);
    assert_int_equal(run(player), SOURCE_END);
    assert_int_equal(player->at, SNAPSHOTS - 1);
    assert_non_null(strstr(player->source->warning, "cut short"));
}

static void damage_fails_after_the_snapshots_before_it(void **state)
{
    struct player *player = *state;
    player->file.at[player->file.count - 30] ^= 1;
    start_file(player, player->file.count, false);
    assert_int_equal(run(player), SOURCE_FAILED);
    assert_int_equal(player->at, SNAPSHOTS - 1);
    assert_non_null(strstr(player->error.text, "is damaged"));
}

static void steps_and_seeks_land_where_they_should(void **state)
{
    struct player *player = *state;
    start_file(player, player->file.count, true);
    assert_int_equal(run(player), SOURCE_NOTHING);
    assert_string_equal(player->source->status, "replay 10:00");
    assert_moves_to(player, CONTROL_STEP, 1, 3);
    assert_string_equal(player->source->status, "replay 20:00 paused");
    assert_moves_to(player, CONTROL_SEEK, 5 * GAP_S, 8);
    assert_moves_to(player, CONTROL_SEEK, -2 * GAP_S, 6);
    assert_moves_to(player, CONTROL_SEEK, 1, 7);
    assert_moves_to(player, CONTROL_SEEK, -1, 6);
    assert_moves_to(player, CONTROL_STEP, -1, 5);
    assert_moves_to(player, CONTROL_SEEK, INT64_MAX, SNAPSHOTS);
    assert_string_equal(player->source->status, "replay 190:00 end");
    assert_moves_to(player, CONTROL_STEP, 1, SNAPSHOTS);
    assert_moves_to(player, CONTROL_STEP, -1, SNAPSHOTS - 1);
    assert_moves_to(player, CONTROL_SEEK, INT64_MIN, 2);
    assert_moves_to(player, CONTROL_STEP, -1, 2);
    press(player, CONTROL_STOP, 0);
    assert_int_equal(run(player), SOURCE_END);
}

static void several_engines_move_by_whole_intervals_whatever_their_clocks(void **state)
{
    struct player *player = *state;
    player->file.count = 0;
    struct encoder *encoder = encoder_open(&player->file);
    for (uint64_t i = 1; i <= SNAPSHOTS; i++) {
        for (uint64_t place = 0; place < 3; place++) {
            struct snapshot snapshot = { .tokens.decode = place == 2 ? i : 0 };
            snapshot.run = (struct run){ .elapsed_ns = (i * GAP_S + place * 50000) * NS_PER_S,
                                         .engine_index = place,
                                         .is_partial = place < 2 };
            assert_true(encoder_add(encoder, &snapshot, &player->file, &player->error));
        }
    }
    encoder_close(encoder, &player->file);
    start_file(player, player->file.count, true);
    run(player);
    assert_int_equal(player->at, 2);
    const int64_t moves[][3] = { { CONTROL_STEP, 1, 3 },
                                 { CONTROL_SEEK, (int64_t)4 * GAP_S, 7 },
                                 { CONTROL_STEP, -1, 6 } };
    for (size_t i = 0; i < COUNT_OF(moves); i++) {
        press(player, moves[i][0], moves[i][1]);
        run(player);
        assert_int_equal(player->at, moves[i][2]);
    }
    assert_string_equal(player->source->status, "replay 50:00 paused");
}

static void quick_presses_add_up(void **state)
{
    struct player *player = *state;
    start_file(player, player->file.count, true);
    run(player);
    press(player, CONTROL_SEEK, 4 * GAP_S);
    assert_moves_to(player, CONTROL_SEEK, 4 * GAP_S, 10);
    press(player, CONTROL_STEP, -1);
    press(player, CONTROL_STEP, -1);
    assert_moves_to(player, CONTROL_SEEK, -3 * GAP_S, 5);
    press(player, CONTROL_SEEK, 10 * GAP_S);
    press(player, CONTROL_STEP, 1);
    assert_moves_to(player, CONTROL_STEP, 1, 17);
    press(player, CONTROL_STEP, 100);
    assert_moves_to(player, CONTROL_STEP, -4, SNAPSHOTS - 4);
}

static void speed_and_pause_set_the_next_deadline(void **state)
{
    struct player *player = *state;
    start_file(player, player->file.count, true);
    run(player);
    uint64_t gap = GAP_S * NS_PER_S - 2 * NS_PER_MS, usual = player->source->deadline_ns;
    press(player, CONTROL_SPEED, 1);
    assert_int_equal(player->source->deadline_ns, usual - gap / 2);
    press(player, CONTROL_SPEED, -100);
    assert_int_equal(player->source->deadline_ns, usual + 7 * gap);
    assert_string_equal(player->source->status, "replay 10:00 x0.125");
    press(player, CONTROL_PAUSE, true);
    assert_int_equal(player->source->deadline_ns, NEVER);
    uint64_t before = clock_now();
    press(player, CONTROL_PAUSE, false);
    assert_in_range(player->source->deadline_ns, before + 8 * gap, clock_now() + 8 * gap);
}

static void a_pipe_is_waited_for_and_can_be_gone_back_in(void **state)
{
    struct player *player = *state;
    assert_int_equal(pipe(player->fds), 0);
    start(player, true);
    assert_int_equal(run(player), SOURCE_NOTHING);
    assert_int_equal(player->at, 0);
    assert_true(player->source->fd >= 0);
    assert_true(file_write_all(player->fds[1], player->file.at, player->file.count));
    run(player);
    assert_int_equal(player->at, 2);
    assert_int_equal(player->source->fd, -1);
    assert_moves_to(player, CONTROL_STEP, 100, SNAPSHOTS);
    assert_moves_to(player, CONTROL_STEP, -10, SNAPSHOTS - 10);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_recording, clean_up)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_batch_replay_runs_flat_out_and_ends),
        TEST(a_file_without_its_end_gives_a_warning),
        TEST(damage_fails_after_the_snapshots_before_it),
        TEST(steps_and_seeks_land_where_they_should),
        TEST(several_engines_move_by_whole_intervals_whatever_their_clocks),
        TEST(quick_presses_add_up),
        TEST(speed_and_pause_set_the_next_deadline),
        TEST(a_pipe_is_waited_for_and_can_be_gone_back_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
