#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/list.h"
#include "util/when.h"

#include "unit.h"

#define BERLIN "CET-1CEST,M3.5.0,M10.5.0/3"
#define NOW "2027-01-01 09:30:00" /* a Friday, and 10:30 in Berlin */

static uint64_t utc(const char *text)
{
    struct tm parts = { 0 };
    const char *fraction = strptime(text, "%F %T", &parts);
    assert_non_null(fraction);
    return (uint64_t)timegm(&parts) * NS_PER_S + (uint64_t)(strtod(fraction, NULL) * 1e9 + 0.5);
}

static struct when read_in(struct when_context context, const char *text, const char *expected)
{
    struct when when;
    struct error error;
    if (!when_read(text, context, &when, &error))
        fail_msg("%s", error.text);
    if (when.ns != utc(expected))
        fail_msg("'%s' is %g s from %s", text, (double)(int64_t)(when.ns - utc(expected)) / 1e9,
                 expected);
    return when;
}

static int in_berlin(__attribute__((unused)) void **state)
{
    return setenv("TZ", BERLIN, 1);
}

TEST(reads_each_form)
{
    static const char *const cases[][2] = {
        { "10:05", "2027-01-01 09:05:00" },
        { "14:05", "2026-12-31 13:05:00" },
        { "9:05:30", "2027-01-01 08:05:30" },
        { "2:05pm", "2026-12-31 13:05:00" },
        { "2:05\u202fPM", "2026-12-31 13:05:00" },
        { "12 am", "2026-12-31 23:00:00" },
        { "09:45Z", "2026-12-31 09:45:00" },
        { "now", NOW },
        { "today", "2026-12-31 23:00:00" },
        { "today 14:05", "2027-01-01 13:05:00" },
        { "  Yesterday\t at 9:05 ", "2026-12-31 08:05:00" },
        { "14:05 yesterday", "2026-12-31 13:05:00" },
        { "yesterday 24:00", "2026-12-31 23:00:00" },
        { "yesterday noon", "2026-12-31 11:00:00" },
        { "tuesday 14:05", "2026-12-29 13:05:00" },
        { "TUE", "2026-12-28 23:00:00" },
        { "friday", "2026-12-31 23:00:00" },
        { "friday 14:05", "2026-12-25 13:05:00" },
        { "last friday", "2026-12-24 23:00:00" },
        { "2026-12-28", "2026-12-27 23:00:00" },
        { "2026-07-28 14:05:30", "2026-07-28 12:05:30" },
        { "2026-12-28T14:05:02.113Z", "2026-12-28 14:05:02.113" },
        { "2026-12-28 14:05:02,5", "2026-12-28 13:05:02.5" },
        { "2026-12-28T14:05-05:30", "2026-12-28 19:35:00" },
        { "2026-12-28 14:05:30 +0200", "2026-12-28 12:05:30" },
        { "20261228T140530Z", "2026-12-28 14:05:30" },
        { "20261228T1405+02", "2026-12-28 12:05:00" },
        { "2026/12/28 - 14:05:30", "2026-12-28 13:05:30" },
        { "28/Dec/2026:14:05:30 +0000", "2026-12-28 14:05:30" },
        { "Mon Dec 28 14:05:30 UTC 2026", "2026-12-28 14:05:30" },
        { "Mon, 28 Dec 2026 14:05:30 GMT", "2026-12-28 14:05:30" },
        { "28 Dec 14:05", "2026-12-28 13:05:00" },
        { "December 28, 2025 2pm", "2025-12-28 13:00:00" },
        { "Dec 28", "2026-12-27 23:00:00" },
        { "Feb 29", "2024-02-28 23:00:00" },
        { "28.12.2026", "2026-12-27 23:00:00" },
        { "12/28/2026", "2026-12-27 23:00:00" },
        { "28/12/2026", "2026-12-27 23:00:00" },
        { "01/01/2027", "2026-12-31 23:00:00" },
        { "2026-10-25T02:30:00+0100", "2026-10-25 01:30:00" },
        { "2026-10-25 02:30:00 CET", "2026-10-25 01:30:00" },
        { "Sun Oct 25 02:30:00 CEST 2026", "2026-10-25 00:30:00" },
        { "2h ago", "2027-01-01 07:30:00" },
        { "90 Minutes ago", "2027-01-01 08:00:00" },
        { "1h30m ago", "2027-01-01 08:00:00" },
        { "1.5 hours ago", "2027-01-01 08:00:00" },
        { "a day ago", "2026-12-31 09:30:00" },
        { "-2h", "2027-01-01 07:30:00" },
        { "now-1w", "2026-12-25 09:30:00" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        read_in((struct when_context){ .now_ns = utc(NOW) }, cases[i][0], cases[i][1]);
}

TEST(names_the_cause)
{
    static const char *const cases[][2] = {
        { "01/02/2027", "2027-02-01 or 2027-01-02" },
        { "1/2", "which is the day" },
        { "01/02/27", "which is the day" },
        { "2026-10-25 02:30", "2026-10-25T02:30:00+0200 or 2026-10-25T02:30:00+0100" },
        { "2026-03-29 02:30", "skipped on 2026-03-29" },
        { "14", "bare number" },
        { "1405", "bare number" },
        { "2026", "bare number" },
        { "2h", "add ago" },
        { "Feb 30", "day that does not exist" },
        { "2026-02-29", "day that does not exist" },
        { "Tue 2026-12-28", "day that does not exist" },
        { "25:00", "hour or minute that does not exist" },
        { "14:61", "hour or minute that does not exist" },
        { "2026-13-01", "hour or minute that does not exist" },
        { "1969-12-31", "1970" },
        { "9999-12-31", "1970" },
        { "99999999999999999999999 weeks ago", "1970" },
        { "", "yesterday 14:05" },
        { "teatime", "yesterday 14:05" },
        { "09:00-10:00", "yesterday 14:05" },
        { "14:05 14:06", "yesterday 14:05" },
        { "14:05 EST", "yesterday 14:05" },
        { "5ms ago", "yesterday 14:05" },
        { "-2h ago", "yesterday 14:05" },
        { "last", "yesterday 14:05" },
        { "month", "yesterday 14:05" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct when when;
        struct error error = { "it was read" };
        if (when_read(cases[i][0], (struct when_context){ .now_ns = utc(NOW) }, &when, &error) ||
            !strstr(error.text, cases[i][1]))
            fail_msg("'%s': %s", cases[i][0], error.text);
    }
}

TEST(an_old_recording_gives_the_day)
{
    struct when_context old = { utc(NOW), utc("2025-06-10 15:00:00"), 0 };
    assert_true(read_in(old, "14:05", "2025-06-10 12:05:00").is_clock);
    read_in(old, "18:00", "2025-06-09 16:00:00");
    read_in(old, "Jun 9", "2025-06-08 22:00:00");
    assert_false(read_in(old, "yesterday", "2026-12-30 23:00:00").is_clock);
    struct when_context recent = { utc(NOW), utc("2026-12-31 15:00:00"), 0 };
    read_in(recent, "10:00", "2027-01-01 09:00:00");
}

TEST(an_end_follows_its_start)
{
    struct when_context after = { utc(NOW), 0, utc("2026-12-28 22:00:00") };
    read_in(after, "23:30", "2026-12-28 22:30:00");
    read_in(after, "01:00", "2026-12-29 00:00:00");
    read_in(after, "23:00", "2026-12-29 22:00:00");
    read_in(after, "monday", "2026-12-27 23:00:00");
    read_in(after, "Jan 3", "2027-01-02 23:00:00");
    read_in(after, "last sunday", "2026-12-26 23:00:00");
}

TEST(a_day_is_as_long_as_the_clocks_make_it)
{
    struct when_context context = { .now_ns = utc(NOW) };
    assert_int_equal(read_in(context, "2026-10-25", "2026-10-24 22:00:00").end_ns,
                     utc("2026-10-25 23:00:00"));
    setenv("TZ", "<-04>4<-03>,M9.1.6/24,M4.1.6/24", 1); /* Chile skips a midnight */
    assert_int_equal(read_in(context, "2026-09-06", "2026-09-06 04:00:00").end_ns,
                     utc("2026-09-07 03:00:00"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(reads_each_form, in_berlin),
        cmocka_unit_test_setup(names_the_cause, in_berlin),
        cmocka_unit_test_setup(an_old_recording_gives_the_day, in_berlin),
        cmocka_unit_test_setup(an_end_follows_its_start, in_berlin),
        cmocka_unit_test_setup(a_day_is_as_long_as_the_clocks_make_it, in_berlin),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
