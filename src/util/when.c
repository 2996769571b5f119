#include "util/when.h"

#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/list.h"
#include "util/text.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"

enum { DAY_S = 86400, WORDS_SIZE = 96, LEAP_DAYS_APART = 8 * 366, LAST_YEAR = 2200 };

/* A time is made of these, in any order and each at most once. */
enum piece {
    YEAR = 1,
    DATE = 2, /* the month and its day */
    WEEKDAY = 4,
    DAYS_BACK = 8,
    LAST = 16,
    CLOCK = 32,
    ZONE = 64,
    OFFSET = 128,
    LOCAL_ZONE = 256, /* its name, such as CEST */
};

enum form_flag {
    DAY_FIRST = 1, /* 01/02/2027 is read both ways */
    MONTH_FIRST = 2,
    FRACTION = 4, /* may follow */
};

static const struct form {
    const char *format; /* for strptime */
    unsigned pieces, flags;
    size_t length; /* if it matters, since strptime also takes fewer digits */
    int number;    /* days back, or the hour */
} forms[] = {
    { "%Y-%m-%d", .pieces = YEAR | DATE },
    { "%Y/%m/%d", .pieces = YEAR | DATE },
    { "%Y.%m.%d", .pieces = YEAR | DATE },
    { "%Y%m%d", .pieces = YEAR | DATE, .length = 8 },
    { "%d.%m.%Y", .pieces = YEAR | DATE },
    { "%d/%m/%Y", .pieces = YEAR | DATE, .flags = DAY_FIRST },
    { "%m/%d/%Y", .pieces = YEAR | DATE, .flags = MONTH_FIRST },
    { "%d-%m-%Y", .pieces = YEAR | DATE, .flags = DAY_FIRST },
    { "%m-%d-%Y", .pieces = YEAR | DATE, .flags = MONTH_FIRST },
    { "%d-%b-%Y", .pieces = YEAR | DATE },
    { "%d/%b/%Y:%T", .pieces = YEAR | DATE | CLOCK }, /* of a web server's log */
    { "%d %b", .pieces = DATE },
    { "%b %d", .pieces = DATE },
    { "%Y", .pieces = YEAR, .length = 4 },
    { "%a", .pieces = WEEKDAY },
    { "last", .pieces = LAST },
    { "today", .pieces = DAYS_BACK },
    { "yesterday", .pieces = DAYS_BACK, .number = 1 },
    { "%I:%M:%S %p", .pieces = CLOCK },
    { "%I:%M %p", .pieces = CLOCK },
    { "%I %p", .pieces = CLOCK },
    { "%H:%M:%S", .pieces = CLOCK, .flags = FRACTION },
    { "%H:%M", .pieces = CLOCK },
    { "t%H:%M:%S", .pieces = CLOCK, .flags = FRACTION },
    { "t%H:%M", .pieces = CLOCK },
    { "t%H%M%S", .pieces = CLOCK, .flags = FRACTION, .length = 7 },
    { "t%H%M", .pieces = CLOCK, .length = 5 },
    { "t%H", .pieces = CLOCK, .length = 3 },
    { "24:00:00", .pieces = CLOCK, .number = 24 },
    { "24:00", .pieces = CLOCK, .number = 24 },
    { "noon", .pieces = CLOCK, .number = 12 },
    { "midnight", .pieces = CLOCK },
    { "z", .pieces = ZONE },
    { "utc", .pieces = ZONE },
    { "gmt", .pieces = ZONE },
    { "%z", .pieces = OFFSET },
    { "at", .pieces = 0 },
    { "on", .pieces = 0 },
    { "- ", .pieces = 0, .length = 2 },
};

/* Each may have an s after it, but for the single letters: "ms" is no number of minutes. */
static const struct {
    const char *name;
    double seconds;
} units[] = {
    { "s", 1 },       { "sec", 1 },       { "second", 1 },       { "m", 60 },      { "min", 60 },
    { "minute", 60 }, { "h", 3600 },      { "hr", 3600 },        { "hour", 3600 }, { "d", DAY_S },
    { "day", DAY_S }, { "w", 7 * DAY_S }, { "week", 7 * DAY_S },
};

struct typed {
    unsigned pieces;
    int year, month, day, weekday, days_back; /* as in struct tm */
    int hour, minute, second;
    long offset_s;
    int is_summer; /* by the local zone's name */
    uint64_t fraction_ns;
};

/* In small letters, with one space between words. */
static void tidy(char words[WORDS_SIZE], const char *text)
{
    char *end = words;
    for (; *text && end < words + WORDS_SIZE - 1; text++) {
        /* What is copied from a page or a clock has no-break spaces. */
        size_t wide = text_starts_with(text, "\u00a0") ? 2 : text_starts_with(text, "\u202f") * 3;
        if (!wide && !strchr(" \t\r\n", *text))
            *end++ = (char)(*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text);
        else if (end > words && end[-1] != ' ')
            *end++ = ' ';
        text += wide ? wide - 1 : 0;
    }
    end -= end > words && end[-1] == ' ';
    *end = '\0';
    if (*text)
        words[0] = '\0';
}

static double unit_seconds(const char *word, size_t length)
{
    length -= length > 2 && word[length - 1] == 's';
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (strlen(units[i].name) == length && strncmp(units[i].name, word, length) == 0)
            return units[i].seconds;
    return 0;
}

/* Reads "1h 30 minutes" and returns what follows, or null. */
static const char *read_length(const char *at, double *seconds)
{
    const char *start = at;
    for (*seconds = 0;; at += strspn(at, ", ")) {
        char *end;
        size_t article = text_starts_with(at, "a ") ? 1 : text_starts_with(at, "an ") * 2;
        size_t length = article ? article : strspn(at, DIGITS ".");
        double count = strtod(at, &end);
        if (!length)
            return at > start ? at : NULL;
        const char *word = at + length + (at[length] == ' ');
        double unit = unit_seconds(word, strspn(word, LETTERS));
        if (!unit || (!article && end != at + length))
            return NULL;
        *seconds += (article ? 1 : count) * unit;
        at = word + strspn(word, LETTERS);
    }
}

static bool read_ago(const char *words, double *seconds)
{
    const char *at = words + (text_starts_with(words, "now") ? 3 : 0);
    bool has_minus = at[*at == ' '] == '-';
    const char *rest = read_length(at + strspn(at, "- "), seconds);
    if (has_minus || at == words)
        return rest && strcmp(rest, has_minus ? "" : "ago") == 0;
    return !*at;
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static bool is_inside_word(const char *at)
{
    return strspn(at - 1, DIGITS) > 1 || strspn(at - 1, LETTERS) > 1;
}

/* Returns what follows it, or null. */
static const char *read_form(const char *at, const struct form *form, struct typed *typed)
{
    struct tm parts = { .tm_hour = form->number };
    const char *end = strptime(at, form->format, &parts);
    if (!end || typed->pieces & form->pieces || (form->length && end != at + form->length) ||
        is_inside_word(end) || (form->pieces & YEAR && parts.tm_year < -900))
        return NULL;
    typed->pieces |= form->pieces;
    if (form->pieces & YEAR)
        typed->year = parts.tm_year;
    if (form->pieces & DATE) {
        typed->month = parts.tm_mon;
        typed->day = parts.tm_mday;
    }
    if (form->pieces & WEEKDAY)
        typed->weekday = parts.tm_wday;
    if (form->pieces & DAYS_BACK)
        typed->days_back = form->number;
    if (form->pieces & OFFSET)
        typed->offset_s = parts.tm_gmtoff;
    if (form->pieces & CLOCK) {
        typed->hour = parts.tm_hour;
        typed->minute = parts.tm_min;
        typed->second = parts.tm_sec;
    }
    if (form->flags & FRACTION && (*end == '.' || *end == ',') && is_digit(end[1]))
        for (uint64_t worth = NS_PER_S / 10; is_digit(*++end); worth /= 10)
            typed->fraction_ns += (uint64_t)(*end - '0') * worth;
    return end;
}

static const char *read_local_zone(const char *at, struct typed *typed)
{
    size_t length = strspn(at, LETTERS);
    for (int i = 0; i < 2 && length && !(typed->pieces & LOCAL_ZONE); i++) {
        if (strlen(tzname[i]) == length && strncasecmp(tzname[i], at, length) == 0) {
            typed->pieces |= LOCAL_ZONE;
            typed->is_summer = i;
            return at + length;
        }
    }
    return NULL;
}

static bool read_pieces(const char *at, unsigned unwanted_flag, struct typed *typed)
{
    *typed = (struct typed){ 0 };
    while (*(at += strspn(at, ", "))) {
        const char *end = NULL;
        for (size_t i = 0; i < COUNT_OF(forms) && !end; i++)
            end = forms[i].flags & unwanted_flag ? NULL : read_form(at, &forms[i], typed);
        if (!(at = end ? end : read_local_zone(at, typed)))
            return false;
    }
    /* What each piece needs beside it. With no year, 09:00-10:00 would pass for an offset. */
    unsigned has = typed->pieces;
    return has && (!(has & YEAR) || has & DATE) && (!(has & LAST) || has & WEEKDAY) &&
           (!(has & (ZONE | LOCAL_ZONE)) || has & CLOCK) &&
           (!(has & OFFSET) || (has & CLOCK && has & YEAR)) &&
           (!(has & (DAYS_BACK | LAST)) || !(has & DATE)) && !(has & DAYS_BACK && has & WEEKDAY);
}

/* Says why the words are in no form. */
static bool reject(const char *text, char *words, struct error *error)
{
    double seconds;
    struct typed typed;
    const char *rest = read_length(words, &seconds);
    if (*words && !words[strspn(words, DIGITS ".")])
        return fail(error, "'%.40s' is a bare number: type a time as 14:05, or as 2h ago", text);
    if (rest && !*rest)
        return fail(error, "'%.40s' is a length of time: add ago, or type a time as 14:05", text);
    if (strspn(words, DIGITS) <= 2 && words[strspn(words, DIGITS)] == '/' &&
        !strstr(words, "/20") && is_digit(*words))
        return fail(error, "'%.40s' does not say which is the day: type it as 2026-12-28", text);
    /* It may be in a form but for the size of a number. */
    for (char *at = words; *(at += strcspn(at, DIGITS)); at += strspn(at, DIGITS))
        if (strspn(at, DIGITS) == 2)
            at[0] = at[1] = '1';
    if (read_pieces(words, MONTH_FIRST, &typed))
        return fail(error, "'%.40s' has a month, day, hour or minute that does not exist", text);
    return fail(error,
                "'%.40s' is not a time: type 14:05, yesterday 14:05, last tuesday, "
                "2026-12-28 14:05:30, 2026-12-28T14:05Z or 2h ago",
                text);
}

/* Days count from 1970, and are the same in every zone. */
static struct tm date_of(long day)
{
    struct tm date = { 0 };
    gmtime_r(&(time_t){ day * DAY_S }, &date);
    return date;
}

static long local_day_of(uint64_t ns)
{
    time_t seconds = (time_t)(ns / NS_PER_S);
    return (seconds + clock_local_offset(seconds)) / DAY_S;
}

static time_t clock_on(long day, const struct typed *typed)
{
    return day * DAY_S + typed->hour * 3600L + typed->minute * 60L + typed->second;
}

/* Returns how often the clocks showed it that day: 0 to 2. The first is set in any case. */
static int instants_on(long day, const struct typed *typed, time_t instants[2])
{
    time_t shown = clock_on(day, typed);
    instants[0] = shown - typed->offset_s;
    if (typed->pieces & (ZONE | OFFSET))
        return 1;
    const long offsets[] = { clock_local_offset(shown - DAY_S), clock_local_offset(shown + DAY_S) };
    int count = 0;
    instants[0] = shown - offsets[0];
    for (int i = 0; i < 1 + (offsets[0] != offsets[1]); i++)
        if (clock_local_offset(shown - offsets[i]) == offsets[i])
            instants[count++] = shown - offsets[i];
    if (count < 2 || !(typed->pieces & LOCAL_ZONE))
        return count;
    struct tm first = { 0 };
    localtime_r(&instants[0], &first);
    instants[0] = instants[first.tm_isdst != typed->is_summer];
    return 1;
}

static struct when when_on(long day, const struct typed *typed)
{
    time_t start[2], end[2];
    instants_on(day, typed, start);
    instants_on(day + !(typed->pieces & CLOCK), typed, end);
    return (struct when){ (uint64_t)MAX(start[0], 0) * NS_PER_S + typed->fraction_ns,
                          (uint64_t)MAX(end[0], 0) * NS_PER_S + typed->fraction_ns,
                          !(typed->pieces & (DATE | WEEKDAY | DAYS_BACK)) };
}

static bool fits(long day, const struct typed *typed)
{
    struct tm date = date_of(day);
    return (!(typed->pieces & DATE) ||
            (date.tm_mon == typed->month && date.tm_mday == typed->day)) &&
           (!(typed->pieces & WEEKDAY) || date.tm_wday == typed->weekday);
}

static bool find_day(const struct typed *typed, struct when_context context, long *day)
{
    long today = local_day_of(context.now_ns);
    if (typed->pieces & (YEAR | DAYS_BACK)) {
        struct tm date = { .tm_year = typed->year, .tm_mon = typed->month, .tm_mday = typed->day };
        *day = typed->pieces & YEAR ? timegm(&date) / DAY_S : today - typed->days_back;
        return fits(*day, typed);
    }
    bool is_last = typed->pieces & LAST, goes_on = context.after_ns && !is_last;
    bool is_old = context.end_ns && context.end_ns < context.now_ns - DAY_S * NS_PER_S;
    uint64_t bound_ns = goes_on ? context.after_ns : is_old ? context.end_ns : context.now_ns;
    long step = goes_on ? 1 : -1;
    *day = is_last ? today - 1 : local_day_of(bound_ns) - step; /* UTC may be a day further */
    for (int i = 0; i < LEAP_DAYS_APART; i++, *day += step)
        if (fits(*day, typed) && (is_last || (goes_on ? when_on(*day, typed).end_ns > bound_ns
                                                      : when_on(*day, typed).ns <= bound_ns)))
            return true;
    return false;
}

static bool check_shown_once(const char *text, long day, const struct typed *typed,
                             struct error *error)
{
    time_t instants[2];
    char each[2][32];
    int count = instants_on(day, typed, instants);
    if (count == 1 || !(typed->pieces & CLOCK))
        return true;
    for (int i = 0; i < MAX(count, 1); i++)
        strftime(each[i], sizeof each[i], count ? "%FT%T%z" : "%F",
                 localtime_r(&instants[i], &(struct tm){ 0 }));
    if (!count)
        return fail(error, "'%.40s' was skipped on %s, when the clocks went forward", text,
                    each[0]);
    return fail(error, "'%.40s' came twice, as the clocks went back: type %s or %s", text, each[0],
                each[1]);
}

bool when_read(const char *text, struct when_context context, struct when *when,
               struct error *error)
{
    char words[WORDS_SIZE] = "";
    double seconds;
    tzset();
    tidy(words, text);
    if (read_ago(words, &seconds)) {
        uint64_t ns = context.now_ns - (uint64_t)MIN(seconds * NS_PER_S, 0x1p63);
        *when = (struct when){ ns, ns, false };
        return ns <= context.now_ns || fail(error, "'%.40s' is before 1970", text);
    }
    struct typed typed, other;
    bool has_other = read_pieces(words, DAY_FIRST, &other);
    if (!read_pieces(words, MONTH_FIRST, &typed)) {
        if (!has_other)
            return reject(text, words, error);
        typed = other;
    }
    if (has_other && other.month != typed.month)
        return fail(error,
                    "'%.40s' does not say which is the day: type %d-%02d-%02d or %d-%02d-%02d",
                    text, 1900 + typed.year, typed.month + 1, typed.day, 1900 + other.year,
                    other.month + 1, other.day);
    if (typed.pieces & YEAR && (typed.year < 70 || 1900 + typed.year > LAST_YEAR))
        return fail(error, "'%.40s' is not in the years 1970 to %d", text, LAST_YEAR);
    long day;
    if (!find_day(&typed, context, &day))
        return fail(error, "'%.40s' is a day that does not exist", text);
    *when = when_on(day, &typed);
    return check_shown_once(text, day, &typed, error);
}
