#include "example.h"

#include <stdlib.h>
#include <string.h>

#include "tui/columns.h"
#include "tui/layout.h"
#include "tui/log.h"
#include "tui/paint.h"
#include "view/tables.h"

static const int usual[AREAS] = {
    [AREA_HEADER] = 2,        [AREA_FINDING] = 2,    [AREA_TOKENS] = ANY_ROWS,
    [AREA_OPS] = 10,          [AREA_TOKEN_TIME] = 8, [AREA_SHARES] = ANY_ROWS,
    [AREA_LAYERS] = ANY_ROWS, [AREA_ROLES] = 20,     [AREA_CORES] = ANY_ROWS,
    [AREA_THREADS] = 5,       [AREA_SYSCALLS] = 4,   [AREA_REQUESTS] = 30,
    [AREA_GAPS] = ANY_ROWS,   [AREA_FOOTER] = 1,
};

static const enum area four_panels[] = { AREA_TOKENS, AREA_OPS, AREA_THREADS, AREA_SYSCALLS };

static bool overlap(struct rect a, struct rect b)
{
    return a.height && b.height && a.x < b.x + b.width && b.x < a.x + a.width &&
           a.y < b.y + b.height && b.y < a.y + a.height;
}

static void check_dashboard(struct rect screen, const int wanted[AREAS], enum area focus)
{
    struct rect areas[AREAS];
    int cells = 0;
    layout_dashboard(areas, screen, wanted, focus);
    for (enum area area = 0; area < AREAS; area++) {
        struct rect rect = areas[area];
        assert_true(rect.height >= 0 && rect.x >= 0 && rect.x + rect.width <= screen.width);
        assert_true(!rect.height || (rect.y >= 0 && rect.y + rect.height <= screen.height));
        assert_int_equal(rect.width, layout_width(area, screen));
        for (enum area other = 0; other < area; other++)
            assert_false(overlap(rect, areas[other]));
        cells += rect.width * rect.height;
    }
    if (screen.height >= 8 && layout_width(focus, screen))
        assert_true(areas[focus].height >= 2);
    if (screen.height < 24 || !screen.width)
        return;
    assert_int_equal(cells, screen.width * screen.height);
    for (size_t i = 0; i < COUNT_OF(four_panels) && screen.height >= 40; i++)
        assert_true(areas[four_panels[i]].height >= 3);
}

TEST(areas_fill_any_screen_and_never_overlap_or_leave_it)
{
    unsigned seed = 16;
    for (int round = 0; round < 20000; round++) {
        struct rect screen = { 0, 0, rand_r(&seed) % 300, rand_r(&seed) % 120 };
        int wanted[AREAS];
        memcpy(wanted, usual, sizeof wanted);
        for (enum area area = AREA_TOKEN_TIME; area < AREA_FOOTER; area++)
            if ((area < AREA_CORES || area > AREA_SYSCALLS) && rand_r(&seed) % 2)
                wanted[area] = rand_r(&seed) % 2 ? 0 : 2 + rand_r(&seed) % 60;
        wanted[AREA_ENGINES] = rand_r(&seed) % 4 ? 0 : 3 + rand_r(&seed) % 20;
        wanted[AREA_FINDING] = rand_r(&seed) % 6;
        wanted[AREA_STRIP] = rand_r(&seed) % 4;
        enum area focus = AREA_TOKENS + rand_r(&seed) % (AREA_FOOTER - AREA_TOKENS);
        check_dashboard(screen, wanted, wanted[focus] ? focus : AREA_OPS);
    }
}

static int panels_at(struct rect areas[AREAS], int width, int height)
{
    int count = 0;
    layout_dashboard(areas, (struct rect){ 0, 0, width, height }, usual, AREA_OPS);
    for (enum area area = AREA_TOKENS; area < AREA_FOOTER; area++)
        count += areas[area].height > 0;
    return count;
}

TEST(panels_stack_on_a_phone_and_come_forward_as_room_grows)
{
    struct rect areas[AREAS];
    assert_int_equal(panels_at(areas, 80, 24), COUNT_OF(four_panels));
    assert_int_equal(areas[AREA_SYSCALLS].y, areas[AREA_THREADS].y);
    assert_int_equal(panels_at(areas, 45, 24), COUNT_OF(four_panels));
    assert_int_equal(areas[AREA_SYSCALLS].width, 45);
    panels_at(areas, 45, 15);
    assert_true(areas[AREA_THREADS].height && !areas[AREA_SYSCALLS].height);
    assert_int_equal(panels_at(areas, 120, 40), 8);
    assert_int_equal(panels_at(areas, 200, 55), 11);
}

TEST(a_stack_gives_spare_rows_to_who_wants_them)
{
    struct rect parts[2];
    layout_stack(parts, (struct rect){ 0, 2, 80, 20 }, (int[]){ 100, 4 }, 2);
    assert_int_equal(parts[0].height, 16);
    assert_int_equal(parts[1].y, 18);
    assert_int_equal(parts[1].height, 4);
}

static bool has(const struct fit *fit, const char *key)
{
    FOR_EACH (each, *fit)
        if (strcmp(each->column->key, key) == 0)
            return true;
    return false;
}

TEST(columns_give_way_but_never_the_sorted_one)
{
    struct snapshot delta = { 0 };
    example_fill(&delta, 1);
    struct table table = { .class = &ops_table };
    table_fill(&table, &(struct scope){ .delta = &delta });
    for (int room = 24; room < 500; room++) {
        struct fit fit = columns_fit(
            &table, (struct fit_wish){ room, .sorted = table_column(&ops_table, "total_us") });
        int used = 0;
        FOR_EACH (each, fit)
            used += fitted_span(each) + fit.gap;
        assert_true(used <= room);
        assert_true(has(&fit, "op") && has(&fit, "share_pct") && has(&fit, "total_us"));
    }
    struct fit fit = columns_fit(&table, (struct fit_wish){ .room = 79 });
    assert_true(has(&fit, "latency") && has(&fit, "calls_per_s") && !has(&fit, "total_us"));
    table_free(&table);
    snapshot_free(&delta);
}

TEST(text_wraps_between_words)
{
    const char *text = "use -t 4 unbreakableword";
    assert_string_equal(paint_wrap(&text, 8).text, "use -t 4");
    assert_string_equal(paint_wrap(&text, 8).text, "unbreaka");
    assert_string_equal(text, "bleword");
    assert_int_equal(paint_wrapped_rows("abc", 0), 3);
}

TEST(the_log_keeps_text_and_drops_escapes)
{
    static const char bytes[] = "\033[1;31mred\033[0m\r\n10%\r99%\nnul\0tab\t";
    struct log log = { 0 };
    for (size_t i = 0; i < sizeof bytes - 1; i++)
        log_add(&log, bytes + i, 1);
    assert_int_equal(log_count(&log), 3);
    assert_string_equal(log_line(&log, 0), "red");
    assert_string_equal(log_line(&log, 1), "99%");
    assert_string_equal(log_line(&log, 2), "nul?tab ");
    for (int i = 0; i < 2 * LOG_LINES * LOG_LINE_SIZE; i++)
        log_add(&log, "\x80", 1);
    log_add(&log, "\nlast", 5);
    assert_int_equal(log_count(&log), LOG_LINES);
    assert_string_equal(log_line(&log, LOG_LINES - 1), "last");
    log_free(&log);
}

TEST(a_change_is_relative_but_that_of_a_percentage_is_in_points)
{
    assert_string_equal(format_change(150, 100, UNIT_NUMBER).text, "+50%");
    assert_string_equal(format_change(97.5, 100, UNIT_MICROS).text, "-2.5%");
    assert_string_equal(format_change(30, 60, UNIT_PERCENT).text, "-30pt");
    assert_string_equal(format_change(0, 0, UNIT_COUNT).text, "+0.0%");
    assert_string_equal(format_change(1e6, 1, UNIT_COUNT).text, ">+999%");
    assert_string_equal(format_change(1, 0, UNIT_COUNT).text, "");
    assert_string_equal(format_change(1, NAN, UNIT_PERCENT).text, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(areas_fill_any_screen_and_never_overlap_or_leave_it),
        cmocka_unit_test(panels_stack_on_a_phone_and_come_forward_as_room_grows),
        cmocka_unit_test(a_stack_gives_spare_rows_to_who_wants_them),
        cmocka_unit_test(columns_give_way_but_never_the_sorted_one),
        cmocka_unit_test(a_change_is_relative_but_that_of_a_percentage_is_in_points),
        cmocka_unit_test(text_wraps_between_words),
        cmocka_unit_test(the_log_keeps_text_and_drops_escapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
