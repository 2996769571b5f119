#include "output/metric_store.h"

#include <string.h>

#include "util/clock.h"
#include "util/text.h"

/* Far more than an engine has, but the names of ops are the engines' to choose. */
enum { MOST_ROWS = 1024 };

/* The bounds are OpenTelemetry's, and go on further for slow machines. It has none for a queue. */
/* clang-format off */
#define FIRST_TOKEN_BOUNDS { 1, 5, 10, 20, 40, 60, 80, 100, 250, 500, 750, 1000, 2500, 5000, 7500, \
                             10000, 20000, 40000, 160000, 640000 }
const struct request_figure request_figures[REQUEST_FIGURES] = {
    [QUEUE_TIME] = { "queue_duration_seconds",
        "An ended request's wait for a slot, or for a step under way.", FIRST_TOKEN_BOUNDS },
    [TIME_TO_FIRST_TOKEN] = { "time_to_first_token_seconds",
        "From an ended request's arrival to its first token.", FIRST_TOKEN_BOUNDS },
    [TIME_PER_TOKEN] = { "time_per_output_token_seconds",
        "An ended request's mean time for each token after the first.",
        { 1, 5, 10, 25, 50, 75, 100, 150, 200, 300, 400, 500, 750, 1000, 2500, 10000 } },
    [REQUEST_TIME] = { "request_duration_seconds",
        "From a request's arrival to the end of its answer.",
        { 10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5120, 10240, 20480, 40960, 81920, 163840,
          327680, 655360, 1310720 } },
};
/* clang-format on */

static void count_request(struct metric_set *set, const struct request *request)
{
    uint64_t tokens = request->decode_tokens;
    bool has_pace = tokens && sum_of(tokens, request->decode_ns) != UNKNOWN;
    const uint64_t times_ns[REQUEST_FIGURES] = {
        [QUEUE_TIME] = request->queue_ns,
        [TIME_TO_FIRST_TOKEN] = request->ttft_ns,
        [TIME_PER_TOKEN] = has_pace ? request->decode_ns / tokens : UNKNOWN,
        [REQUEST_TIME] = request->total_ns,
    };
    if (request->outcome < OUTCOMES)
        set->outcomes[request->outcome]++;
    for (size_t i = 0; i < REQUEST_FIGURES; i++) {
        const uint32_t *bounds_ms = request_figures[i].bounds_ms;
        uint64_t ns = times_ns[i];
        if (ns == UNKNOWN)
            continue;
        size_t bucket = 0;
        while (bounds_ms[bucket] && ns > bounds_ms[bucket] * NS_PER_MS)
            bucket++;
        set->requests[i].counts[bucket]++;
        set->requests[i].sum_ns += ns;
    }
}

static void take_requests(struct metric_set *set, const struct snapshot *interval)
{
    set->running = set->context_tokens = interval->tokens.requests == UNKNOWN ? UNKNOWN : 0;
    FOR_EACH (request, interval->requests) {
        if (request->ended == 1) {
            count_request(set, request);
        } else if (request_is_running(request)) {
            set->running = sum_of(set->running, 1);
            set->context_tokens = sum_of(set->context_tokens, request->context_tokens);
        }
    }
}

/* After an exit, only the interval has the account of the memory. */
static void copy_shown_parts(struct snapshot *to, const struct snapshot *from,
                             const struct snapshot *interval)
{
    const struct snapshot shown = {
        .run = from->run,
        .tokens = from->tokens,
        .cost = from->cost,
        .setup = interval->setup,
        .machine = from->machine,
        .waits = from->waits,
        .steps = from->steps,
        .ops = from->ops,
        .events = from->events,
        .gpus = from->gpus,
        .allocations = interval->allocations,
        .pools = interval->pools,
    };
    snapshot_copy(to, &shown);
    FOR_EACH (syscall, from->syscalls)
        if (syscall->tid == ALL_THREADS)
            *LIST_ADD(to->syscalls) = *syscall;
}

static void list_threads_by_id(struct snapshot *to, const struct snapshot *from)
{
    FOR_EACH (thread, from->threads) {
        /* Of the threads that have had one id, only the last is alive. */
        bool is_reused = to->threads.count && thread[-1].tid == thread->tid;
        *(is_reused ? &to->threads.at[to->threads.count - 1] : LIST_ADD(to->threads)) = *thread;
    }
}

static size_t index_of_name(struct metric_set *set, const char *name)
{
    size_t index = 0;
    while (index < set->thread_name_count && strcmp(set->thread_names[index], name) != 0)
        index++;
    if (index == set->thread_name_count && index < MOST_THREAD_NAMES) {
        TEXT_SET(set->thread_names[index], name);
        set->thread_name_count++;
    }
    return index;
}

/* A name keeps its row, which start_ticks numbers, also while no thread has it. */
static void sum_threads_by_name(struct metric_set *set, const struct snapshot *interval)
{
    static const char rest[] = "(other threads of this model)"; /* too long for a thread's name */
    struct thread groups[MOST_THREAD_NAMES + 1] = { 0 };
    FOR_EACH (thread, interval->threads) {
        struct thread *group = &groups[index_of_name(set, thread->name)];
        group->run_ns = sum_of(group->run_ns, thread->run_ns);
        group->wait_ns = sum_of(group->wait_ns, thread->wait_ns);
    }
    size_t count = set->thread_name_count + (set->thread_name_count == MOST_THREAD_NAMES);
    for (size_t i = 0; i < count && interval->threads.count; i++) {
        groups[i].tid = UNKNOWN;
        groups[i].start_ticks = i;
        TEXT_SET(groups[i].name, i < MOST_THREAD_NAMES ? set->thread_names[i] : rest);
        *LIST_ADD(set->totals.threads) = groups[i];
    }
}

static void take_figures(struct metric_set *set, const struct lifetime *lifetime, bool by_model)
{
    if (by_model) {
        copy_shown_parts(&set->totals, &lifetime->interval, &lifetime->interval);
        sum_threads_by_name(set, &lifetime->interval);
        snapshot_accumulate(&set->totals, &set->sums, MOST_ROWS);
    } else {
        copy_shown_parts(&set->totals, &lifetime->latest, &lifetime->interval);
        list_threads_by_id(&set->totals, &lifetime->latest);
    }
    take_requests(set, &lifetime->interval);
    for (enum phase phase = PHASE_DECODE; phase <= PHASE_PREFILL; phase++) {
        const struct limit limit = limit_of(&lifetime->interval, phase);
        if (limit.kind != LIMIT_NO_STEPS)
            set->limits[phase] = limit;
    }
}

static void remove_set(struct metric_store *store, struct metric_set *set)
{
    snapshot_free(&set->totals);
    snapshot_free(&set->sums);
    size_t after = --store->sets.count - (size_t)(set - store->sets.at);
    memmove(set, set + 1, after * sizeof *set);
}

/* An engine has no model while it loads one, and that time is not worth a page of zeros. */
static bool is_blank(const struct metric_set *set)
{
    return !set->model[0] && !set->sums.tokens.graphs;
}

static void remove_idle_sets(struct metric_store *store, size_t kept)
{
    for (;;) {
        struct metric_set *oldest = NULL, *blank = NULL;
        size_t idle = 0;
        FOR_EACH (set, store->sets) {
            if (set->is_up)
                continue;
            idle++;
            oldest = oldest && oldest->turn < set->turn ? oldest : set;
            blank = store->by_model && is_blank(set) ? set : blank;
        }
        if (!blank && idle <= kept)
            return;
        remove_set(store, blank ? blank : oldest);
    }
}

static struct metric_set *find_copy(struct metric_store *store, const struct run *run,
                                    unsigned copy)
{
    FOR_EACH (set, store->sets)
        if (set->copy == copy && strcmp(set->model, run->model) == 0 &&
            strcmp(set->totals.run.host, run->host) == 0)
            return set;
    return NULL;
}

static struct metric_set *open_set(struct metric_store *store, const struct run *run)
{
    struct metric_set *set = NULL;
    unsigned copy = 1;
    while (store->by_model && (set = find_copy(store, run, copy)) && set->is_up)
        copy++;
    if (!set) {
        set = LIST_ADD(store->sets);
        set->copy = copy;
        TEXT_SET(set->model, run->model);
    }
    set->engines++;
    return set;
}

void metric_store_take(struct metric_store *store, const struct lifetime *lifetime,
                       const struct findings *findings)
{
    const struct run *run = &lifetime->latest.run;
    struct metric_set *set = NULL;
    store->turns++;
    store->wall_ns = run->wall_ns;
    FOR_EACH (other, store->sets) {
        if (other->is_up && run_engine_index(&other->totals.run) == run_engine_index(run)) {
            /* An engine lets go of its model before it ends, and its last tokens are still that
             * model's. */
            other->is_up =
                lifetime->event == LIFETIME_INTERVAL &&
                (!store->by_model || !run->model[0] || strcmp(other->model, run->model) == 0);
            set = other->is_up ? other : set;
        }
    }
    /* An ended process's last figures stay until another comes, or none is left. */
    if (!set && !store->by_model && (run->state != RUN_WAITING || run->is_partial != 1))
        remove_idle_sets(store, 0);
    if (run->state != RUN_WAITING) {
        set = set ? set : open_set(store, run);
        set->turn = store->turns;
        set->is_up = run_is_present(run);
        for (size_t i = 0; i <= findings->now.count; i++)
            set->findings[i] = i < findings->now.count ? findings->now.at[i].id : NULL;
        take_figures(set, lifetime, store->by_model);
    }
    remove_idle_sets(store, MOST_IDLE_SETS);
}

void metric_store_free(struct metric_store *store)
{
    while (store->sets.count)
        remove_set(store, &store->sets.at[store->sets.count - 1]);
    LIST_FREE(store->sets);
}
