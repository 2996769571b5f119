#include "app/span.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "app/service_history.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/when.h"
#include "view/format.h"

/* An idle engine has a snapshot a minute. */
#define LEAST_GAP_NS (90 * NS_PER_S)

struct history *span_open_history(const char *path, bool is_reread)
{
    struct error error;
    errno = 0;
    struct history *history = history_open(path, is_reread, &error);
    bool is_of_service = !history && strcmp(path, history_of_service()) == 0;
    if (is_of_service && errno == ENOENT)
        complain("the service has no history in %s: start it with sudo systemctl enable --now "
                 "ggmltop, or name another history with --replay DIR",
                 path);
    else if (is_of_service && errno == EACCES)
        complain("only root and the group ggmltop may read %s: use sudo, or " HOW_TO_JOIN, path);
    else if (!history)
        complain("%s", error.text);
    for (size_t i = 1; history && i < history->files.count; i++)
        if (history->files.at[i].number == history->files.at[i - 1].number)
            complain("%s and %s have one number, so one may be left out: each history needs a "
                     "folder of its own",
                     history->files.at[i - 1].name, history->files.at[i].name);
    return history;
}

static struct cell local(uint64_t wall_ns)
{
    return format_date(wall_ns, true);
}

/* The second leaves out a date that the first has. */
static struct cell both(struct wall_span span, const char *between)
{
    struct cell from = local(span.from_ns), to = local(span.to_ns);
    size_t date = strcspn(from.text, " ") + 1;
    TEXT_FORMAT(from.text, "%s%s%s", from.text, between,
                to.text + (strncmp(from.text, to.text, date) == 0 ? date : 0));
    return from;
}

void span_name(struct wall_span span, char name[MESSAGE_SIZE])
{
    if (span.from_ns && span.to_ns != NEVER)
        text_format(name, MESSAGE_SIZE, "%s", both(span, "..").text);
    else
        text_format(name, MESSAGE_SIZE, "%s%s%s", span.from_ns ? local(span.from_ns).text : "",
                    span.from_ns || span.to_ns != NEVER ? ".." : "", local(span.to_ns).text);
}

/* With `context.after_ns`, the words are times of the day that begins then. */
static bool read_word(const char *word, struct when_context context, bool is_of_day,
                      struct when *when, struct error *error)
{
    return when_read(word, context, when, error) &&
           (!is_of_day || when->is_clock ||
            fail(error, "'%.40s' names a day, and so does --diff: type only a time, as 14:05",
                 word));
}

/* Changes the ends of `span` that have a word. It starts as all time, or as a day. */
static bool read_words(struct time_words words, struct wall_span times, uint64_t now_ns,
                       struct wall_span *span, struct error *error)
{
    bool is_of_day = span->from_ns;
    struct when_context context = { now_ns, times.to_ns, span->from_ns - is_of_day };
    struct when when;
    if (words.from) {
        if (!read_word(words.from, context, is_of_day, &when, error))
            return false;
        span->from_ns = when.ns;
    }
    if (!words.to)
        return true;
    context.after_ns = span->from_ns;
    if (!read_word(words.to, context, is_of_day, &when, error))
        return false;
    /* A time of day just past the recording's end is not that of the day before its start. */
    context.after_ns = times.from_ns;
    if (!span->from_ns && when.is_clock && when.ns < times.from_ns &&
        !when_read(words.to, context, &when, error))
        return false;
    span->to_ns = when.end_ns;
    return span->from_ns < span->to_ns ||
           fail(error, "the span ends before it begins: '%.40s' is %s, and '%.40s' is %s",
                words.from ? words.from : "", local(span->from_ns).text, words.to,
                local(span->to_ns).text);
}

static bool read_text(const char *text, struct wall_span times, uint64_t now_ns,
                      struct wall_span *span, struct error *error)
{
    const char *dots = strstr(text, "..");
    if (dots) {
        char *from = xasprintf("%.*s", (int)(dots - text), text);
        struct time_words words = { dots > text ? from : NULL, dots[2] ? dots + 2 : NULL };
        bool is_read = read_words(words, times, now_ns, span, error);
        free(from);
        return is_read;
    }
    struct when when;
    if (!when_read(text, (struct when_context){ now_ns, times.to_ns, 0 }, &when, error))
        return false;
    *span = (struct wall_span){ when.ns, when.end_ns };
    return when.end_ns > when.ns ||
           fail(error, "'%.40s' is one moment: type a day, or FROM..TO", text);
}

bool span_is_named_by(const char *text, struct error *why_not)
{
    struct wall_span span = ALL_TIME;
    bool is_span =
        read_text(text, (struct wall_span){ 0 }, clock_read(CLOCK_REALTIME), &span, why_not);
    bool is_like_day = *text >= '0' && *text <= '9' && !strchr(text, '.');
    if (!is_like_day && (strchr(text, '/') || !strstr(text, "..")))
        why_not->text[0] = '\0';
    return is_span;
}

static int by_start(const void *left, const void *right)
{
    const struct wall_span *a = left, *b = right;
    return (a->from_ns > b->from_ns) - (a->from_ns < b->from_ns);
}

/* Counts the stretches that the history lacks and that reach into the span, and gives the one that
 * takes most of it. */
static size_t find_gaps(const struct history *history, struct wall_span span,
                        struct wall_span times, struct wall_span *largest)
{
    LIST_OF(struct wall_span) parts = { 0 };
    uint64_t least_ns = LEAST_GAP_NS, most_ns = 0, reached_ns = times.from_ns;
    FOR_EACH (file, history->files) {
        const struct file_extent *extent = &file->extent;
        if (!extent->snapshots)
            continue;
        *LIST_ADD(parts) = (struct wall_span){ extent->first_wall_ns, extent->last_wall_ns };
        /* Two files are an interval apart, and -s may be long. */
        least_ns = MAX(least_ns, (extent->last_ns - extent->first_ns) / extent->snapshots * 2);
    }
    if (parts.count)
        qsort(parts.at, parts.count, sizeof *parts.at, by_start);
    size_t count = 0;
    FOR_EACH (part, parts) {
        uint64_t from_ns = MAX(reached_ns, span.from_ns), to_ns = MIN(part->from_ns, span.to_ns);
        bool is_gap = from_ns < to_ns && part->from_ns - reached_ns > least_ns;
        count += is_gap;
        if (is_gap && to_ns - from_ns > most_ns) {
            most_ns = to_ns - from_ns;
            *largest = (struct wall_span){ reached_ns, part->from_ns };
        }
        reached_ns = MAX(reached_ns, part->to_ns);
    }
    LIST_FREE(parts);
    return count;
}

static void describe(struct wall_span times, size_t gaps, struct wall_span largest,
                     char text[MESSAGE_SIZE])
{
    char others[48] = "";
    if (gaps > 1)
        TEXT_FORMAT(others, " and %zu shorter one%s", gaps - 1, gaps > 2 ? "s" : "");
    text_format(text, MESSAGE_SIZE, "it has %s%s%s%s", both(times, " to ").text,
                gaps ? ", with a gap from " : "", gaps ? both(largest, " to ").text : "", others);
}

static int check_span(const struct history *history, struct wall_span times, uint64_t now_ns,
                      struct past *past)
{
    const struct wall_span span = past->span;
    struct wall_span largest = { 0 };
    size_t gaps = find_gaps(history, span, times, &largest);
    char has[MESSAGE_SIZE], name[MESSAGE_SIZE];
    describe(times, gaps, largest, has);
    if (!history_has(history, span)) {
        if (span.from_ns && span.to_ns != NEVER)
            TEXT_FORMAT(name, "from %s", both(span, " to ").text);
        else
            TEXT_FORMAT(name, "%s %s", span.from_ns ? "after" : "before",
                        local(span.from_ns ? span.from_ns : span.to_ns).text);
        complain("%s has nothing %s: %s", history->name, name, has);
        return EXIT_FAILURE;
    }
    /* Times are shown to the second, and what is shown must be one that can be typed. */
    bool starts_late = span.from_ns && times.from_ns > span.from_ns + NS_PER_S;
    uint64_t end_ns = history_is_written(history) && span.to_ns + LEAST_GAP_NS > now_ns
                          ? times.to_ns
                          : span.to_ns;
    if (gaps || starts_late || (span.to_ns != NEVER && times.to_ns + NS_PER_S < end_ns))
        TEXT_FORMAT(past->note, "%.80s has only part of that span: %s", history->name, has);
    return EXIT_SUCCESS;
}

int span_choose(struct history *history, const char *text, struct time_words words,
                struct past *past)
{
    *past = (struct past){ history, ALL_TIME, "" };
    if (!text && !words.from && !words.to)
        return EXIT_SUCCESS;
    struct wall_span times;
    struct error error;
    if (!history_times(history, &times, &error)) {
        complain("%s", error.text);
        return EXIT_FAILURE;
    }
    uint64_t now_ns = clock_read(CLOCK_REALTIME);
    bool is_read = (!text || read_text(text, times, now_ns, &past->span, &error)) &&
                   (!text || !strstr(text, "..") || !(words.from || words.to) ||
                    fail(&error, "'%.60s' has its own times: leave out --from and --to", text)) &&
                   read_words(words, times, now_ns, &past->span, &error);
    if (!is_read) {
        complain("%s", error.text);
        return EXIT_USAGE;
    }
    if (past->span.from_ns >= times.to_ns && past->span.from_ns <= now_ns &&
        history_catch_up(history))
        history_times(history, &times, &error);
    return check_span(history, times, now_ns, past);
}
