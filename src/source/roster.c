#include "source/roster.h"

#include <malloc.h>
#include <stdlib.h>

#include "util/clock.h"
#include "util/thread.h"

/* Runners that come and go reuse the spares of those before them. */
#define SPARES_KEEP_NS (5 * NS_PER_S)

enum { LARGE_BYTES = 1 << 20 };

static struct live_engine *open_engine(const struct live_settings *settings, bool is_first,
                                       struct error *error)
{
    struct live_engine *engine = xcalloc(1, sizeof *engine);
    if (live_engine_open(engine, settings, is_first, error))
        return engine;
    live_engine_close(engine);
    free(engine);
    return NULL;
}

const struct live_engine *roster_open(struct roster *roster, const struct live_settings *settings,
                                      struct error *error)
{
    *roster = (struct roster){
        .settings = settings,
        .all[0].owed = OWES_BASELINE,
        .places = { roster->all, 1 },
        .timeline_of = settings->timeline ? EVERY_ENGINE : 0,
    };
    /* Each engine has large buffers that are hardly written. By default, malloc would soon take
     * them from the heap, and zero them itself. */
    mallopt(M_MMAP_THRESHOLD, LARGE_BYTES);
    struct live_engine *first = open_engine(settings, true, error);
    if (first)
        *LIST_ADD(roster->spares) = first;
    return first;
}

static void *load_spare(void *argument)
{
    struct roster *roster = argument;
    struct live_engine *spare = open_engine(roster->settings, false, &(struct error){ "" });
    roster->loader_cpu_ns = clock_read(CLOCK_THREAD_CPUTIME_ID);
    return spare;
}

static void collect_spare(struct roster *roster, bool wait)
{
    void *loaded;
    if (!roster->is_loading || (wait ? pthread_join(roster->loader, &loaded)
                                     : pthread_tryjoin_np(roster->loader, &loaded)) != 0)
        return;
    roster->is_loading = false;
    roster->cannot_load = !loaded;
    roster->unshared_ns -= (double)roster->loader_cpu_ns;
    if (loaded)
        *LIST_ADD(roster->spares) = loaded;
}

/* The one that a command has been given goes first, and so is never closed as one too many. */
static struct live_engine *take_spare(struct roster *roster, bool is_for_use)
{
    struct live_engine **last = &roster->spares.at[--roster->spares.count];
    FOR_EACH (spare, roster->spares) {
        if (is_for_use ? (*spare)->choice.preloaded : (*last)->choice.preloaded) {
            struct live_engine *other = *spare;
            *spare = *last;
            return other;
        }
    }
    return *last;
}

static void close_spares(struct roster *roster, size_t kept)
{
    while (roster->spares.count > kept) {
        struct live_engine *spare = take_spare(roster, false);
        live_engine_close(spare);
        free(spare);
    }
}

void roster_tend_spares(struct roster *roster, bool is_wanted)
{
    collect_spare(roster, false);
    if (is_wanted && !roster->spares.count && !roster->is_loading && !roster->cannot_load)
        roster->is_loading = thread_start(&roster->loader, load_spare, roster);
    if (roster->spares.count > 1 && clock_now() - roster->needed_ns > SPARES_KEEP_NS) {
        close_spares(roster, 1);
        malloc_trim(0);
    }
}

struct place *roster_find(struct roster *roster, pid_t pid)
{
    FOR_EACH (place, roster->places)
        if ((place->engine ? live_engine_pid(place->engine) : 0) == pid)
            return place;
    return !pid && roster->places.count < MOST_ENGINES ? &roster->all[roster->places.count++]
                                                       : NULL;
}

/* What costs an engine something is done only to the one that the user asks it of. */
static void grant_wishes(const struct roster *roster, const struct place *place)
{
    if (!place->engine)
        return;
    struct wishes wishes = roster->wishes;
    pid_t pid = live_engine_pid(place->engine);
    wishes.functions &= place - roster->all == roster->focus;
    wishes.timeline = roster->timeline_of == EVERY_ENGINE || (pid && roster->timeline_of == pid);
    live_engine_grant(place->engine, wishes);
}

static bool fill_place(struct roster *roster, struct place *place, struct newcomer newcomer,
                       plain_files *plain, struct error *error)
{
    bool injects = place->injects;
    place->injects = false;
    collect_spare(roster, !roster->spares.count);
    place->engine = roster->spares.count ? take_spare(roster, true)
                                         : open_engine(roster->settings, false, error);
    if (!place->engine)
        return false;
    roster->watched++;
    roster->needed_ns = clock_now();
    grant_wishes(roster, place);
    if (!live_engine_watch(place->engine, newcomer, injects, plain, error)) {
        enum owed owed = place->owed;
        roster_unwatch(roster, place);
        place->owed = owed;
        return false;
    }
    place->engine->generation = ++roster->generation;
    place->owed = OWES_BASELINE;
    return true;
}

bool roster_watch(struct roster *roster, struct place *place, struct newcomer newcomer,
                  plain_files *plain, struct error *error)
{
    uint64_t cpu_ns = clock_read(CLOCK_THREAD_CPUTIME_ID);
    bool is_watched = fill_place(roster, place, newcomer, plain, error);
    roster->unshared_ns -= (double)(clock_read(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
    return is_watched;
}

void roster_unwatch(struct roster *roster, struct place *place)
{
    live_engine_unwatch(place->engine);
    live_engine_grant(place->engine, (struct wishes){ .timeline = roster->settings->timeline });
    *LIST_ADD(roster->spares) = place->engine;
    roster->watched--;
    roster->needed_ns = clock_now();
    roster->generation++;
    place->engine = NULL;
    place->owed = OWES_BASELINE;
    place->news = WATCH_SAME;
    place->is_in_round = false;
}

void roster_share_cpu(struct roster *roster, bool counts)
{
    uint64_t cpu_ns = clock_read(CLOCK_PROCESS_CPUTIME_ID);
    roster->unshared_ns += (double)(cpu_ns - roster->cpu_ns);
    roster->cpu_ns = cpu_ns;
    roster->shared_ns = clock_now();
    /* A thread's time is known as an engine's only when it ends, so this may run into debt. */
    FOR_EACH (place, roster->places) {
        uint64_t own_ns = place->engine ? live_engine_take_cpu(place->engine) : 0;
        roster->unshared_ns -= (double)own_ns;
        if (own_ns && counts)
            live_engine_charge(place->engine, own_ns);
    }
    if (roster->is_loading || (counts && roster->unshared_ns < 0))
        return;
    FOR_EACH (place, roster->places)
        if (place->engine && counts)
            live_engine_charge(place->engine,
                               (uint64_t)(roster->unshared_ns / (double)roster->watched));
    roster->unshared_ns = 0;
}

void roster_control(struct roster *roster, struct control control)
{
    if (control.kind == CONTROL_FUNCTIONS)
        roster->wishes.functions = control.value;
    else if (control.kind == CONTROL_TIMELINE)
        roster->timeline_of = control.value;
    else if (control.kind == CONTROL_REST)
        roster->wishes.rest = control.value;
    else if (control.kind == CONTROL_FOCUS)
        roster->focus = control.value;
    FOR_EACH (place, roster->places)
        grant_wishes(roster, place);
}

void roster_close(struct roster *roster)
{
    collect_spare(roster, true);
    FOR_EACH (place, roster->places)
        if (place->engine)
            roster_unwatch(roster, place);
    close_spares(roster, 0);
    LIST_FREE(roster->spares);
}
