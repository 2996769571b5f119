/* Prints the settings that ggmltop reads from the process with this id. Unknown numbers are -1. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "target/engine_settings.h"

int main(int argc, char **argv)
{
    struct process process;
    struct error error = { "usage: list-settings PID" };
    if (argc != 2 || !process_open(&process, (pid_t)strtol(argv[1], NULL, 10), &error)) {
        fprintf(stderr, "%s\n", error.text);
        return 1;
    }
    struct engine engine = { 0 };
    plain_files plain = { 0 };
    struct engine_settings settings;
    engine_refresh(&engine, &process, &plain);
    engine_settings_read(&process, &engine, &settings);
    printf("build=%" PRId64 " b=%" PRId64 " ub=%" PRId64 " c=%" PRId64 " np=%" PRId64 " t=%" PRId64
           " fa=%s k=%s v=%s\n",
           (int64_t)settings.build, (int64_t)settings.batch, (int64_t)settings.micro_batch,
           (int64_t)settings.context, (int64_t)settings.slots, (int64_t)settings.threads,
           settings.flash_attention, settings.cache_k, settings.cache_v);
    engine_free(&engine);
    LIST_FREE(plain);
    process_close(&process);
    return 0;
}
