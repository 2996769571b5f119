#include <stdlib.h>

#include "app/file_check.h"
#include "app/modes.h"
#include "config.h"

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
    if (options.diff[0])
        return diff_run(&options);
    return options.format == FORMAT_SCREEN ? screen_run(&options) : batch_run(&options);
}
