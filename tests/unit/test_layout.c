#include "example.h"

#include <string.h>

#include "tui/columns.h"
#include "tui/layout.h"
#include "tui/log.h"
#include "tui/paint.h"
#include "view/tables.h"

static const int usual[AREAS] = { 2, 0, TOKENS_ROWS, 2, 14, 17, 5, 0, 0, 1 };

static bool overlap(struct rect a, struct rect b)
{
    return a.height && b.height && a.x < b.x + b.width && b.x < a.x + a.width &&
           a.y < b.y + b.height && b.y < a.y + a.height;
}

static void check_dashboard(int width, int height, enum area focus)
{
    struct rect areas[AREAS];
    int wanted[AREAS];
    memcpy(wanted, usual, sizeof wanted);
    wanted[AREA_REQUESTS] = height >= REQUESTS_FROM_HEIGHT ? 300 : 0;
    wanted[AREA_GPUS] = height % 2 ? 3 : 0;
    wanted[AREA_ENGINES] = height % 3 || height < 40 ? 0 : 17;
    layout_dashboard(areas, width, height, wanted, focus);
    for (enum area area = 0; area < AREAS; area++) {
        struct rect rect = areas[area];
        assert_true(rect.height >= 0 && rect.x >= 0 && rect.x + rect.width <= width);
        assert_true(!rect.height || (rect.y >= 0 && rect.y + rect.height <= height));
        assert_true(height < 24 || rect.height >= MIN(wanted[area], 3));
        for (enum area other = 0; other < area; other++)
            assert_false(overlap(rect, areas[other]));
    }
    assert_true(height < 6 || areas[focus].height >= 2);
}

TEST(areas_never_overlap_or_leave_the_screen)
{
    static const int widths[] = { 0, 1, 45, 75, 76, 80, 500 };
    for (size_t i = 0; i < COUNT_OF(widths); i++)
        for (int height = 0; height <= 200; height++)
            for (enum area focus = AREA_OPS; focus <= AREA_SYSCALLS; focus++)
                check_dashboard(widths[i], height, focus);
}

TEST(panels_stack_on_a_phone_and_grow_on_a_projector)
{
    struct rect areas[AREAS];
    layout_dashboard(areas, 80, 24, usual, AREA_OPS);
    assert_int_equal(areas[AREA_SYSCALLS].y, areas[AREA_THREADS].y);
    assert_true(areas[AREA_OPS].height > areas[AREA_THREADS].height);
    layout_dashboard(areas, 45, 24, usual, AREA_OPS);
    assert_int_equal(areas[AREA_SYSCALLS].width, 45);
    layout_dashboard(areas, 45, 15, usual, AREA_OPS);
    assert_true(areas[AREA_THREADS].height && !areas[AREA_SYSCALLS].height);
    layout_dashboard(areas, 160, 50, usual, AREA_OPS);
    assert_true(areas[AREA_TOKENS].height > TOKENS_ROWS);
    assert_int_equal(areas[AREA_OPS].height, usual[AREA_OPS]);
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
            used += each->width + (each->bar ? each->bar + 1 : 0) + fit.gap;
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(areas_never_overlap_or_leave_the_screen),
        cmocka_unit_test(panels_stack_on_a_phone_and_grow_on_a_projector),
        cmocka_unit_test(a_stack_gives_spare_rows_to_who_wants_them),
        cmocka_unit_test(columns_give_way_but_never_the_sorted_one),
        cmocka_unit_test(text_wraps_between_words),
        cmocka_unit_test(the_log_keeps_text_and_drops_escapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
