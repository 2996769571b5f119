#include "app/timeline_capture.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "output/recent_steps.h"
#include "output/spool.h"
#include "util/clock.h"
#include "util/text.h"

enum { MOST_TRIGGER_FILES = 10 };

static const struct trace_class *const classes[] = {
    [TRACE_PERFETTO] = &perfetto_class,
    [TRACE_CSV] = &profinfer_class,
    [TRACE_OVNI] = &ovni_class,
};

struct tracing {
    struct slice_sink sink;
    const struct trace_class *class;
    const char *path;
    struct trace_place place; /* of `path`, until that is written */
    struct spool *spool;      /* for --trace without --trigger */
    bool spooling;
    double trigger_ms;
    unsigned triggers_left;
    unsigned steps_to_save; /* for the key */
    struct recent_steps recent;
    uint64_t slices, steps, dropped;
    uint64_t untold; /* drops that no slice has followed yet */
    LIST_OF(struct error) messages;
    bool failed;
};

#define TELL(tracing, ...) fail(LIST_ADD((tracing)->messages), __VA_ARGS__)

static void tell_failure(struct tracing *tracing, const char *path)
{
    TELL(tracing, "cannot write the timeline %s: %s", path, strerror(errno));
}

/* Writes the recent steps to `place`, or if that is not open, to a free name like `path`. */
static bool save_recent(struct tracing *tracing, struct trace_place *place, const char *path)
{
    if (!place->path && !trace_place_open_free(place, tracing->class, path)) {
        tell_failure(tracing, path);
        return false;
    }
    struct trace_writer *writer = trace_open(place);
    recent_steps_play(&tracing->recent, writer);
    if (trace_close(writer))
        return true;
    tell_failure(tracing, place->path);
    return false;
}

static void save_slow_step(struct tracing *tracing, double ms)
{
    if (save_recent(tracing, &tracing->place, tracing->path)) {
        char blame[MESSAGE_SIZE];
        recent_steps_blame(&tracing->recent, blame, sizeof blame);
        TELL(tracing, "a step took %.1f ms, %s: saved %s", ms, blame, tracing->place.path);
        if (!--tracing->triggers_left)
            TELL(tracing, "that was the last of %d timelines: the trigger is off",
                 MOST_TRIGGER_FILES);
    } else {
        tracing->triggers_left = 0;
        tracing->failed = true;
    }
    trace_place_close(&tracing->place);
}

static void save_asked_steps(struct tracing *tracing)
{
    char date[32] = "", name[64];
    struct tm parts;
    if (localtime_r(&(time_t){ time(NULL) }, &parts))
        strftime(date, sizeof date, "%Y%m%d-%H%M%S", &parts);
    TEXT_FORMAT(name, "ggmltop-%s-timeline%s", date, tracing->class->extension);
    struct trace_place place = { 0 };
    if (save_recent(tracing, &place, name))
        TELL(tracing, "saved %s", place.path);
    trace_place_close(&place);
}

static void end_step(struct tracing *tracing, const struct slice *step)
{
    double ms = (double)(int64_t)(step->end_ns - step->start_ns) / NS_PER_MS;
    if (tracing->triggers_left && ms > tracing->trigger_ms)
        save_slow_step(tracing, ms);
    if (tracing->steps_to_save && !--tracing->steps_to_save)
        save_asked_steps(tracing);
    if (!tracing->triggers_left && !tracing->steps_to_save)
        recent_steps_free(&tracing->recent);
}

static void take(struct slice_sink *sink, const struct slice *slice, const char *op_name,
                 uint32_t pid, uint64_t dropped)
{
    struct tracing *tracing = (struct tracing *)sink;
    if (dropped && !tracing->dropped && tracing_wanted(tracing))
        TELL(tracing, "the timeline's buffer overflowed: slices are being dropped");
    tracing->dropped += dropped;
    tracing->untold += dropped;
    if (!slice)
        return;

    struct trace_event event = { .slice = *slice, .pid = pid, .dropped = tracing->untold };
    if (op_name)
        strncpy(event.op_name, op_name, sizeof event.op_name - 1);
    tracing->untold = 0;
    tracing->slices++;
    tracing->steps += event.slice.kind == SLICE_STEP;

    if (tracing->spooling && !spool_add(tracing->spool, &event)) {
        TELL(tracing, "the timeline stops here: %s", strerror(errno));
        tracing->spooling = false;
        tracing->failed = true;
    }
    if (tracing->triggers_left || tracing->steps_to_save) {
        recent_steps_add(&tracing->recent, &event);
        if (event.slice.kind == SLICE_STEP)
            end_step(tracing, &event.slice);
    }
}

static void release(struct tracing *tracing)
{
    trace_place_close(&tracing->place);
    spool_close(tracing->spool);
    recent_steps_free(&tracing->recent);
    LIST_FREE(tracing->messages);
    free(tracing);
}

struct tracing *tracing_open(const struct options *options, struct error *error)
{
    struct tracing *tracing = xcalloc(1, sizeof *tracing);
    tracing->sink.take = take;
    tracing->class = classes[options->trace_format];
    tracing->path = options->trace;
    tracing->trigger_ms = options->trigger_ms;
    if (!options->trace)
        return tracing;

    bool is_whole = !(options->trigger_ms > 0);
    if (!trace_place_open(&tracing->place, tracing->class, options->trace, false) ||
        (is_whole && !(tracing->spool = spool_open(options->trace)))) {
        fail(error, "cannot write the timeline %s: %s", options->trace, strerror(errno));
        release(tracing);
        return NULL;
    }
    tracing->spooling = is_whole;
    tracing->triggers_left = is_whole ? 0 : MOST_TRIGGER_FILES;
    if (is_whole)
        TELL(tracing, "--trace times every op, which sets the overhead budget aside");
    else
        TELL(tracing,
             "--trigger times every op, which sets the overhead budget aside; it saves up to %d "
             "timelines",
             MOST_TRIGGER_FILES);
    return tracing;
}

struct slice_sink *tracing_sink(struct tracing *tracing)
{
    return &tracing->sink;
}

void tracing_save_next_steps(struct tracing *tracing)
{
    if (tracing->steps_to_save) {
        TELL(tracing, "the timeline is still waiting for the engine's steps");
        return;
    }
    /* One more, because the step under way may have begun unseen. */
    tracing->steps_to_save = RECENT_STEPS + 1;
    TELL(tracing, "saving a timeline of the next %d steps", RECENT_STEPS);
}

bool tracing_wanted(const struct tracing *tracing)
{
    return tracing->spooling || tracing->triggers_left || tracing->steps_to_save;
}

bool tracing_next_message(struct tracing *tracing, char message[MESSAGE_SIZE])
{
    if (!tracing->messages.count)
        return false;
    struct error *oldest = tracing->messages.at;
    memcpy(message, oldest->text, MESSAGE_SIZE);
    memmove(oldest, oldest + 1, --tracing->messages.count * sizeof *oldest);
    return true;
}

static void print_messages(struct tracing *tracing)
{
    for (char message[MESSAGE_SIZE]; tracing_next_message(tracing, message);)
        complain("%s", message);
}

static void save_whole(struct tracing *tracing)
{
    complain("writing %" PRIu64 " steps (%" PRIu64 " slices, %" PRIu64 " dropped) to %s",
             tracing->steps, tracing->slices, tracing->dropped, tracing->path);
    struct trace_writer *writer = trace_open(&tracing->place);
    if (!spool_play(tracing->spool, writer) && tracing->spooling) {
        TELL(tracing, "the end of the timeline is lost: %s", strerror(errno));
        tracing->failed = true;
    }
    trace_add_dropped(writer, tracing->untold);
    if (!trace_close(writer)) {
        tell_failure(tracing, tracing->path);
        tracing->failed = true;
    }
}

bool tracing_close(struct tracing *tracing)
{
    if (!tracing)
        return true;
    print_messages(tracing);
    if (tracing->steps_to_save && tracing->steps_to_save <= RECENT_STEPS)
        save_asked_steps(tracing);
    if (tracing->path && !tracing->slices)
        TELL(tracing, "no step was traced, so nothing was written to %s", tracing->path);
    else if (tracing->spool)
        save_whole(tracing);
    else if (tracing->triggers_left == MOST_TRIGGER_FILES)
        TELL(tracing, "no step took longer than %g ms, so nothing was written to %s",
             tracing->trigger_ms, tracing->path);
    print_messages(tracing);
    bool failed = tracing->failed;
    release(tracing);
    return !failed;
}
