#include "app/timeline_capture.h"
#include "model/control.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "app/in_use.h"
#include "output/recent_steps.h"
#include "output/spool.h"
#include "util/clock.h"
#include "util/text.h"

enum { MOST_TRIGGER_FILES = 10, MOST_REQUESTS = 65536 };

struct kept_request {
    uint64_t pid;
    struct request request;
};

/* A slow step is judged by the same engine's, and saved with them. */
struct traced_engine {
    uint64_t pid;
    struct recent_steps recent;
    LIST_OF(struct request) unfinished;
};

static const struct timeline_class *const classes[] = {
    [TIMELINE_PERFETTO] = &perfetto_class,
    [TIMELINE_CSV] = &profinfer_class,
    [TIMELINE_OVNI] = &ovni_class,
};

struct timeline_capture {
    struct slice_sink sink;
    const struct timeline_class *class;
    const char *path;
    struct destination first; /* `path`, until that is written */
    struct spool *spool;      /* for --trace without --trigger */
    bool spooling;
    double trigger_ms;
    unsigned triggers_left;
    unsigned steps_to_save; /* for the key, */
    uint64_t asked_pid;     /* and whose */
    LIST_OF(struct traced_engine) engines;
    uint64_t slices, steps, dropped;
    uint64_t untold;                       /* drops that no slice has followed yet */
    LIST_OF(struct kept_request) requests; /* those that are over */
    LIST_OF(struct error) messages;
    bool failed;
};

#define TELL(capture, ...) fail(LIST_ADD((capture)->messages), __VA_ARGS__)

static bool cannot_write(struct error *error, const char *path, const char *cause)
{
    return fail(error, "cannot write the timeline %s: %s", path, cause);
}

static int folder_flag(const struct timeline_capture *capture)
{
    return capture->class->is_folder ? DESTINATION_FOLDER : 0;
}

static struct traced_engine *engine_of(struct timeline_capture *capture, uint64_t pid)
{
    FOR_EACH (engine, capture->engines)
        if (engine->pid == pid)
            return engine;
    struct traced_engine *engine = LIST_ADD(capture->engines);
    engine->pid = pid;
    return engine;
}

/* Writes the recent steps to `to`, or if that is not open, to an unused name like `path`. */
static bool save_recent(struct timeline_capture *capture, uint64_t pid, struct destination *to,
                        const char *path)
{
    struct error cause;
    if (!to->name &&
        !destination_open(to, path, folder_flag(capture) | DESTINATION_UNUSED_NAME, &cause))
        return cannot_write(LIST_ADD(capture->messages), path, cause.text);
    struct timeline_writer *writer = timeline_open(capture->class, to);
    recent_steps_play(&engine_of(capture, pid)->recent, writer);
    return timeline_close(writer, &cause) ||
           cannot_write(LIST_ADD(capture->messages), to->name, cause.text);
}

static void save_slow_step(struct timeline_capture *capture, uint64_t pid, double ms)
{
    if (save_recent(capture, pid, &capture->first, capture->path)) {
        char blame[MESSAGE_SIZE];
        recent_steps_blame(&engine_of(capture, pid)->recent, blame, sizeof blame);
        TELL(capture, "a step took %.1f ms, %s: saved %s", ms, blame, capture->first.name);
        if (!--capture->triggers_left)
            TELL(capture, "that was the last of %d timelines: the trigger is off",
                 MOST_TRIGGER_FILES);
    } else {
        capture->triggers_left = 0;
        capture->failed = true;
    }
    destination_close(&capture->first, &(struct error){ 0 });
}

static void save_asked_steps(struct timeline_capture *capture)
{
    char suffix[32], name[64];
    TEXT_FORMAT(suffix, "-timeline%s", capture->class->extension);
    destination_dated_name(name, sizeof name, time(NULL), suffix);
    struct destination to = { 0 };
    if (save_recent(capture, capture->asked_pid, &to, name))
        TELL(capture, "saved %s", to.name);
    destination_close(&to, &(struct error){ 0 });
}

static void end_step(struct timeline_capture *capture, uint64_t pid, const struct slice *step)
{
    double ms = (double)(int64_t)(step->end_ns - step->start_ns) / NS_PER_MS;
    if (capture->triggers_left && ms > capture->trigger_ms)
        save_slow_step(capture, pid, ms);
    if (capture->steps_to_save && pid == capture->asked_pid && !--capture->steps_to_save)
        save_asked_steps(capture);
    if (!capture->triggers_left && !capture->steps_to_save)
        FOR_EACH (engine, capture->engines)
            recent_steps_free(&engine->recent);
}

static void take(struct slice_sink *sink, const struct slice *slice, const struct op_identity *op,
                 uint32_t pid, uint64_t dropped)
{
    struct timeline_capture *capture = (struct timeline_capture *)sink;
    if (dropped && !capture->dropped && capture_wanted(capture))
        TELL(capture, "the timeline's buffer overflowed: slices are being dropped");
    capture->dropped += dropped;
    capture->untold += dropped;
    if (!slice)
        return;

    struct timeline_event event = { .slice = *slice, .pid = pid, .dropped = capture->untold };
    if (op) {
        TEXT_SET(event.op_name, op->name);
        TEXT_SET(event.device, op->device);
    }
    capture->untold = 0;
    capture->slices++;
    capture->steps += event.slice.kind == SLICE_STEP;

    if (capture->spooling && !spool_add(capture->spool, &event)) {
        TELL(capture, "the timeline stops here: %s", strerror(errno));
        capture->spooling = false;
        capture->failed = true;
    }
    if (capture->triggers_left || capture->steps_to_save) {
        recent_steps_add(&engine_of(capture, pid)->recent, &event);
        if (event.slice.kind == SLICE_STEP)
            end_step(capture, pid, &event.slice);
    }
}

static void keep_request(struct timeline_capture *capture, uint64_t pid,
                         const struct request *request)
{
    if (capture->requests.count < MOST_REQUESTS)
        *LIST_ADD(capture->requests) = (struct kept_request){ pid, *request };
    else
        capture->untold++;
}

/* What the key has asked of it is saved as far as it came. */
static void forget_engine(struct timeline_capture *capture, struct traced_engine *engine)
{
    if (capture->steps_to_save && engine->pid == capture->asked_pid) {
        if (capture->steps_to_save <= RECENT_STEPS)
            save_asked_steps(capture);
        capture->steps_to_save = 0;
    }
    FOR_EACH (request, engine->unfinished)
        keep_request(capture, engine->pid, request);
    recent_steps_free(&engine->recent);
    LIST_FREE(engine->unfinished);
    *engine = capture->engines.at[--capture->engines.count];
}

static void release(struct timeline_capture *capture)
{
    destination_close(&capture->first, &(struct error){ 0 });
    spool_close(capture->spool);
    LIST_FREE(capture->engines);
    LIST_FREE(capture->requests);
    LIST_FREE(capture->messages);
    free(capture);
}

struct timeline_capture *capture_open(const struct options *options, struct error *error)
{
    struct timeline_capture *capture = xcalloc(1, sizeof *capture);
    capture->sink.take = take;
    capture->class = classes[options->timeline_format];
    capture->path = options->timeline;
    capture->trigger_ms = options->trigger_ms;
    if (!options->timeline)
        return capture;

    bool is_whole = !(options->trigger_ms > 0);
    struct error cause;
    bool opened = open_guarded(&capture->first, options->timeline, folder_flag(capture), &cause);
    if (!opened || (is_whole && !(capture->spool = spool_open(options->timeline)))) {
        cannot_write(error, options->timeline, opened ? strerror(errno) : cause.text);
        release(capture);
        return NULL;
    }
    capture->spooling = is_whole;
    capture->triggers_left = is_whole ? 0 : MOST_TRIGGER_FILES;
    if (is_whole)
        TELL(capture, "--trace times every op, which sets the overhead budget aside");
    else
        TELL(capture,
             "--trigger times every op, which sets the overhead budget aside; it saves up to %d "
             "timelines",
             MOST_TRIGGER_FILES);
    return capture;
}

struct slice_sink *capture_sink(struct timeline_capture *capture)
{
    return &capture->sink;
}

void capture_save_next_steps(struct timeline_capture *capture, uint64_t pid)
{
    if (capture->steps_to_save && pid == capture->asked_pid) {
        TELL(capture, "the timeline is still waiting for the engine's steps");
        return;
    }
    /* One more, because the step under way may have begun unseen. */
    capture->steps_to_save = RECENT_STEPS + 1;
    capture->asked_pid = pid;
    TELL(capture, "saving a timeline of the next %d steps", RECENT_STEPS);
}

void capture_take_interval(struct timeline_capture *capture, const struct snapshot *interval)
{
    if (interval->run.state == RUN_WAITING || (!capture_wanted(capture) && !capture->engines.count))
        return;
    struct traced_engine *engine = engine_of(capture, interval->run.pid);
    engine->unfinished.count = 0;
    FOR_EACH (request, interval->requests) {
        if (capture->spooling && request->ended)
            keep_request(capture, engine->pid, request);
        else if (capture->spooling && request->state != REQUEST_DONE)
            *LIST_ADD(engine->unfinished) = *request;
    }
    if (interval->run.state == RUN_EXITED || (!capture_wanted(capture) && !capture->spool))
        forget_engine(capture, engine);
}

bool capture_wanted(const struct timeline_capture *capture)
{
    return capture->spooling || capture->triggers_left || capture->steps_to_save;
}

int64_t capture_subject(const struct timeline_capture *capture)
{
    if (capture->spooling || capture->triggers_left)
        return EVERY_ENGINE;
    return capture->steps_to_save ? (int64_t)capture->asked_pid : 0;
}

bool capture_next_message(struct timeline_capture *capture, char message[MESSAGE_SIZE])
{
    if (!capture->messages.count)
        return false;
    struct error *oldest = capture->messages.at;
    memcpy(message, oldest->text, MESSAGE_SIZE);
    memmove(oldest, oldest + 1, --capture->messages.count * sizeof *oldest);
    return true;
}

static void print_messages(struct timeline_capture *capture)
{
    for (char message[MESSAGE_SIZE]; capture_next_message(capture, message);)
        complain("%s", message);
}

static void save_whole(struct timeline_capture *capture)
{
    complain("writing %" PRIu64 " steps (%" PRIu64 " slices, %" PRIu64 " dropped) to %s",
             capture->steps, capture->slices, capture->dropped, capture->path);
    struct timeline_writer *writer = timeline_open(capture->class, &capture->first);
    if (!spool_play(capture->spool, writer) && capture->spooling) {
        TELL(capture, "the end of the timeline is lost: %s", strerror(errno));
        capture->failed = true;
    }
    FOR_EACH (kept, capture->requests)
        timeline_add_request(writer, kept->pid, &kept->request);
    timeline_add_dropped(writer, capture->untold);
    struct error cause;
    if (!timeline_close(writer, &cause)) {
        cannot_write(LIST_ADD(capture->messages), capture->path, cause.text);
        capture->failed = true;
    }
}

bool capture_close(struct timeline_capture *capture)
{
    if (!capture)
        return true;
    print_messages(capture);
    while (capture->engines.count)
        forget_engine(capture, capture->engines.at);
    if (capture->path && !capture->slices)
        TELL(capture, "no step was traced, so nothing was written to %s", capture->path);
    else if (capture->spool)
        save_whole(capture);
    else if (capture->triggers_left == MOST_TRIGGER_FILES)
        TELL(capture, "no step took longer than %g ms, so nothing was written to %s",
             capture->trigger_ms, capture->path);
    print_messages(capture);
    bool failed = capture->failed;
    release(capture);
    return !failed;
}
