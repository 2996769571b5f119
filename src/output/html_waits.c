#include "output/html_waits.h"

#include "output/html_table.h"
#include "util/clock.h"
#include "view/slowest.h"
#include "view/tokens.h"

enum { OPEN_ROWS = 8 };

static void write_spread(const struct html *html, const char *key, const char *title,
                         struct percentiles figures, enum unit unit)
{
    if (!isnan(figures.p50))
        html_put(html, "<div data-key=%s>%s<p><b>%s</b> at p50</p>%s at p95, %s at worst</div>\n",
                 key, title, html_figure(figures.p50, unit).text,
                 html_figure(figures.p95, unit).text, html_figure(figures.worst, unit).text);
}

/* The list is the legend of the requests' bars too. */
static void write_parts(const struct html *html, const struct waits *waits)
{
    static const char *const meanings[TIME_PARTS] = {
        [TIME_LOAD] = "the model was loading", [TIME_FRONT] = "work before the model",
        [TIME_QUEUE] = "waiting to begin",     [TIME_SHARED] = "steps went to others",
        [TIME_ENCODE] = "own images or sound", [TIME_PREFILL] = "own prompt",
        [TIME_DECODE] = "own answer",          [TIME_OTHER] = "anything else",
    };
    uint64_t parts_ns[TIME_PARTS];
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        parts_ns[part] = waits_part(waits, part);
    html_write_parts(html, parts_ns);
    html_put(html, "\n<div class=legend>");
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        html_put(
            html, "<p class=in-%s><b>%s %s</b> %s</p>\n", time_part_names[part],
            time_part_names[part],
            html_figure(100 * ratio(figure(parts_ns[part]), figure(waits->total_ns)), UNIT_PERCENT)
                .text,
            meanings[part]);
    html_put(html, "</div>\n");
}

static void write_service(const struct html *html, const struct snapshot *total)
{
    const struct service service = service_summarise(total);
    html_put(html,
             "<h2>What clients got</h2>\n<p class=note>From the arrival of each request that "
             "ended: %s in all.</p>\n<div class=tiles>\n",
             format_short(service.count, UNIT_ID).text);
    write_spread(html, "ttft_p50_ms", "Time to first token", service.ttft_ms, UNIT_MILLIS);
    write_spread(html, "user_p50_per_s", "Each user's tokens/s", service.user_per_s, UNIT_NUMBER);
    write_spread(html, "total_p50_ms", "Total time", service.total_ms, UNIT_MILLIS);
    if (service.cancelled > 0)
        html_put(html,
                 "<div data-key=cancelled>Cancelled<p><b>%s</b></p>%s of the model's time "
                 "wasted</div>\n",
                 html_figure(service.cancelled, UNIT_COUNT).text,
                 html_duration(service.wasted_ms / 1000).text);
    if (service.truncated_tokens > 0)
        html_put(html,
                 "<div data-key=truncated_tokens>Truncated<p><b>%s</b> tokens</p>never reached "
                 "the model</div>\n",
                 html_figure(service.truncated_tokens, UNIT_COUNT).text);
    html_put(html, "</div>\n<p class=note>Where their time went, %s in all:</p>\n",
             html_duration(figure(total->waits.total_ns) / NS_PER_S).text);
    write_parts(html, &total->waits);
}

/* The table of all requests has the columns that this one leaves out. */
static void write_slowest(const struct html *html, const struct table *requests, bool is_local)
{
    static const char left_out[] =
        "cached_tokens,queue_ms,first_token_ms,worst_gap_ms,context_pct,drafts,accepted_pct";
    LIST_OF(struct column) columns = { 0 };
    for (const struct column *column = requests->class->columns; column->key; column++)
        if (!filter_matches(left_out, column->key))
            *LIST_ADD(columns) = *column;
    LIST_ADD(columns);
    struct table_class class = *requests->class;
    class.key = "slowest";
    class.columns = columns.at;
    html_put(html,
             "<h2>Slowest requests</h2>\n<p class=note>Of the whole run, with those still "
             "under way. Times are %s.</p>\n",
             is_local ? "local" : "in UTC");
    html_write_table(html, &(struct table){ &class, requests->rows }, OPEN_ROWS);
    LIST_FREE(columns);
}

bool html_write_waits(const struct html *html, const struct scope *scope)
{
    if (figure(scope->delta->waits.count) > 0)
        write_service(html, scope->delta);
    struct table requests = { .class = &requests_table };
    table_fill(&requests, scope);
    table_sort(&requests, table_column(requests.class, "total_ms"), false);
    size_t count = 0;
    while (count < MIN(requests.rows.count, SLOWEST_REQUESTS) &&
           !isnan(html_number(&requests, count, "total_ms")))
        count++;
    requests.rows.count = count;
    if (count)
        write_slowest(html, &requests, scope->is_local_time);
    table_free(&requests);
    return count;
}
