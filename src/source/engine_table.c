#include "source/engine_table.h"

#include <malloc.h>

#include "util/clock.h"
#include "util/thread.h"

/* Runners that come and go reuse the spares of those before them. */
#define SPARES_KEEP_NS (5 * NS_PER_S)

enum { LARGE_BYTES = 1 << 20 };

const struct live_engine *engine_table_open(struct engine_table *table,
                                            const struct live_settings *settings,
                                            struct error *error)
{
    *table = (struct engine_table){
        .settings = settings,
        .room = settings->measure.pid || settings->measure.command || settings->measure.all
                    ? MOST_ENGINES
                    : 1,
        .all[0].pending = PENDING_BASELINE,
        .entries = { table->all, 1 },
        .timeline_of = settings->timeline ? EVERY_ENGINE : 0,
    };
    /* Each engine has large buffers that are hardly written. By default, malloc would soon take
     * them from the heap, and zero them itself. */
    mallopt(M_MMAP_THRESHOLD, LARGE_BYTES);
    struct live_engine *first = live_engine_open(settings, true, error);
    if (first)
        *LIST_ADD(table->spares) = first;
    return first;
}

static void *load_spare(void *argument)
{
    struct engine_table *table = argument;
    struct live_engine *spare = live_engine_open(table->settings, false, &(struct error){ "" });
    table->loader_cpu_ns = clock_read(CLOCK_THREAD_CPUTIME_ID);
    return spare;
}

static void collect_spare(struct engine_table *table, bool wait)
{
    void *loaded;
    if (!table->is_loading || (wait ? pthread_join(table->loader, &loaded)
                                    : pthread_tryjoin_np(table->loader, &loaded)) != 0)
        return;
    table->is_loading = false;
    table->cannot_load = !loaded;
    table->unshared_ns -= (double)table->loader_cpu_ns;
    if (loaded)
        *LIST_ADD(table->spares) = loaded;
}

/* The one that a command has been given goes first, and so is never closed as one too many. */
static struct live_engine *take_spare(struct engine_table *table, bool is_for_use)
{
    struct live_engine **last = &table->spares.at[--table->spares.count];
    FOR_EACH (spare, table->spares) {
        if (is_for_use ? (*spare)->choice.preloaded : (*last)->choice.preloaded) {
            struct live_engine *other = *spare;
            *spare = *last;
            return other;
        }
    }
    return *last;
}

static void close_spares(struct engine_table *table, size_t kept)
{
    while (table->spares.count > kept)
        live_engine_close(take_spare(table, false));
}

void engine_table_update_spares(struct engine_table *table, bool is_wanted)
{
    collect_spare(table, false);
    if (is_wanted && !table->spares.count && !table->is_loading && !table->cannot_load)
        table->is_loading = thread_start(&table->loader, load_spare, table);
    if (table->spares.count > 1 && clock_now() - table->needed_ns > SPARES_KEEP_NS) {
        close_spares(table, 1);
        malloc_trim(0);
    }
}

struct engine_entry *engine_table_find(struct engine_table *table, pid_t pid)
{
    FOR_EACH (entry, table->entries)
        if ((entry->engine ? live_engine_pid(entry->engine) : 0) == pid)
            return entry;
    return !pid && table->entries.count < table->room ? &table->all[table->entries.count++] : NULL;
}

/* Enable costly features only for the selected engine. */
static void apply_features(const struct engine_table *table, const struct engine_entry *entry)
{
    if (!entry->engine)
        return;
    struct features features = table->features;
    pid_t pid = live_engine_pid(entry->engine);
    features.functions &= entry - table->all == table->focus;
    features.timeline = table->timeline_of == EVERY_ENGINE || (pid && table->timeline_of == pid);
    live_engine_set_features(entry->engine, features);
}

static bool fill_entry(struct engine_table *table, struct engine_entry *entry,
                       struct newcomer newcomer, plain_files *plain, struct error *error)
{
    bool injects = entry->injects;
    entry->injects = false;
    collect_spare(table, !table->spares.count);
    entry->engine = table->spares.count ? take_spare(table, true)
                                        : live_engine_open(table->settings, false, error);
    if (!entry->engine)
        return false;
    table->watched++;
    table->needed_ns = clock_now();
    apply_features(table, entry);
    if (!live_engine_watch(entry->engine, newcomer, injects, plain, error)) {
        enum pending pending = entry->pending;
        engine_table_unwatch(table, entry);
        entry->pending = pending;
        return false;
    }
    entry->engine->generation = ++table->generation;
    entry->pending = PENDING_BASELINE;
    return true;
}

bool engine_table_watch(struct engine_table *table, struct engine_entry *entry,
                        struct newcomer newcomer, plain_files *plain, struct error *error)
{
    uint64_t cpu_ns = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool is_watched = fill_entry(table, entry, newcomer, plain, error);
    table->unshared_ns -= (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
    return is_watched;
}

void engine_table_unwatch(struct engine_table *table, struct engine_entry *entry)
{
    live_engine_unwatch(entry->engine);
    live_engine_set_features(entry->engine,
                             (struct features){ .timeline = table->settings->timeline });
    *LIST_ADD(table->spares) = entry->engine;
    table->watched--;
    table->needed_ns = clock_now();
    table->generation++;
    entry->engine = NULL;
    entry->pending = PENDING_BASELINE;
    entry->is_in_round = false;
}

void engine_table_share_cpu(struct engine_table *table, bool counts)
{
    uint64_t cpu_ns = thread_measuring_cpu_ns();
    table->unshared_ns += (double)(cpu_ns - table->cpu_ns);
    table->cpu_ns = cpu_ns;
    table->shared_ns = clock_now();
    if (table->is_loading || (counts && table->unshared_ns < 0))
        return;
    FOR_EACH (entry, table->entries)
        if (entry->engine && counts)
            live_engine_charge(entry->engine,
                               (uint64_t)(table->unshared_ns / (double)table->watched));
    table->unshared_ns = 0;
}

void engine_table_control(struct engine_table *table, struct control control)
{
    if (control.kind == CONTROL_FUNCTIONS)
        table->features.functions = control.value;
    else if (control.kind == CONTROL_TIMELINE)
        table->timeline_of = control.value;
    else if (control.kind == CONTROL_REST)
        table->features.rest = control.value;
    else if (control.kind == CONTROL_FOCUS)
        table->focus = control.value;
    FOR_EACH (entry, table->entries)
        apply_features(table, entry);
}

void engine_table_close(struct engine_table *table)
{
    collect_spare(table, true);
    FOR_EACH (entry, table->entries)
        if (entry->engine)
            engine_table_unwatch(table, entry);
    close_spares(table, 0);
    LIST_FREE(table->spares);
}
