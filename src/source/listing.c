#include "source/listing.h"

#include <stdlib.h>
#include <unistd.h>

#include "target/finder.h"
#include "util/clock.h"
#include "util/text.h"

enum { CPU_SPAN_US = 300000 };

static enum source_result poll_listing(struct source *source, struct snapshot *snapshot,
                                       struct error *error)
{
    (void)error;
    if (source->deadline_ns == NEVER)
        return SOURCE_END;
    struct finder finder = { 0 };
    finder_scan(&finder, false, 0);
    if (finder_busiest(&finder, &(const struct target *){ NULL })) {
        usleep(CPU_SPAN_US);
        finder_scan(&finder, true, 0);
    } else if (geteuid() != 0) {
        TEXT_SET(source->warning, "other users' engines are hidden: run ggmltop with sudo");
    }
    snapshot_clear(snapshot);
    snapshot->run.elapsed_ns = clock_now();
    snapshot->run.wall_ns = clock_read(CLOCK_REALTIME);
    snapshot->run.generation = 0;
    snapshot->run.state = RUN_WAITING;
    finder_list(&finder, snapshot);
    finder_free(&finder);
    source->deadline_ns = NEVER;
    return SOURCE_SNAPSHOT;
}

static void control_listing(struct source *source, struct control control)
{
    (void)source, (void)control;
}

static int close_listing(struct source *source)
{
    free(source);
    return 0;
}

struct source *listing_open(void)
{
    static const struct source_class class = { poll_listing, control_listing, NULL, close_listing };
    struct source *source = xcalloc(1, sizeof *source);
    *source = (struct source){ .class = &class, .fd = -1 };
    return source;
}
