/* The screen's behaviour, drawn by the real curses into /dev/null and read back from its window. */
#include "example.h"

#include <curses.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#include "tui/draw.h"
#include "tui/graph.h"
#include "tui/keys.h"
#include "tui/mouse.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/format.h"

static struct ui ui;
static struct lifetime lifetime;
static struct findings findings;
static struct snapshot snapshot;
static stretch_list stretches;
static past_request_list slowest;

static void consume(void *context, const struct lifetime *told)
{
    ui_take_present(context, told, &findings);
}

static void deliver(void)
{
    lifetime_add(&lifetime, &snapshot, (struct lifetime_consumer){ consume, &ui });
}

static void run_until(uint64_t seconds)
{
    example_fill(&snapshot, seconds);
    deliver();
}

static void idle_for(uint64_t seconds)
{
    snapshot.run.elapsed_ns += seconds * NS_PER_S;
    deliver();
}

static int set_up(void **state)
{
    (void)state;
    findings = (struct findings){ 0 };
    resize_term(24, 80);
    ui_init(&ui, &(struct ui_settings){ .can = { .pick = true, .sample = true } });
    run_until(0);
    run_until(1);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    ui_free(&ui);
    lifetime_free(&lifetime);
    snapshot_free(&snapshot);
    LIST_FREE(stretches);
    LIST_FREE(slowest);
    return 0;
}

static void type(const char *text)
{
    for (; *text; text++)
        keys_press(&ui, *text);
}

/* The first row that holds the text, or -1. */
static int row_of(const char *text)
{
    draw_frame(&ui);
    for (int y = 0; y < LINES; y++) {
        char line[1024];
        mvinnstr(y, 0, line, sizeof line - 1);
        if (strstr(line, text))
            return y;
    }
    return -1;
}

/* Where the text starts, in the first row that holds it. */
static int column_of(const char *text)
{
    char line[1024];
    mvinnstr(row_of(text), 0, line, sizeof line - 1);
    *strstr(line, text) = '\0';
    return paint_width(line);
}

static void click(const char *text)
{
    assert_true(row_of(text) >= 0);
    mouse_click(&ui, column_of(text), row_of(text));
}

#define assert_shows(text) assert_true(row_of(text) >= 0)
#define assert_hides(text) assert_int_equal(row_of(text), -1)

static void assert_requested(enum control_kind kind, int64_t value)
{
    bool found = false;
    FOR_EACH (control, ui.requests.controls)
        found |= control->kind == kind && control->value == value;
    assert_true(found);
}

TEST(an_idle_engine_keeps_its_figures_dimmed_with_their_age)
{
    assert_false(mvinch(row_of("ADD"), 2) & A_DIM);
    idle_for(12);
    assert_shows("50.0 tok/s");
    assert_shows("idle for 12 s");
    assert_shows("12 s ago");
    assert_true(mvinch(row_of("ADD"), 2) & A_DIM);
}

/* As llama-bench has them. */
static void forget_clients(void)
{
    struct request *request = &snapshot.requests.at[0];
    request->total_ns = request->ttft_ns = request->behind = UNKNOWN;
    request->load_ns = request->front_ns = request->queue_ns = UNKNOWN;
    request->client[0] = request->client_process[0] = '\0';
    request->state = REQUEST_DECODE;
    snapshot.clients.count = 0;
    snapshot.waits = (struct waits){ 0 };
    snapshot.run.generation++;
    deliver();
    idle_for(1);
}

#define IPV6 "2001:db8:85a3:8d3:1319:8a2e:370:7348"

/* 19 has a long prompt, which holds up 20 and 21. 22 was cut short, and then cancelled. */
static void add_crowd(void)
{
    example_fill(&snapshot, 2);
    struct request *request = example_add_request(&snapshot, 19, REQUEST_PREFILL);
    example_account(request, IPV6, (uint64_t[TIME_PARTS]){ [TIME_PREFILL] = 27000 });
    request->sent_tokens = 8000;
    request->cached_tokens = request->truncated_tokens = 0;
    request->prompt_tokens = 4880;
    request->eta_ns = 19 * NS_PER_S;
    for (uint64_t id = 20; id <= 21; id++) {
        request = example_add_request(&snapshot, id, REQUEST_WAITING);
        example_account(request, "10.0.0.7",
                        (uint64_t[TIME_PARTS]){ [TIME_QUEUE] = 9100 / (id - 19) });
        request->behind = 19;
    }
    request = example_add_request(&snapshot, 22, REQUEST_DONE);
    example_account(request, "unix",
                    (uint64_t[TIME_PARTS]){ 1000, 1000, 1000, 3000, 1000, 1000, 1000, 1000 });
    request->ttft_ns = 6 * NS_PER_S;
    request->ended = 1;
    request->outcome = OUTCOME_CANCELLED;
    request->model_ns = 3 * NS_PER_S;
    request->sent_tokens = 1504;
    request->truncated_tokens = 1246;
    deliver();
}

TEST(requests_with_no_clients_join_the_first_screen_only_where_there_is_room)
{
    forget_clients();
    assert_shows("R Requests");
    assert_hides("REQUEST");
    resize_term(REQUESTS_FROM_HEIGHT, 80);
    assert_true(row_of("REQUEST") > row_of("SYSCALL"));
    assert_shows("▇ decode");
    assert_hides("CLIENT");
    assert_hides("TTFT");
    type("\t\t\t\r");
    assert_shows("TIME SINCE ITS FIRST STEP");
    assert_shows("SINCE ITS FIRST TOKEN");
    type("\033");
    assert_shows("SYSCALL");
}

TEST(the_longest_wait_is_above_the_four_panels_even_on_a_small_screen)
{
    static const int sizes[][2] = { { 24, 80 }, { 24, 45 }, { 40, 120 }, { 55, 200 } };
    findings.now = (struct finding_list){ { { "queueing", "", .text = "Cause" } }, 1 };
    add_crowd();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        resize_term(sizes[i][0], sizes[i][1]);
        assert_int_equal(row_of("9.10s"), row_of("TIME WENT TO") + 1);
        assert_int_equal(row_of("░░░ behind 19"), row_of("9.10s"));
        assert_true(row_of("waiting 3") > row_of("░ queue"));
        assert_true(row_of("░ queue") > row_of("9.10s"));
        assert_shows("MUL_MAT");
        assert_shows("THREAD");
        assert_shows("SYSCALL");
    }
    assert_shows("CAUSED");
    type("\t\t\t");
    keys_press(&ui, KEY_END);
    resize_term(24, 80);
    assert_hides("9.10s");
    type("\t");
    assert_shows("9.10s");

    snapshot.requests.at[3].outcome = OUTCOME_CANCELLED; /* so it is no longer the worst off */
    idle_for(1);
    assert_int_equal(row_of("4.55s"), row_of("TIME WENT TO") + 1);
}

TEST(a_row_tells_who_waits_for_what_also_in_ascii)
{
    add_crowd();
    type("R");
    assert_int_equal(row_of("61% of 8000, ~19s left"), row_of("4.55s") + 1);
    assert_int_equal(row_of("2001..:370:7348"), row_of("61%"));
    assert_int_equal(row_of("cancelled"), row_of("1246"));
    assert_true(row_of("192.0.2.7") > row_of("CAUSED"));
    resize_term(24, 45);
    assert_shows(" 61%  ");
    resize_term(24, 84);
    paint_setup(false, false);
    int bar = row_of("L_.:::E=#o shared"), legend = row_of("L load  _ front  . queue  : shared");
    paint_setup(true, true);
    assert_true(bar >= 0 && legend > bar);
}

TEST(enter_tells_a_requests_story)
{
    add_crowd();
    type("R\r");
    assert_shows("from 10.0.0.7. Waited 9.10s, longest behind request 19");
    assert_shows(IPV6 ", with 4880");
    type("\033jjjj\r");
    assert_shows("the model never saw 1246 of its 1504");
    assert_shows("wasted 3.00s");
    /* Of the 3 s that were shared, 2 s came after its first token, at 6 s. */
    assert_int_equal(column_of("▒▒▒▒▒▒▒▒▒▒▒"), column_of("6.00s      8.00s"));
    assert_int_equal(column_of("▇▇▇"), column_of("8.00s"));
}

TEST(a_gpu_in_use_is_on_the_first_screen)
{
    assert_hides("J/TOK");
    *LIST_ADD(snapshot.gpus) = (struct gpu){
        "nvidia0",
        "nvidia",
        "NVIDIA GeForce RTX 4090",
        .throttled = "power",
        .used_bytes = 5ULL << 30,
        .total_bytes = 24ULL << 30,
        .own_bytes = UNKNOWN,
        .clock_hz = 2520000000,
        .temperature_mc = 71000,
        .busy_ns = 87,
        .busy_span_ns = 100,
        .energy_uj = 300000000,
        .energy_span_ns = NS_PER_S,
        .energy_tokens = 120,
    };
    idle_for(1);
    const char *const shown[] = { "NVIDIA GeF", "87.0%", "5.00GiB", "24.0GiB", "2520",
                                  "71.0",       "~2.50", "power",   "SYSCALL" };
    for (size_t i = 0; i < COUNT_OF(shown); i++)
        assert_shows(shown[i]);
    forget_clients();
    resize_term(REQUESTS_FROM_HEIGHT, 80);
    assert_true(row_of("REQUEST") > row_of("J/TOK"));
}

static int cells_in_row(int row, const char *glyph)
{
    char line[1024];
    int count = 0;
    mvinnstr(row, 0, line, sizeof line - 1);
    for (const char *at = line; (at = strstr(at, glyph)); at++)
        count++;
    return count;
}

TEST(each_memory_has_a_bar_against_its_limit)
{
    static const int sizes[][2] = { { 24, 80 }, { 30, 45 }, { 40, 120 }, { 55, 200 } };
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        resize_term(sizes[i][0], sizes[i][1]);
        assert_shows("~2.00GiB of 4.00GiB cgroup"); /* with the shared device's */
        assert_shows("6.00GiB of 8.00GiB card");
        assert_shows("KV ~25% full");
        type("m");
        assert_shows("32.0KiB/token  context ~40960 fits");
        assert_shows("▒ compute 328MiB");
        assert_shows("▚ prompt_cache ~300MiB");
        assert_shows("repacked");
        type("m");
    }
    type("m");
    int row = row_of("cgroup"), free = cells_in_row(row, "·");
    assert_true(free > 30 && abs(cells_in_row(row, "▂") - free) <= 1);
    assert_true(abs(cells_in_row(row, "▇") - free) <= 2);
    assert_hides("zoom");
    /* The card does not say what is free. */
    assert_int_equal(cells_in_row(row_of("card"), "▂"), 0);
    assert_int_equal(cells_in_row(row_of("card") + 1, "free"), 0);

    snapshot.allocations.count = 1;
    idle_for(1);
    assert_hides("kv_cache");
    snapshot.run.state = RUN_EXITED;
    idle_for(1);
    assert_shows("▓ kv_cache 320MiB");
}

TEST(a_small_engine_on_a_large_machine_still_shows_its_parts)
{
    snapshot.pools.at[0] = (struct pool){ "CPU", "machine", 1ULL << 40, 1ULL << 39 };
    idle_for(1);
    type("m");
    int row = row_of("of 1.00TiB machine");
    assert_int_equal(cells_in_row(row, "▇"), 1);
    assert_int_equal(row_of("zoom"), row + 1);
    assert_in_range(cells_in_row(row + 1, "▇"), 34, 36);
    paint_setup(false, false);
    row = row_of("###===========::::::::::::pppppppppp");
    paint_setup(true, true);
    assert_true(row > 0);
}

TEST(a_request_that_has_ended_stays_below_those_under_way)
{
    snapshot.requests.at[0].id = 19;
    snapshot_sort(&snapshot);
    deliver();
    idle_for(5);
    type("R");
    assert_shows(" TTFT ───────");
    assert_int_equal(row_of(" 19  "), row_of("›18  ") + 1);
    type("j\r");
    assert_shows("context 1299 of 2048");
    assert_shows("  60.0 "); /* the peak of its pace */
    type("\033");
    assert_shows("TOKEN GAP");
}

TEST(the_draft_phase_is_shown_only_when_chosen)
{
    *LIST_ADD(snapshot.steps) = (struct steps){ PHASE_DRAFT, 100, .ns = NS_PER_S };
    snapshot.tokens.decode++;
    snapshot.tokens.decode_ns += NS_PER_S;
    idle_for(1);
    assert_shows("drafts kept 25.0%"); /* from the last interval that had any */
    assert_shows("OP (decode)");
    type("ppp");
    assert_shows("OP (draft)");
    type("p");
    assert_shows("OP (decode)");
}

TEST(sudo_is_advised_once)
{
    snapshot_clear(&snapshot);
    snapshot.run = (struct run){ .generation = 2,
                                 .state = RUN_RUNNING,
                                 .source_why = "BPF needs root: run ggmltop with sudo",
                                 .tokens_why = "no tokens: run ggmltop with sudo",
                                 .ops_why = "no ops: run ggmltop with sudo",
                                 .syscalls_why = "no rights: run ggmltop with sudo" };
    deliver();
    idle_for(1);
    assert_shows("no tokens: run ggmltop with sudo");
    assert_shows("BPF needs root  ");
    assert_shows("no ops  ");
    assert_shows("no rights  ");
}

TEST(a_pause_holds_the_screen_while_the_totals_grow)
{
    type("t ");
    run_until(5);
    assert_shows("totals of 1 s");
    assert_shows("paused");
    type(" ");
    assert_shows("totals of 5 s");
}

TEST(the_first_screen_has_one_finding_and_a_key_lists_all)
{
    findings.now = findings.ever =
        (struct finding_list){ { { "paging", "Why one.", "Cause one", 9, .is_up = true },
                                 { "thermal", "Why two.", "Cause two", 1, .is_up = true } },
                               2 };
    run_until(2);
    assert_shows("! Cause one");
    assert_hides("Cause two");
    type("f");
    assert_shows("Why two.");
}

TEST(the_selection_stays_with_its_row)
{
    type("j");
    example_fill(&snapshot, 2);
    snapshot.ops.at[0].ns += NS_PER_S;
    deliver();
    assert_true(row_of("ADD") < row_of("MUL_MAT"));
    type("\r");
    assert_int_equal(ui.page, PAGE_OP);
    assert_string_equal(ui.subject.name, "RMS_NORM+MUL");
}

TEST(the_phase_follows_the_engine_unless_it_is_chosen)
{
    assert_shows("OP (decode)");
    type("pp");
    assert_shows("OP (prefill)");
    type("p");
    assert_shows("OP (decode)");
    snapshot.steps.at[PHASE_PREFILL].steps++;
    snapshot.steps.at[PHASE_PREFILL].unsampled++;
    snapshot.steps.at[PHASE_PREFILL].ns += NS_PER_S;
    idle_for(1);
    assert_shows("OP (prefill)");
    assert_shows("not sampled");
}

TEST(typing_a_filter_runs_no_commands)
{
    type("/q,add");
    assert_false(ui.requests.flags & WANTS_QUIT);
    assert_shows("ADD");
    assert_hides("MUL_MAT");
    type("\r");
    assert_hides("MUL_MAT");
    type("\033");
    assert_shows("MUL_MAT");
}

TEST(views_sample_only_while_they_are_open)
{
    type("F");
    assert_requested(CONTROL_FUNCTIONS, 1);
    type("L");
    assert_requested(CONTROL_FUNCTIONS, 0);
    assert_requested(CONTROL_TARGETS, 1);
    type("j\r");
    assert_requested(CONTROL_PICK, 200);
    assert_requested(CONTROL_TARGETS, 0);
    ui.requests.controls.count = 0;
    ui.settings.functions = true;
    type("FF");
    assert_int_equal(ui.requests.controls.count, 0);
}

/* Two seconds of an engine in place 1, as busy as the first. */
static void add_other_engine(void)
{
    struct lifetime other = { 0 };
    for (uint64_t second = 0; second < 2; second++) {
        example_fill(&snapshot, second);
        snapshot.run.elapsed_ns = second * NS_PER_S;
        snapshot.run.engine_index = 1;
        snapshot.run.pid = 200;
        TEXT_SET(snapshot.run.model, "other:8b");
        lifetime_add(&other, &snapshot, (struct lifetime_consumer){ consume, &ui });
    }
    lifetime_free(&other);
}

TEST(the_panels_move_to_a_busier_engine_but_not_from_under_the_user)
{
    assert_hides("CLIENTS");
    add_other_engine();
    assert_shows("other:8b");
    assert_int_equal(row_of("engine 100"), 0);

    example_fill(&snapshot, 1);
    type("d");
    idle_for(1);
    assert_int_equal(row_of("engine 100"), 0);
    type("d");
    idle_for(1);
    assert_int_equal(row_of("engine 200"), 0);
    assert_requested(CONTROL_FOCUS, 1);

    type("n");
    add_other_engine();
    assert_int_equal(row_of("engine 100"), 0);
    type("b");
    add_other_engine();
    assert_int_equal(row_of("engine 200"), 0);
}

TEST(clients_are_those_who_wait_or_have_a_part_in_the_latest_steps)
{
    const struct table *rows = &ui.panes[PANE_WATCHED].table;
    for (int is_recent = 0; is_recent < 2; is_recent++) {
        example_fill(&snapshot, 2 + is_recent);
        snapshot.requests.at[1].latest_ns =
            snapshot.requests.at[0].latest_ns - !is_recent * NS_PER_S;
        deliver();
        ui_fill(&ui);
        assert_int_equal(((struct engine_row *)table_row(rows, 0))->clients, 3 + is_recent);
    }
}

TEST(another_engine_brings_none_of_the_old_figures)
{
    snapshot_clear(&snapshot);
    snapshot.run.state = RUN_WAITING;
    snapshot.run.elapsed_ns = 3 * NS_PER_S;
    deliver();
    assert_shows("exited, waiting");
    assert_shows("MUL_MAT");
    snapshot.run.state = RUN_RUNNING;
    snapshot.run.generation = 2;
    deliver();
    assert_hides("MUL_MAT");
    assert_hides("50.0");
}

TEST(a_program_with_no_tokens_shows_graphs)
{
    for (uint64_t seconds = 0; seconds < 2; seconds++) {
        example_fill(&snapshot, seconds);
        snapshot.run.generation = 2;
        snapshot.tokens.decode = snapshot.tokens.prefill = UNKNOWN;
        snapshot.steps.at[0].phase = PHASE_GRAPH;
        snapshot.steps.count = 1;
        deliver();
    }
    assert_shows("51.2 /s");
    assert_hides("tok/s");
}

TEST(idle_threads_are_one_row_until_it_is_opened)
{
    for (uint64_t tid = 200; tid < 206; tid++)
        *LIST_ADD(snapshot.threads) = (struct thread){ tid, 1, "sleeper", .seen_ns = NS_PER_S };
    *LIST_ADD(snapshot.threads) =
        (struct thread){ 206, 1, "http", 0, NS_PER_S, .run_ns = 20 * NS_PER_MS };
    resize_term(30, 100);
    type("t");
    idle_for(1);
    assert_int_equal(row_of("main"), row_of("=1+1") + 1);
    assert_int_equal(row_of("compute"), row_of("=1+1"));
    assert_int_equal(row_of("helper"), row_of("http"));
    assert_int_equal(row_of("7 idle"), row_of("http") + 1);
    assert_hides("sleeper");
    click("7 idle");
    type("\r");
    assert_shows("sleeper");
    type("\033");
    assert_hides("sleeper");
}

TEST(what_blocks_the_compute_threads_comes_first)
{
    example_fill(&snapshot, 2);
    *LIST_ADD(snapshot.syscalls) = (struct syscall){ ALL_THREADS, "accept4", 5 * NS_PER_S };
    *LIST_ADD(snapshot.syscalls) = (struct syscall){ 102, "accept4", 5 * NS_PER_S };
    snapshot_sort(&snapshot);
    deliver();
    assert_int_equal(row_of("accept4"), row_of("futex") + 1);
    assert_int_equal(row_of("~15.0%"), row_of("futex")); /* 300 ms of two threads' second */
}

TEST(a_baseline_outlasts_its_engine_and_each_figure_shows_its_change)
{
    type("B");
    for (uint64_t seconds = 0; seconds < 2; seconds++) {
        example_fill(&snapshot, seconds);
        snapshot.run.generation = 2;
        snapshot.tokens.decode += 20 * seconds;
        snapshot.ops.at[0].ns += 200 * NS_PER_MS * seconds;
        deliver();
    }
    assert_shows("75.0 tok/s +50%");
    assert_int_equal(row_of("24.0% +19pt"), row_of("ADD"));
    assert_int_equal(row_of("+500%"), row_of("ADD"));
    type("B");
    assert_hides("+50%");
}

TEST(the_mouse_sorts_selects_opens_and_presses_keys)
{
    click("MEAN");
    assert_true(row_of("RMS_NORM") < row_of("MUL_MAT") && row_of("MUL_MAT") < row_of("ADD"));
    click("MEAN");
    assert_true(row_of("ADD") < row_of("MUL_MAT"));
    mouse_scroll(&ui, 5, row_of("ADD"), true);
    assert_shows("›RMS_NORM");
    click("main");
    assert_shows("›100");
    click("main");
    assert_int_equal(ui.page, PAGE_THREAD);
    click("Back");
    assert_int_equal(ui.page, PAGE_MAIN);
}

TEST(zooming_reaches_the_panels_that_have_no_room)
{
    assert_hides("OP SHARES");
    type("z");
    assert_shows("MUL_MAT");
    assert_hides("SYSCALL");
    type("\t\t\t\t\t\t\t");
    assert_shows("OP SHARES");
    assert_int_equal(row_of("75.0%"), row_of("MUL_MAT"));
    type("\033");
    assert_shows("SYSCALL");
}

static int dots_in(int row)
{
    wchar_t line[256] = { 0 };
    int count = 0;
    mvinnwstr(row, 0, line, COUNT_OF(line) - 1);
    for (const wchar_t *at = line; *at; at++)
        count += *at > 0x2800 && *at <= 0x28ff;
    return count;
}

TEST(a_graph_fills_its_width_at_once_and_marks_when_a_finding_came_and_went)
{
    assert_int_equal(dots_in(row_of("prefill") - 1), COLS - 2 - SCALE_WIDTH);
    for (uint64_t second = 2; second <= 10; second++) {
        findings.now = (struct finding_list){ { { "paging", "", .text = "Cause" } },
                                              second >= 3 && second < 7 };
        run_until(second);
    }
    assert_int_equal(row_of("▲paging━"), row_of("10s ago"));
    int width = COLS - 2 - SCALE_WIDTH, left = 1 + SCALE_WIDTH;
    assert_in_range(column_of("▲paging") - left, width * 3 / 10 - 1, width * 3 / 10 + 1);
    assert_in_range(column_of("━▼") + 1 - left, width * 7 / 10 - 1, width * 7 / 10 + 1);
}

TEST(a_finding_that_has_cleared_stays_on_its_page)
{
    findings.ever = (struct finding_list){
        { { "paging", "Why.", "Cause", .cleared_wall_ns = 3600 * NS_PER_S } }, 1
    };
    run_until(2);
    assert_hides("Cause");
    type("f");
    assert_shows("Cause");
    char times[64];
    TEXT_FORMAT(times, "cleared at %s", format_date(3600 * NS_PER_S, true).text);
    assert_shows(times);
}

TEST(no_two_keys_share_a_code)
{
    static bool taken[KEY_MAX];
    for (const struct key *key = keys; key->names; key++) {
        for (int i = 0; i < KEY_CODES && key->codes[i]; i++) {
            assert_false(taken[key->codes[i]]);
            taken[key->codes[i]] = true;
        }
    }
}

#define HOUR_NS (3600 * NS_PER_S)
#define MONDAY_NS (UINT64_C(1767571200) * NS_PER_S) /* 2026-01-05, in UTC */

static struct stretch *add_hour(uint64_t hour, uint64_t wall_hour)
{
    struct stretch *stretch = LIST_ADD(stretches);
    *stretch = (struct stretch){ .from_ns = hour * HOUR_NS,
                                 .to_ns = (hour + 1) * HOUR_NS,
                                 .wall_ns = MONDAY_NS + (wall_hour + 1) * HOUR_NS };
    return stretch;
}

/* From Monday, 71 hours, which at 80 columns have a cell each. Tuesday morning is missing. */
static void add_history(void)
{
    for (uint64_t hour = 0; hour < 71; hour += hour == 23 ? 13 : 1) {
        struct stretch *stretch = add_hour(hour, hour);
        stretch->busy_ns = hour == 4 ? HOUR_NS : hour == 5 ? HOUR_NS / 2 : 0;
        stretch->marks = hour == 23                ? 1 << MARK_END
                         : hour == 36              ? 1 << MARK_START
                         : hour == 40              ? 1 << MARK_START | 1 << MARK_END
                         : hour >= 60 && hour < 63 ? 1 << MARK_FINDING
                                                   : 0;
    }
    ui.settings.can = (struct abilities){ .seek = true };
    ui.strip = (struct strip){ .stretches = &stretches, .slowest = &slowest, .is_complete = true };
    strip_set_position(&ui.strip, 50 * HOUR_NS + HOUR_NS / 2);
}

TEST(the_strip_has_load_marks_gaps_days_and_the_moment)
{
    add_history();
    int left = column_of("····█▄··");
    assert_int_equal(row_of("····█▄··"), 2);
    assert_int_equal(column_of("×            ▸───↻"), left + 23);
    assert_int_equal(column_of("─!━━─"), left + 59);
    assert_int_equal(column_of("▲"), left + 50);
    assert_int_equal(column_of("╵Tue 6"), left + 24);
    assert_int_equal(column_of("╵12:00"), left + 12);
    assert_shows("SYSCALL");

    resize_term(23, 80);
    paint_setup(false, false);
    assert_int_equal(row_of("|Tue 6"), row_of("^"));
    assert_int_equal(column_of("x|Tue 6"), left + 23);
    paint_setup(true, true);

    mouse_click(&ui, left + 4, 2);
    mouse_click(&ui, left + 30, 3);
    assert_int_equal(ui.requests.moves.at[0].position_ns / HOUR_NS, 4);
    assert_int_equal(ui.requests.moves.at[1].position_ns, 36 * HOUR_NS);
}

TEST(the_header_has_the_date_of_another_day_also_on_a_phone)
{
    snapshot.run.wall_ns = MONDAY_NS;
    idle_for(1);
    assert_int_equal(row_of("2026-01-05 00:00:00"), 0);
    add_history();
    resize_term(30, 45);
    assert_int_equal(row_of("2026-01-05 00:00:00"), 1);
}

TEST(a_zoomed_strip_stays_put_until_the_moment_leaves_it)
{
    add_history();
    type("vv");
    assert_int_equal(strip_span(&ui.strip).from_ns, 50 * HOUR_NS);
    assert_shows("╵02:10");
    strip_set_position(&ui.strip, 51 * HOUR_NS - 1);
    assert_int_equal(strip_span(&ui.strip).from_ns, 50 * HOUR_NS);
    strip_set_position(&ui.strip, 52 * HOUR_NS);
    assert_int_equal(strip_span(&ui.strip).to_ns, 52 * HOUR_NS + HOUR_NS / 2);
    strip_set_position(&ui.strip, 0);
    assert_int_equal(strip_span(&ui.strip).to_ns, HOUR_NS);
    type("VV");
    assert_int_equal(strip_span(&ui.strip).to_ns, 71 * HOUR_NS);
}

TEST(a_time_that_came_twice_is_the_later_and_one_in_a_gap_has_neighbours)
{
    static const uint64_t wall_hours[] = { 10, 11, 10, 14 };
    for (size_t hour = 0; hour < COUNT_OF(wall_hours); hour++)
        add_hour(hour, wall_hours[hour]);
    const struct strip strip = { .stretches = &stretches };
    struct wall_span nearest;
    uint64_t position_ns;
    assert_true(strip_find_time(&strip, MONDAY_NS + 10 * HOUR_NS + 5, &position_ns, &nearest));
    assert_int_equal(position_ns, 2 * HOUR_NS + 5);
    assert_false(strip_find_time(&strip, MONDAY_NS + 13 * HOUR_NS, &position_ns, &nearest));
    assert_int_equal(nearest.from_ns, MONDAY_NS + 12 * HOUR_NS);
    assert_int_equal(nearest.to_ns, MONDAY_NS + 14 * HOUR_NS);
    assert_false(strip_find_time(&strip, MONDAY_NS, &position_ns, &nearest));
    assert_int_equal(nearest.from_ns, 0);
}

/* Two engines, whose requests have the same number. */
static void add_slowest(void)
{
    for (uint64_t index = 0; index < 2; index++)
        *LIST_ADD(slowest) = (struct past_request){
            snapshot.requests.at[0],
            { .position_ns = (5 - index) * HOUR_NS, .engine_index = index },
        };
}

TEST(the_slowest_say_while_they_are_sought_and_enter_goes_to_one)
{
    add_history();
    add_slowest();
    ui.strip.is_complete = false;
    type("S");
    assert_shows("Still searching");
    ui.strip.is_complete = true;
    assert_shows("Ended from 2026-01-05 00:00:00 to 2026-01-07 23:00:00");
    type("j\r");
    assert_int_equal(ui.page, PAGE_REQUEST);
    assert_int_equal(ui.requests.moves.at[0].position_ns, 4 * HOUR_NS);
    assert_int_equal(ui.requests.moves.at[0].engine_index, 1);
    type("\033");
    assert_int_equal(ui.page, PAGE_MAIN);
    type("A");
    assert_int_equal(ui.requests.moves.at[1].wall_ns, snapshot.requests.at[0].wall_ns);
}

TEST(the_present_goes_on_out_of_sight_and_is_not_disturbed_by_the_past)
{
    type("tF");
    ui_enter_past(&ui);
    assert_requested(CONTROL_FUNCTIONS, false);
    ui.requests.controls.count = 0;
    type("FFFT");
    assert_int_equal(ui.requests.controls.count + ui.requests.flags, 0);
    run_until(7);
    assert_shows("PAST");
    assert_hides("MUL_MAT");
    ui_leave_past(&ui);
    assert_hides("PAST");
    assert_shows("totals of 7 s");
}

/* The sanitizers are the main judge here. */
TEST(any_keys_on_any_snapshot_at_any_size_leave_a_way_out)
{
    static const int sizes[][2] = { { 1, 1 },   { 2, 7 },    { 9, 20 },  { 24, 45 },
                                    { 24, 80 }, { 33, 111 }, { 50, 300 } };
    unsigned seed = 7;
    size_t key_count = 1;
    while (keys[key_count].names)
        key_count++;
    add_history();
    add_slowest();
    for (uint64_t round = 2; round < 1500; round++) {
        ui.settings.can =
            (struct abilities){ .seek = round / 100 % 2, .sample = true, .log = true };
        example_fill(&snapshot, round);
        example_scramble(&snapshot, &seed, round % 3 ? 1000 : 5);
        deliver();
        const int *size = sizes[rand_r(&seed) % COUNT_OF(sizes)];
        resize_term(size[0], size[1]);
        for (int presses = 0; presses < 3; presses++) {
            int code = keys[rand_r(&seed) % key_count].codes[rand_r(&seed) % 2];
            keys_press(&ui, code == 'w' || code == 'W' ? '\r' : code);
        }
        draw_frame(&ui);
        int x = rand_r(&seed) % size[1], y = rand_r(&seed) % size[0];
        mouse_scroll(&ui, x, y, round % 2);
        if (y < size[0] - 1) /* the footer's keys write files */
            mouse_click(&ui, x, y);
    }
    resize_term(24, 80);
    type("\033\033\033\033");
    assert_int_equal(ui.page, PAGE_MAIN);
    assert_int_equal(row_of("q Quit"), 23);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(an_idle_engine_keeps_its_figures_dimmed_with_their_age),
        CASE(requests_with_no_clients_join_the_first_screen_only_where_there_is_room),
        CASE(the_longest_wait_is_above_the_four_panels_even_on_a_small_screen),
        CASE(a_row_tells_who_waits_for_what_also_in_ascii),
        CASE(enter_tells_a_requests_story),
        CASE(a_gpu_in_use_is_on_the_first_screen),
        CASE(each_memory_has_a_bar_against_its_limit),
        CASE(a_small_engine_on_a_large_machine_still_shows_its_parts),
        CASE(a_request_that_has_ended_stays_below_those_under_way),
        CASE(the_draft_phase_is_shown_only_when_chosen),
        CASE(sudo_is_advised_once),
        CASE(a_pause_holds_the_screen_while_the_totals_grow),
        CASE(the_first_screen_has_one_finding_and_a_key_lists_all),
        CASE(the_selection_stays_with_its_row),
        CASE(the_phase_follows_the_engine_unless_it_is_chosen),
        CASE(typing_a_filter_runs_no_commands),
        CASE(views_sample_only_while_they_are_open),
        CASE(the_panels_move_to_a_busier_engine_but_not_from_under_the_user),
        CASE(clients_are_those_who_wait_or_have_a_part_in_the_latest_steps),
        CASE(another_engine_brings_none_of_the_old_figures),
        CASE(a_program_with_no_tokens_shows_graphs),
        CASE(idle_threads_are_one_row_until_it_is_opened),
        CASE(what_blocks_the_compute_threads_comes_first),
        CASE(a_baseline_outlasts_its_engine_and_each_figure_shows_its_change),
        CASE(the_mouse_sorts_selects_opens_and_presses_keys),
        CASE(zooming_reaches_the_panels_that_have_no_room),
        CASE(a_graph_fills_its_width_at_once_and_marks_when_a_finding_came_and_went),
        CASE(a_finding_that_has_cleared_stays_on_its_page),
        CASE(the_strip_has_load_marks_gaps_days_and_the_moment),
        CASE(the_header_has_the_date_of_another_day_also_on_a_phone),
        CASE(a_zoomed_strip_stays_put_until_the_moment_leaves_it),
        CASE(a_time_that_came_twice_is_the_later_and_one_in_a_gap_has_neighbours),
        CASE(the_slowest_say_while_they_are_sought_and_enter_goes_to_one),
        CASE(the_present_goes_on_out_of_sight_and_is_not_disturbed_by_the_past),
        CASE(no_two_keys_share_a_code),
        CASE(any_keys_on_any_snapshot_at_any_size_leave_a_way_out),
    };
    FILE *nowhere = fopen("/dev/null", "r+");
    if (!nowhere || !setlocale(LC_CTYPE, "C.UTF-8") || !newterm("xterm", nowhere, nowhere))
        return 1;
    setenv("TZ", "UTC", 1);
    paint_setup(true, true);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
