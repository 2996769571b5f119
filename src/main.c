#include <stdlib.h>

#include "app/file_check.h"
#include "app/modes.h"
#include "app/span.h"
#include "app/traffic_choice.h"
#include "config.h"

static int show(const struct options *options)
{
    if (options->slowest)
        return slowest_run(options);
    return options->format == FORMAT_SCREEN ? screen_run(options) : batch_run(options);
}

/* The span is settled before any file is touched, and while Ctrl-C still ends a wait for a pipe. */
static int replay(struct options *options)
{
    struct history *history = span_open_history(
        options->replay, options->format == FORMAT_SCREEN || options->slowest || has_span(options));
    int status = history ? span_choose(history, NULL, options->span, &options->past) : EXIT_FAILURE;
    if (status == EXIT_SUCCESS)
        status = show(options);
    history_close(history);
    return status;
}

/* Likewise the traffic. */
static int show_loaded(struct options options)
{
    struct traffic traffic = { .users = options.load.users[0] };
    int status = options.load.recording ? traffic_read(&options, &traffic) : EXIT_SUCCESS;
    options.traffic = &traffic;
    if (status == EXIT_SUCCESS)
        status = show(&options);
    LIST_FREE(traffic.requests);
    return status;
}

int main(int argc, char **argv)
{
    struct options options;
    struct error error;
    if (!options_parse(&options, argc, argv, &error) || !files_check(&options, &error)) {
        complain("%s", error.text);
        return EXIT_USAGE;
    }
    if (options.help || options.version) {
        if (options.help)
            options_help(stdout);
        else
            puts(PACKAGE_STRING);
        return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    if (options.check)
        return check_run(&options);
    if (options.serve)
        return serve_run();
    if (has_trials(&options))
        return trials_run(&options);
    if (options.load.counts || options.load.recording)
        return show_loaded(options);
    if (options.diff[0])
        return diff_run(&options);
    return options.replay ? replay(&options) : show(&options);
}
