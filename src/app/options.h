/* The command line. */
#pragma once

#include <stdio.h>

#include "history/writer.h"
#include "output/http.h"
#include "source/settings.h"
#include "util/error.h"

enum { MAX_EVENTS = 16, MAX_DEVICES = 32, MAX_USER_COUNTS = 16, MAX_TRIES = 16 };
enum { MAX_USERS = 256 };

enum format { FORMAT_SCREEN, FORMAT_TEXT, FORMAT_CSV, FORMAT_JSON, FORMAT_NONE };
enum timeline_format { TIMELINE_PERFETTO, TIMELINE_CSV, TIMELINE_OVNI };

struct options {
    /* What to watch, and how. */
    struct measure_settings measure; /* but for its `output` and `events`, which source_open adds */
    uint64_t iterations;             /* 0: no limit */
    const char *events[MAX_EVENTS + 1]; /* ends with a null */

    /* Where. */
    struct device_name {
        const char *ssh;
        const char *adb; /* the serial, or "" for adb's own choice */
    } devices[MAX_DEVICES];
    size_t device_count;
    const char *ssh, *adb; /* the last of each */
    const char *run_as;
    const char *replay;
    struct time_words {
        const char *from, *to; /* as typed, or null */
    } span, new_span;          /* the second is of --diff's NEW */
    /* What is replayed. A session only borrows it. */
    struct past {
        struct history *history;
        struct wall_span span;
        char note[MESSAGE_SIZE]; /* if it has only part of that */
    } past;
    bool only_looks; /* nothing asks for measuring or writing of our own */
    bool follows;    /* the replay is of the service's history, in place of measuring */

    /* What to send to the command, and what to try with it. */
    struct load_choice {
        unsigned users[MAX_USER_COUNTS];
        size_t counts;          /* of those */
        const char *recording;  /* or a history, in their place */
        struct time_words span; /* of that */
    } load;
    const struct traffic *traffic;    /* that a session is to send, or null */
    const char *tries[MAX_TRIES + 1]; /* ends with a null */
    bool tune;

    /* What to show. FORMAT_SCREEN is left only when there is a terminal to draw on. */
    enum format format;
    const char *output, *filter, *sort;
    const char *panels; /* all, or names of tables, between commas or spaces */
    bool total, no_color, no_unicode;

    /* What else to write. */
    const char *record, *prometheus, *timeline, *report;
    const char *history;
    struct keep keep;
    struct http_address listen;
    enum timeline_format timeline_format;
    double trigger_ms; /* 0: none */

    /* Things to do in place of watching. */
    bool list_targets, check, help, version;
    const char *diff[2];
    uint64_t slowest;
    double max_slowdown_pct; /* NAN: no gate */
    bool serve;              /* be the far end of --ssh or --adb */
};

bool options_parse(struct options *options, int argc, char **argv, struct error *error);
void options_help(FILE *out);

/* Whether --from or --to was given. The times that people see are then local too. */
bool has_span(const struct options *options);

/* Whether the command is run several times, for one result: --try, --tune or several loads. */
bool has_trials(const struct options *options);

/* Whether a path, which may be null, stands for standard input or output. */
bool is_dash(const char *path);
