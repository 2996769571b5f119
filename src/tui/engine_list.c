#include "tui/engine_list.h"

#include <string.h>

#include "util/clock.h"

#define EXITED_STAYS_NS (10 * NS_PER_S)

/* So much busier than the one that is shown, or the panels would go back and forth. */
#define LEAD_FACTOR 1.5
#define LEAD_SHARE 0.01

/* Any engine comes before none, and one with a model before one without. */
static double merit(const struct feed *feed)
{
    if (!run_is_present(&feed->latest.run))
        return -1;
    return engine_activity(&feed->interval) + (feed->run.model[0] ? 2 * LEAD_SHARE : 0);
}

static bool is_empty(const struct feed *feed)
{
    return !feed->latest.run.elapsed_ns && !feed->has_engine;
}

static void follow_busiest(struct engine_list *list)
{
    const struct feed *shown = &list->feeds.at[list->shown], *best = shown;
    FOR_EACH (feed, list->feeds)
        best = merit(feed) > merit(best) ? feed : best;
    if (merit(best) > LEAD_FACTOR * merit(shown) + LEAD_SHARE)
        list->shown = (size_t)(best - list->feeds.at);
}

void engine_list_take(struct engine_list *list, const struct lifetime *lifetime,
                      const struct findings *findings, bool may_move)
{
    const struct run *run = &lifetime->latest.run;
    while (list->feeds.count <= run_engine_index(run))
        LIST_ADD(list->feeds);
    struct feed *feed = &list->feeds.at[run_engine_index(run)];
    feed_take(feed, lifetime, findings);
    list->now_ns = run->wall_ns;
    /* A choice is of an engine, and ends with it. One of a device lasts. */
    if (run_engine_index(run) == list->shown && !run_is_present(run) && !run->host[0])
        list->is_chosen = false;
    bool has_gone = !run_is_present(&list->feeds.at[list->shown].latest.run);
    if (may_move && !list->is_chosen && (run->is_partial != 1 || has_gone))
        follow_busiest(list);
}

bool engine_list_leave_empty(struct engine_list *list)
{
    const struct feed *shown = &list->feeds.at[list->shown], *best = shown;
    FOR_EACH (feed, list->feeds)
        if (!is_empty(feed) && (is_empty(best) || merit(feed) > merit(best)))
            best = feed;
    if (!is_empty(shown) || best == shown)
        return false;
    list->shown = (size_t)(best - list->feeds.at);
    list->is_chosen = false;
    return true;
}

void engine_list_free(struct engine_list *list)
{
    FOR_EACH (feed, list->feeds)
        feed_free(feed);
    LIST_FREE(list->feeds);
    *list = (struct engine_list){ 0 };
}

static bool stands_for_device(const struct engine_list *list, const struct feed *own)
{
    const char *host = own->latest.run.host;
    FOR_EACH (feed, list->feeds)
        if (strcmp(feed->latest.run.host, host) == 0 &&
            (feed < own || run_is_present(&feed->latest.run)))
            return false;
    return host[0];
}

static bool has_just_exited(const struct engine_list *list, const struct feed *feed)
{
    const struct run *run = &feed->run;
    return run->state == RUN_EXITED &&
           list->now_ns - MIN(run->wall_ns, list->now_ns) < EXITED_STAYS_NS;
}

bool engine_list_has_row(const struct engine_list *list, size_t engine_index)
{
    const struct feed *feed = &list->feeds.at[engine_index];
    return engine_index == list->shown || run_is_present(&feed->latest.run) ||
           feed->latest.run.link[0] || has_just_exited(list, feed) || stands_for_device(list, feed);
}

size_t engine_list_fill(const struct engine_list *list, struct table *table)
{
    size_t shown = 0;
    table->rows.count = 0;
    for (size_t engine_index = 0; engine_index < list->feeds.count; engine_index++) {
        const struct feed *feed = &list->feeds.at[engine_index];
        if (engine_index == list->shown)
            shown = table->rows.count;
        struct run run =
            feed->run.state == RUN_EXITED || (feed->has_engine && feed->latest.run.link[0])
                ? feed->run
                : feed->latest.run;
        memcpy(run.link, feed->latest.run.link, sizeof run.link);
        if (engine_list_has_row(list, engine_index))
            engines_add_row(table, &run, &feed->interval, &feed->findings.now);
    }
    return shown;
}
