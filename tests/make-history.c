/* make-history RECORDING DIR busy|idle|mixed SECONDS [SEED]: writes a history that ends now, as a
 * live run would have, by playing a recording of one server again and again. Each time is a lap.
 *
 *   busy   one lap follows another
 *   idle   it serves until it has all the requests that a snapshot keeps, and then waits
 *   mixed  laps by day and few by night, two restarts of the engine, and a gap in the history
 *
 * In the second lap and then in every twentieth, one request first waits for 15 to 45 s. It prints
 * what it wrote as JSON. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "findings/findings.h"
#include "history/writer.h"
#include "model/lifetime.h"
#include "recording/decoder.h"
#include "util/clock.h"
#include "util/text.h"

enum { KEPT_REQUESTS = 256, SLOW_EVERY = 20, PAUSE_S = 60 };
#define LEAST_DELAY_NS (15 * NS_PER_S)
#define MOST_DELAY_NS (45 * NS_PER_S)

static struct snapshot first, last;        /* of the recording */
static LIST_OF(struct snapshot) intervals; /* between those */

static struct snapshot now;
static struct lifetime lifetime;
static struct findings findings;
static struct history *history;
static struct history_writer *writer;
static uint64_t end_wall_ns, laps, snapshots, requests, writer_ns;

static void die(const struct error *error)
{
    fprintf(stderr, "make-history: %s\n", error->text);
    exit(EXIT_FAILURE);
}

static uint64_t random_below(uint64_t limit)
{
    return (uint64_t)(drand48() * (double)limit);
}

static void read_recording(const char *path)
{
    struct error error = { "the recording cannot be read, or has no request" };
    struct decoder *decoder = decoder_open();
    FILE *file = fopen(path, "rb");
    char bytes[BUFSIZ];
    for (size_t size; file && (size = fread(bytes, 1, sizeof bytes, file));)
        decoder_feed(decoder, bytes, size);
    while (decoder_next(decoder, &now, &error) == DECODED_SNAPSHOT &&
           now.run.state == RUN_RUNNING) {
        if (last.run.pid)
            snapshot_subtract(LIST_ADD(intervals), &now, &last);
        else
            snapshot_copy(&first, &now);
        snapshot_copy(&last, &now);
    }
    if (!file || !intervals.count || !last.requests.count)
        die(&error);
    fclose(file);
    decoder_close(decoder);
}

static void take_lifetime(void *context, const struct lifetime *of)
{
    if (of->event != LIFETIME_END)
        findings_update(context, &of->interval);
}

static void write_snapshot(void)
{
    struct error news = { 0 };
    now.stamp.position_ns = now.run.elapsed_ns;
    now.stamp.is_judged = UNKNOWN;
    lifetime_add(&lifetime, &now, (struct lifetime_consumer){ take_lifetime, &findings });
    findings_record(&findings, &now);
    uint64_t began_ns = clock_read(CLOCK_THREAD_CPUTIME_ID);
    history_writer_add(writer, &now, &news);
    writer_ns += clock_read(CLOCK_THREAD_CPUTIME_ID) - began_ns;
    snapshots++;
    if (news.text[0])
        die(&news);
}

static void open_history(const char *path)
{
    struct error error;
    if (!(history = history_open_to_write(path, &error)))
        die(&error);
    writer = history_writer_open(history, (struct keep){ INT64_MAX, INT64_MAX });
}

static void close_history(void)
{
    struct error error;
    if (!history_writer_close(writer, &error))
        die(&error);
    history_close(history);
    lifetime_free(&lifetime);
    findings_free(&findings);
}

static void pass_time(uint64_t ns)
{
    now.run.elapsed_ns += ns;
    now.run.wall_ns += ns;
}

/* It has every row of the recording from the start, with totals of zero. */
static void start_engine(void)
{
    const struct run before = now.run;
    snapshot_subtract(&now, &last, &last);
    now.requests.count = 0;
    now.run.elapsed_ns = before.elapsed_ns;
    now.run.wall_ns = before.wall_ns;
    now.run.generation = before.generation + 1;
    now.run.pid = before.pid + 1 + random_below(1000);
    now.tokens.waiting = now.tokens.open_step_ns = 0;
    write_snapshot();
}

static void end_engine(void)
{
    pass_time(NS_PER_S);
    now.run.state = RUN_EXITED;
    now.run.end = END_EXIT;
    now.run.exit_status = 0;
    write_snapshot();
    pass_time(3 * NS_PER_S);
}

/* Each time is scaled by `pace`, and a little more or less. */
static void add_row(const struct part *part, char *row, const char *delta, double pace)
{
    for (const struct field *field = part->fields; field->name; field++) {
        uint64_t *totals = (uint64_t *)(row + field->offset);
        const uint64_t *values = (const uint64_t *)(delta + field->offset);
        if (field->role != FIELD_COUNTER)
            memcpy(totals, values, field->size);
        else if (pace && text_ends_with(field->name, "ns") && sum_of(*totals, *values) != UNKNOWN)
            *totals += (uint64_t)((double)*values * pace * (1 - drand48() / 1000));
        else
            for (size_t i = 0; i < field->size / sizeof *totals; i++)
                totals[i] += totals[i] == UNKNOWN || values[i] == UNKNOWN ? 0 : values[i];
    }
}

static void add_part(const char *name, const struct snapshot *interval, double pace)
{
    const struct part *part = snapshot_part_named(name);
    const struct list rows = snapshot_rows(&now, part), deltas = snapshot_rows(interval, part);
    for (size_t i = 0, j = 0; i < rows.count && j < deltas.count;) {
        char *row = (char *)rows.at + i * part->row_size;
        const char *delta = (char *)deltas.at + j * part->row_size;
        int order = part_compare(part, row, delta);
        if (order == 0)
            add_row(part, row, delta, pace);
        i += order <= 0;
        j += order >= 0;
    }
}

/* What counts requests is left to add_request, since a lap has only the recording's whole ones. */
static void add_interval(struct snapshot *interval, double pace)
{
    static const char *const work[] = {
        "tokens", "steps", "step_groups", "ops", "layers", "tensors"
    };
    static const char *const rest[] = { "cost",     "machine", "threads",     "syscalls",
                                        "readings", "clients", "allocations", "pools" };
    interval->tokens.requests = interval->tokens.queued = interval->tokens.queue_ns = 0;
    interval->tokens.waiting = 0;
    FOR_EACH (client, interval->clients)
        client->requests = client->cancelled = 0;
    for (size_t i = 0; i < COUNT_OF(work); i++)
        add_part(work[i], interval, pace);
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        add_part(rest[i], interval, 0);
    pass_time(interval->run.elapsed_ns);
    now.run.cpu_ns += interval->run.cpu_ns;
}

static void add_request(struct request request)
{
    *LIST_ADD(now.requests) = request;
    now.tokens.waiting += request.state == REQUEST_WAITING;
    if (!request.ended)
        return;
    requests++;
    now.tokens.requests++;
    now.tokens.queued++;
    now.tokens.queue_ns += request.queue_ns;
    waits_add(&now.waits, &request);
    FOR_EACH (client, now.clients) {
        bool is_own = strcmp(client->address, request.client) == 0;
        client->requests += is_own;
        client->cancelled += is_own && request.outcome == OUTCOME_CANCELLED;
    }
}

static void drop_open_and_old_requests(void)
{
    size_t ended = 0, kept = 0;
    FOR_EACH (request, now.requests)
        ended += request->ended;
    FOR_EACH (request, now.requests)
        if (request->ended && ended-- <= KEPT_REQUESTS)
            now.requests.at[kept++] = *request;
    now.requests.count = kept;
}

/* How the recording's ids and clocks become a lap's. */
struct shift {
    uint64_t id, clock_ns, wall_ns;
    uint64_t delay_ns; /* by which a request arrives earlier, to wait in the queue */
};

static struct request shifted(struct request request, struct shift shift)
{
    request.id += shift.id;
    if (shift.delay_ns >= LEAST_DELAY_NS)
        request.behind = request.id - shift.id - 1;
    request.behind = sum_of(request.behind, shift.id);
    request.began_ns = sum_of(request.began_ns, shift.clock_ns);
    request.latest_ns = sum_of(request.latest_ns, shift.clock_ns);
    request.arrived_ns += shift.clock_ns - shift.delay_ns;
    request.wall_ns += shift.wall_ns - shift.delay_ns;
    request.queue_ns += shift.delay_ns;
    request.total_ns += shift.delay_ns;
    request.ttft_ns = sum_of(request.ttft_ns, shift.delay_ns);
    return request;
}

/* The row of one that the recording does not have yet. */
static struct request waiting(struct request whole)
{
    struct request request;
    part_blank(snapshot_part_named("requests"), &request);
    request.id = whole.id;
    request.state = REQUEST_WAITING;
    request.ended = request.estimated = 0;
    TEXT_SET(request.client, whole.client);
    TEXT_SET(request.client_process, whole.client_process);
    request.wall_ns = whole.wall_ns;
    request.arrived_ns = whole.arrived_ns;
    request.behind = whole.behind;
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        request_set_part(&request, part, 0);
    request.total_ns = request.queue_ns = now.run.wall_ns - whole.wall_ns;
    return request;
}

static const struct request *find_request(const struct snapshot *snapshot, uint64_t id)
{
    FOR_EACH (request, snapshot->requests)
        if (request->id == id)
            return request;
    return NULL;
}

static bool is_whole(const struct request *request)
{
    return request->ended && request->total_ns != UNKNOWN && request->wall_ns > first.run.wall_ns;
}

static void add_requests(const struct snapshot *interval, const struct shift *shifts)
{
    drop_open_and_old_requests();
    FOR_EACH (whole, last.requests) {
        const struct shift shift = shifts[whole - last.requests.at];
        const struct request *request = find_request(interval, whole->id);
        if (!is_whole(whole))
            continue;
        if (request && (request->ended || request->state != REQUEST_DONE))
            add_request(shifted(*request, shift));
        else if (!request && shifted(*whole, shift).wall_ns < now.run.wall_ns)
            add_request(waiting(shifted(*whole, shift)));
    }
    snapshot_sort(&now);
}

static void run_lap(void)
{
    struct shift *shifts = xcalloc(last.requests.count, sizeof *shifts);
    bool wants_slow = laps++ % SLOW_EVERY == 1;
    uint64_t slow_from_ns = first.run.wall_ns + MOST_DELAY_NS + random_below(8 * NS_PER_S);
    FOR_EACH (whole, last.requests) {
        bool is_slow = wants_slow && is_whole(whole) && whole->wall_ns > slow_from_ns;
        wants_slow &= !is_slow;
        shifts[whole - last.requests.at] = (struct shift){
            .id = now.requests.count ? now.requests.at[now.requests.count - 1].id : 0,
            .clock_ns = now.run.elapsed_ns - first.run.elapsed_ns,
            .wall_ns = now.run.wall_ns - first.run.wall_ns,
            .delay_ns = is_slow ? LEAST_DELAY_NS + random_below(MOST_DELAY_NS - LEAST_DELAY_NS)
                                : random_below(50 * NS_PER_MS),
        };
    }
    double pace = 1 - drand48() / 20;
    FOR_EACH (interval, intervals) {
        if (now.run.wall_ns + interval->run.elapsed_ns > end_wall_ns)
            break;
        add_interval(interval, pace);
        add_requests(interval, shifts);
        write_snapshot();
    }
    free(shifts);
}

/* These are what changes in a recording of an idle llama-server, of which one thread polls. */
static void run_idle_second(void)
{
    uint64_t ns = NS_PER_S - 100 * NS_PER_US + random_below(200 * NS_PER_US);
    uint64_t cpu_ns = 20 * NS_PER_US + random_below(100 * NS_PER_US);
    uint64_t free_bytes = 4096 * random_below(1000);
    pass_time(ns);
    now.run.cpu_ns += cpu_ns;
    now.cost.monitor_ns += NS_PER_MS + random_below(NS_PER_MS);
    now.machine.available_bytes = sum_of(last.machine.available_bytes, free_bytes);
    now.tokens.open_step_ns = now.tokens.open_decode = now.tokens.open_prefill = 0;
    now.tokens.waiting = 0;
    FOR_EACH (pool, now.pools)
        pool->free_bytes = sum_of(last.pools.at[pool - now.pools.at].free_bytes, free_bytes);
    FOR_EACH (client, now.clients)
        client->open = 0;
    FOR_EACH (thread, now.threads) {
        bool polls = thread == &now.threads.at[now.threads.count - 1];
        thread->seen_ns += ns;
        thread->run_ns += polls * cpu_ns;
        thread->voluntary += polls;
    }
    uint64_t tid = UNKNOWN;
    FOR_EACH (call, now.syscalls) {
        call->blocked_ns += call->tid == tid ? 0 : ns;
        tid = call->tid;
    }
    write_snapshot();
}

static bool has_time_left(void)
{
    return now.run.wall_ns + 2 * NS_PER_S < end_wall_ns;
}

static bool follows_the_day(void)
{
    struct tm local;
    localtime_r(&(time_t){ (time_t)(now.run.wall_ns / NS_PER_S) }, &local);
    double hours_from_two = local.tm_hour + local.tm_min / 60.0 - 14;
    return laps < 2 || drand48() < 0.1 + 0.85 * pow(cos(hours_from_two * M_PI / 24), 4);
}

static void run_until(uint64_t wall_ns, const char *mode)
{
    while (now.run.wall_ns < wall_ns && has_time_left()) {
        if (strcmp(mode, "busy") == 0 ||
            (strcmp(mode, "idle") == 0 ? requests < KEPT_REQUESTS : follows_the_day()))
            run_lap();
        else
            for (int i = 0; i < PAUSE_S && has_time_left(); i++)
                run_idle_second();
    }
}

int main(int argc, char **argv)
{
    const char *mode = argc == 5 || argc == 6 ? argv[3] : "";
    bool is_mixed = strcmp(mode, "mixed") == 0;
    if (!is_mixed && strcmp(mode, "busy") != 0 && strcmp(mode, "idle") != 0) {
        fputs("usage: make-history RECORDING DIR busy|idle|mixed SECONDS [SEED]\n", stderr);
        return EXIT_USAGE;
    }
    uint64_t length_ns = strtoull(argv[4], NULL, 10) * NS_PER_S;
    srand48(argc == 6 ? strtol(argv[5], NULL, 10) : 1);
    read_recording(argv[1]);
    end_wall_ns = clock_read(CLOCK_REALTIME);
    uint64_t first_wall_ns = now.run.wall_ns = end_wall_ns - length_ns;

    open_history(argv[2]);
    start_engine();
    for (unsigned part = 1; is_mixed && part <= 3; part++) {
        run_until(first_wall_ns + length_ns / 4 * part, mode);
        if (now.run.wall_ns + length_ns / 25 + PAUSE_S * NS_PER_S > end_wall_ns)
            break;
        if (part == 2) {
            close_history();
            pass_time(length_ns / 25);
            open_history(argv[2]);
            write_snapshot();
        } else {
            end_engine();
            start_engine();
        }
    }
    run_until(end_wall_ns, mode);
    close_history();
    printf("{\"first_s\": %" PRIu64 ", \"last_s\": %" PRIu64 ", \"snapshots\": %" PRIu64
           ", \"requests\": %" PRIu64 ", \"writer_us\": %.1f}\n",
           first_wall_ns / NS_PER_S, now.run.wall_ns / NS_PER_S, snapshots, requests,
           (double)writer_ns / NS_PER_US / (double)snapshots);
    return EXIT_SUCCESS;
}
