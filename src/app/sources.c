#include "app/sources.h"

#include <unistd.h>

#include "source/fleet.h"
#include "source/listing.h"
#include "source/live.h"
#include "source/remote/remote.h"
#include "util/file.h"

/* By any name, such as /dev/stdout. A terminal or /dev/null can be shared. */
static bool is_stdout(const char *path)
{
    struct stat file, out;
    return is_dash(path) || (path && stat(path, &file) == 0 && fstat(STDOUT_FILENO, &out) == 0 &&
                             !S_ISCHR(out.st_mode) && file_is_same(&file, &out));
}

static enum launch_output command_output(const struct options *options)
{
    if (options->check || options->serve)
        return OUTPUT_INHERITED;
    if (options->format == FORMAT_SCREEN)
        return OUTPUT_TO_LOG;
    bool is_taken = (!options->output && options->format != FORMAT_NONE) ||
                    is_stdout(options->output) || is_stdout(options->record) ||
                    is_stdout(options->timeline) || is_stdout(options->report);
    return is_taken ? OUTPUT_TO_STDERR : OUTPUT_INHERITED;
}

struct source *source_open(const struct options *options, struct slice_sink *sink,
                           struct error *error)
{
    struct measure_settings measure = options->measure;
    measure.output = command_output(options);
    measure.events = options->events;
    struct remote_settings remotes[MAX_DEVICES];
    for (size_t i = 0; i < options->device_count; i++)
        remotes[i] = (struct remote_settings){
            .ssh = options->devices[i].ssh,
            .adb = options->devices[i].adb,
            .run_as = options->devices[i].adb ? options->run_as : NULL,
            .measure = measure,
            .list_targets = options->list_targets,
            .check = options->check,
            .is_unattended = options->device_count > 1,
        };
    const struct live_settings live = {
        .measure = measure,
        .sink = sink,
        .timeline = options->timeline,
        .ends_with_engine = options->total, /* one report of the whole run needs an end */
    };
    if (options->device_count > 1)
        return fleet_open(remotes, options->device_count, error);
    if (options->device_count)
        return remote_open(remotes, error);
    return options->list_targets ? listing_open(measure.pid, error) : live_open(&live, error);
}
