#include "source/listing.h"

#include <stdlib.h>
#include <unistd.h>

#include "target/finder.h"
#include "util/clock.h"
#include "util/text.h"

struct listing {
    struct source source;
    struct finder finder;
};

static enum source_result poll_listing(struct source *source, struct snapshot *snapshot,
                                       struct error *error)
{
    (void)error;
    struct finder *finder = &((struct listing *)source)->finder;
    if (source->deadline_ns == NEVER)
        return SOURCE_END;
    if (clock_now() < source->deadline_ns)
        return SOURCE_NOTHING;
    finder_scan(finder, SCAN_NEW, 0);
    snapshot_clear(snapshot);
    snapshot->run.elapsed_ns = clock_now();
    snapshot->run.wall_ns = clock_read(CLOCK_REALTIME);
    snapshot->run.generation = 0;
    snapshot->run.state = RUN_WAITING;
    finder_list(finder, snapshot);
    if (!snapshot->targets.count && geteuid() != 0)
        TEXT_SET(source->warning, "other users' engines are hidden: run ggmltop with sudo");
    source->deadline_ns = NEVER;
    return SOURCE_SNAPSHOT;
}

static void control_listing(struct source *source, struct control control)
{
    (void)source, (void)control;
}

static int close_listing(struct source *source)
{
    finder_free(&((struct listing *)source)->finder);
    free(source);
    return 0;
}

struct source *listing_open(pid_t pid, struct error *error)
{
    static const struct source_class class = {
        .poll = poll_listing,
        .control = control_listing,
        .close = close_listing,
    };
    struct process root = { .dir = -1 };
    if (pid && !process_open(&root, proc_group_of(pid), error))
        return NULL;
    struct listing *listing = xcalloc(1, sizeof *listing);
    listing->finder.root = root.pid;
    process_close(&root);
    listing->source = (struct source){ .class = &class, .fd = -1 };
    finder_scan(&listing->finder, SCAN_ALL, 0);
    if (finder_count(&listing->finder))
        listing->source.deadline_ns = clock_now() + FINDER_CPU_SPAN_NS;
    return &listing->source;
}
