/* Hot functions, and what each thread spends on spinning. The totals stand still, and stay, while
 * sampling is not wanted. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sensors/counters.h"
#include "sensors/places.h"
#include "sensors/sampler.h"
#include "sensors/sensor.h"
#include "util/text.h"

/* Rows never go, as their totals would go back. So the later ones must earn their place. */
enum { FREE_ROWS = 200, MAX_ROWS = 500, EARNING_SAMPLES = 3 };

struct profiled {
    struct thread_profile profile;
    struct counters counters;
    bool is_counted, is_listed;
};

struct functions {
    bool is_wanted, has_no_counters;
    struct sampler *sampler;
    struct error why_not;
    struct places places;
    sample_list samples;
    LIST_OF(struct function) rows;
    LIST_OF(struct profiled) threads;
};

static struct function *find_row(struct functions *functions, const struct function *like)
{
    FOR_EACH (row, functions->rows)
        if (strcmp(row->name, like->name) == 0 && strcmp(row->library, like->library) == 0)
            return row;
    return NULL;
}

static void add_to_rows(struct functions *functions, const struct function *batch)
{
    static const struct function others = { .name = "[others]" };
    size_t room = batch->samples >= EARNING_SAMPLES ? MAX_ROWS : FREE_ROWS;
    const struct function *key = batch;
    struct function *row = find_row(functions, key);
    if (!row && functions->rows.count >= room)
        row = find_row(functions, key = &others);
    if (!row) {
        row = LIST_ADD(functions->rows);
        *row = *key;
        row->samples = 0;
    }
    row->samples += batch->samples;
}

static struct profiled *find_thread(struct functions *functions, uint64_t tid)
{
    FOR_EACH (thread, functions->threads)
        if (thread->profile.tid == tid)
            return thread;
    return NULL;
}

static void add_to_thread(struct functions *functions, uint64_t tid, bool spins)
{
    struct profiled *thread = find_thread(functions, tid);
    if (!thread) {
        thread = LIST_ADD(functions->threads);
        thread->profile = (struct thread_profile){ tid, 0, 0, UNKNOWN, UNKNOWN, UNKNOWN };
    }
    thread->profile.samples++;
    thread->profile.spinning += spins;
}

static int by_address(const void *left, const void *right)
{
    const struct sample *a = left, *b = right;
    if (a->in_kernel != b->in_kernel)
        return a->in_kernel - b->in_kernel;
    return (a->address > b->address) - (a->address < b->address);
}

/* In the order of their addresses, the samples of a function follow each other: it is named once.
 */
static void take_samples(struct functions *functions, const struct scene *scene)
{
    sampler_drain(functions->sampler, &functions->samples);
    if (!functions->samples.count)
        return;
    places_begin(&functions->places, scene->process, scene->now_ns);
    qsort(functions->samples.at, functions->samples.count, sizeof(struct sample), by_address);
    const struct sample *sample = functions->samples.at, *end = sample + functions->samples.count;
    while (sample < end) {
        const struct sample first = *sample;
        struct function batch = { .name = "[kernel]" };
        uint64_t bytes = first.in_kernel ? UINT64_MAX
                                         : places_name(&functions->places, scene->process,
                                                       first.address, &batch);
        bool spins = function_spins(&batch);
        do {
            add_to_thread(functions, sample->tid, spins);
            batch.samples++;
        } while (++sample < end && sample->in_kernel == first.in_kernel &&
                 sample->address - first.address < bytes);
        add_to_rows(functions, &batch);
    }
}

static void stop_counting(struct profiled *thread)
{
    if (thread->is_counted)
        counters_close(&thread->counters);
    thread->is_counted = false;
}

/* An engine may start new threads for every graph, so only those in the snapshot keep a row. */
static void forget_ended(struct functions *functions, const struct snapshot *snapshot)
{
    FOR_EACH (listed, snapshot->threads) {
        struct profiled *thread = find_thread(functions, listed->tid);
        if (thread)
            thread->is_listed = true;
    }
    size_t kept = 0;
    FOR_EACH (thread, functions->threads) {
        bool stays = thread->is_listed;
        thread->is_listed = false;
        if (stays)
            functions->threads.at[kept++] = *thread;
        else
            stop_counting(thread);
    }
    functions->threads.count = kept;
}

static void count(struct functions *functions, struct profiled *thread)
{
    struct thread_profile *profile = &thread->profile;
    if (thread->is_counted) {
        counters_add(&thread->counters, (uint64_t *[]){ &profile->instructions, &profile->cycles,
                                                        &profile->cache_misses });
    } else if (!functions->has_no_counters) {
        thread->is_counted = true;
        functions->has_no_counters =
            !counters_open(&thread->counters, &hardware_counters, (pid_t)profile->tid) &&
            errno != ESRCH;
    }
}

static void read_functions(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct functions *functions = state;
    if (functions->sampler) {
        take_samples(functions, scene);
        forget_ended(functions, snapshot);
        FOR_EACH (thread, functions->threads)
            count(functions, thread);
    }
    TEXT_SET(snapshot->run.functions_why, functions->why_not.text);
    FOR_EACH (row, functions->rows)
        *LIST_ADD(snapshot->functions) = *row;
    FOR_EACH (thread, functions->threads)
        *LIST_ADD(snapshot->profiles) = thread->profile;
}

static void stop(struct functions *functions)
{
    sampler_close(functions->sampler);
    functions->sampler = NULL;
    functions->why_not.text[0] = '\0';
    places_free(&functions->places);
    LIST_FREE(functions->samples);
    FOR_EACH (thread, functions->threads)
        stop_counting(thread);
}

static void adjust(void *state, const struct scene *scene)
{
    struct functions *functions = state;
    if (functions->is_wanted == scene->wants_functions)
        return;
    functions->is_wanted = scene->wants_functions;
    stop(functions);
    if (!functions->is_wanted)
        return;
    functions->sampler = sampler_open(scene->process, scene->interval_ns, &functions->why_not);
    places_begin(&functions->places, scene->process, 0); /* it may end before the first read */
}

static void detach(void *state)
{
    struct functions *functions = state;
    stop(functions);
    LIST_FREE(functions->rows);
    LIST_FREE(functions->threads);
}

const struct sensor functions_sensor = { sizeof(struct functions), NULL, adjust, read_functions,
                                         detach };
