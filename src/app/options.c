#include "app/options.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "app/usage_hints.h"
#include "model/command.h"
#include "output/panels.h"
#include "util/clock.h"
#include "util/list.h"
#include "util/text.h"
#include "util/when.h"
#include "view/ops.h"

/* What ggmltop is asked to do. The first that the options allow is taken. */
enum mode {
    DIFF = 1,
    SLOWEST = 2,
    REPLAY = 4,
    CHECK = 8,
    LIST = 16,
    REMOTE = 32,
    TRIALS = 64,
    LOCAL = 128
};
enum { FOLLOW = 256 }; /* beside an option's modes: the service's history can serve it */
static const char *const mode_names[] = { "--diff",
                                          "--slowest",
                                          "--replay",
                                          "--check",
                                          "-L",
                                          "--ssh or --adb",
                                          "--try, --tune or several numbers of users",
                                          "a running engine" };
enum {
    WATCHING = REMOTE | LOCAL,
    LIVE = CHECK | LIST | WATCHING,
    SHOWING = REPLAY | WATCHING,
    PAST = DIFF | SLOWEST | REPLAY,
    ANY = PAST | LIVE,
    ALL = ANY | TRIALS
};

struct parser;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that reads best */
struct option_entry {
    char letter;
    const char *name, *argument, *help;
    bool (*take)(const struct parser *parser, const char *value);
    size_t member;
    unsigned modes;     /* that take it */
    double least, most; /* of a number; `least` is also a format's value */
};

struct parser {
    struct options *options;
    const struct option_entry *entry;
    struct error *error;
};

static void *member(const struct parser *parser)
{
    return (char *)parser->options + parser->entry->member;
}

static bool take_flag(const struct parser *parser, const char *value)
{
    (void)value;
    return *(bool *)member(parser) = true;
}

static bool take_text(const struct parser *parser, const char *value)
{
    *(const char **)member(parser) = value ? value : "";
    return !value || *value || parser->entry->letter == 'f' ||
           fail(parser->error, "--%s needs a value that is not empty", parser->entry->name);
}

/* These become words of ssh's or adb's command line, where they must not pass for options. */
static bool take_device(const struct parser *parser, const char *value)
{
    if (value && (*value == '-' || strstr(value, "@-")))
        return fail(parser->error, "--%s takes the name of a device, not '%.40s'",
                    parser->entry->name, value);
    if (!take_text(parser, value))
        return false;
    struct options *options = parser->options;
    const char *name = *(const char **)member(parser);
    for (const struct device_name *other = options->devices;
         other < options->devices + options->device_count; other++)
        if (strcmp(other->ssh ? other->ssh : other->adb, name) == 0)
            return fail(parser->error, "--%s names the same device twice", parser->entry->name);
    if (options->device_count == MAX_DEVICES)
        return fail(parser->error, "at most %d devices can be watched at once", MAX_DEVICES);
    options->devices[options->device_count++] = member(parser) == &options->ssh
                                                    ? (struct device_name){ .ssh = name }
                                                    : (struct device_name){ .adb = name };
    return true;
}

/* adb hands this one to the device's shell as it is. */
static bool take_package(const struct parser *parser, const char *value)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";
    if (value[strspn(value, allowed)])
        return fail(parser->error, "--run-as takes a package, such as com.example.app, not '%.40s'",
                    value);
    return take_text(parser, value);
}

/* A name such as -J or -- means that the name itself was left out. */
static bool take_file(const struct parser *parser, const char *value)
{
    if (value[0] == '-' && value[1])
        return fail(parser->error, "--%s needs %s before %.40s; a file of that name is ./%.40s",
                    parser->entry->name, parser->entry->argument, value, value);
    return take_text(parser, value);
}

/* What may follow a number. A list of them ends with a null name. */
struct suffix {
    const char *name;
    double factor;
};

static const struct suffix time_suffixes[] = {
    { "", 1 },       { "us", 0.001 }, { "µs", 0.001 },  { "ms", 1 },      { "s", 1000 },
    { "sec", 1000 }, { "m", 60000 },  { "min", 60000 }, { "h", 3600000 }, { 0 },
};
static const struct suffix percent_suffixes[] = { { "", 1 }, { "%", 1 }, { 0 } };

static const struct suffix bandwidth_suffixes[] = {
    { "", 1 },         { "G", 1 },       { "GB", 1 }, { "GB/s", 1 }, { "GiB/s", 1.073741824 },
    { "MB/s", 0.001 }, { "TB/s", 1000 }, { 0 },
};

/* clang-format off */
static const struct suffix age_suffixes[] = {
    { "s", 1 }, { "sec", 1 }, { "second", 1 }, { "seconds", 1 },
    { "min", 60 }, { "mins", 60 }, { "minute", 60 }, { "minutes", 60 },
    { "h", 3600 }, { "hr", 3600 }, { "hrs", 3600 }, { "hour", 3600 }, { "hours", 3600 },
    { "d", 86400 }, { "day", 86400 }, { "days", 86400 },
    { "w", 604800 }, { "week", 604800 }, { "weeks", 604800 },
    { "month", 2678400 }, { "months", 2678400 },
    { "y", 31622400 }, { "year", 31622400 }, { "years", 31622400 }, { 0 },
};
static const struct suffix size_suffixes[] = {
    { "B", 1 }, { "k", 1e3 }, { "kB", 1e3 }, { "MB", 1e6 }, { "G", 1e9 }, { "GB", 1e9 },
    { "T", 1e12 }, { "TB", 1e12 }, { "KiB", 0x1p10 }, { "Mi", 0x1p20 }, { "MiB", 0x1p20 },
    { "Gi", 0x1p30 }, { "GiB", 0x1p30 }, { "TiB", 0x1p40 }, { 0 },
};
/* clang-format on */

static bool is_in_range(const struct option_entry *entry, double number)
{
    return number >= entry->least && number <= entry->most;
}

/* NAN for anything but digits, with at most one point, and then one of the suffixes. */
static double read_number(const char *value, const struct suffix *suffixes)
{
    char *end;
    double number = strtod(value, &end);
    if (end == value || end != value + strspn(value, "0123456789."))
        return NAN;
    for (end += *end == ' '; suffixes->name; suffixes++)
        if (strcasecmp(end, suffixes->name) == 0)
            return number * suffixes->factor;
    return NAN;
}

static bool is_whole(const char *word)
{
    return *word && !word[strspn(word, "0123456789")];
}

static bool read_time(const struct parser *parser, const char *value, double *ms)
{
    const struct option_entry *entry = parser->entry;
    *ms = read_number(value, time_suffixes);
    if (is_in_range(entry, *ms))
        return true;
    if (!value[strspn(value, "0123456789.")] && is_in_range(entry, 1000 * *ms))
        return fail(parser->error, "--%s counts in milliseconds, from %g: for seconds, type %.20ss",
                    entry->name, entry->least, value);
    return fail(parser->error,
                "--%s takes a time from %gms to 1h, such as 250ms or 1.5s, not '%.40s'",
                entry->name, entry->least, value);
}

static bool take_interval(const struct parser *parser, const char *value)
{
    double ms;
    if (!read_time(parser, value, &ms))
        return false;
    parser->options->measure.interval_ms = (uint64_t)llround(ms);
    return true;
}

static bool take_trigger(const struct parser *parser, const char *value)
{
    return read_time(parser, value, &parser->options->trigger_ms);
}

static bool take_percent(const struct parser *parser, const char *value)
{
    const struct option_entry *entry = parser->entry;
    return is_in_range(entry, *(double *)member(parser) = read_number(value, percent_suffixes)) ||
           fail(parser->error, "--%s takes a percentage from %g to %g, such as 2.5, not '%.40s'",
                entry->name, entry->least, entry->most, value);
}

static bool take_bandwidth(const struct parser *parser, const char *value)
{
    const struct option_entry *entry = parser->entry;
    double gb_per_s = parser->options->measure.bandwidth_gb_per_s =
        read_number(value, bandwidth_suffixes);
    return is_in_range(entry, gb_per_s) ||
           fail(parser->error, "--bandwidth takes GB/s from %g to %g, such as 51.2, not '%.40s'",
                entry->least, entry->most, value);
}

static bool take_keep(const struct parser *parser, const char *value)
{
    struct keep *keep = &parser->options->keep;
    double seconds = read_number(value, age_suffixes), bytes = read_number(value, size_suffixes);
    uint64_t *limit = isnan(bytes) ? &keep->age_ns : &keep->bytes;
    /* 30m may be minutes, months or megabytes. */
    if (!isnan(read_number(value, (const struct suffix[]){ { "", 1 }, { "m", 1 }, { 0 } })))
        return fail(
            parser->error,
            "--keep %.20s needs a plain unit: min, h, d or weeks for an age, MB or GB for a size",
            value);
    if (!(seconds >= 1 && seconds <= 1e9) && !(bytes >= LEAST_KEPT_BYTES && bytes <= 1e18))
        return fail(parser->error,
                    "--keep takes an age from 1s, such as 36h or 30d, or a size from 1MB, such as "
                    "500MB or 2GB, not '%.40s'",
                    value);
    if (*limit)
        return fail(parser->error, "give --keep at most once for an age, and once for a size");
    *limit = (uint64_t)(isnan(bytes) ? seconds * 1e9 : bytes);
    return true;
}

static bool take_count(const struct parser *parser, const char *value)
{
    const struct option_entry *entry = parser->entry;
    if (!is_whole(value) || !is_in_range(entry, strtod(value, NULL)))
        return fail(parser->error, "--%s takes a whole number from %.10g to %.10g, not '%.40s'",
                    entry->name, entry->least, entry->most, value);
    *(uint64_t *)member(parser) = strtoull(value, NULL, 10);
    return true;
}

static bool take_pid(const struct parser *parser, const char *value)
{
    if (!is_whole(value) || !is_in_range(parser->entry, strtod(value, NULL)))
        return fail(parser->error,
                    "-p takes the number of one process, not '%.40s'; ggmltop -L lists the engines",
                    value);
    parser->options->measure.pid = (pid_t)strtol(value, NULL, 10);
    return true;
}

/* The argument's help lists the choices in the order of their enum. */
static bool take_choice(const struct parser *parser, const char *value)
{
    unsigned index = 0;
    for (const char *at = parser->entry->argument; *at; index++) {
        size_t length = strcspn(at, "|");
        if (length == strlen(value) && strncasecmp(at, value, length) == 0) {
            *(unsigned *)member(parser) = index;
            return true;
        }
        at += length + (at[length] == '|');
    }
    return fail(parser->error, "--%s takes %s, not '%.40s'", parser->entry->name,
                parser->entry->argument, value);
}

static bool take_format(const struct parser *parser, const char *value)
{
    enum format format = (enum format)parser->entry->least, before = parser->options->format;
    (void)value;
    parser->options->format = format;
    return before == FORMAT_SCREEN || before == format ||
           fail(parser->error, "give only one of -l, -c and -J");
}

static bool take_sort(const struct parser *parser, const char *value)
{
    const char *keys = ops_sort_keys_check(parser->options->sort = value);
    return !keys || fail(parser->error, "--sort takes no '%.24s', only %s", value, keys);
}

static bool take_panels(const struct parser *parser, const char *value)
{
    if (parser->options->panels)
        return fail(parser->error, "give --panel once, with commas between the names");
    parser->options->panels = value;
    return true;
}

static bool take_event(const struct parser *parser, const char *value)
{
    const char **events = parser->options->events;
    size_t count = 0;
    while (events[count] && strcmp(events[count], value) != 0)
        count++;
    if (count == MAX_EVENTS)
        return fail(parser->error, "--event can be given at most %d times", MAX_EVENTS);
    events[count] = value;
    return strchr(value, ':') ||
           fail(parser->error, "--event takes SYSTEM:NAME, such as sched:sched_switch, not '%.40s'",
                value);
}

/* Anything that begins like a number and is no file is meant as numbers. */
static bool take_load(const struct parser *parser, const char *value)
{
    struct load_choice *load = &parser->options->load;
    if (load->counts || load->recording)
        return fail(parser->error, "give --load once, with commas between the numbers of users");
    bool is_numbers =
        !value[strspn(value, "0123456789, ")] ||
        (isdigit((unsigned char)value[*value == '-' || *value == '+']) && !strchr(value, '/') &&
         !strstr(value, ".ggmltop") && access(value, F_OK) != 0);
    if (!is_numbers)
        return take_file(parser, value);
    for (char *at = (char *)value; *at || !load->counts; at += strspn(at, ", ")) {
        at += strspn(at, " ");
        unsigned long users = isdigit((unsigned char)*at) ? strtoul(at, &at, 10) : 0;
        if (!users || users > MAX_USERS || !strchr(", ", *at))
            return fail(parser->error,
                        "--load takes numbers of users from 1 to %d, such as 3 or 1,2,4, or a "
                        "recording, not '%.40s'",
                        MAX_USERS, value);
        if (load->counts == MAX_USER_COUNTS)
            return fail(parser->error, "--load takes at most %d numbers", MAX_USER_COUNTS);
        load->users[load->counts++] = (unsigned)users;
    }
    return true;
}

/* The words may hold a secret, so no message repeats them. */
static bool take_try(const struct parser *parser, const char *value)
{
    const char **tries = parser->options->tries;
    size_t count = 0;
    while (tries[count])
        count++;
    if (count == MAX_TRIES)
        return fail(parser->error, "--try can be given at most %d times", MAX_TRIES);
    if (strcmp(value, "--") == 0)
        return fail(parser->error, "--try needs WORDS before --, such as --try '-t 2'");
    tries[count] = value;
    return change_is_whole(value) || fail(parser->error, "the words of --try leave a quote open");
}

/* The history decides which day it is on, so only its form can be judged here. A day on which the
 * clocks change may refuse it, but not also the day a week before. */
static bool take_when(const struct parser *parser, const char *value)
{
    struct options *options = parser->options;
    const char **old = member(parser);
    const char **new = old == &options->span.from ? &options->new_span.from : &options->new_span.to;
    uint64_t now_ns = clock_read(CLOCK_REALTIME), week_ns = NS_PER_S * 7 * 86400;
    struct when when;
    struct error cause;
    if (*old != *new)
        return fail(parser->error, "--%s can be given at most twice", parser->entry->name);
    *old = *old ? *old : value;
    *new = value;
    return when_read(value, (struct when_context){ .now_ns = now_ns }, &when, &cause) ||
           when_read(value, (struct when_context){ .now_ns = now_ns - week_ns }, &when,
                     &(struct error){ 0 }) ||
           fail(parser->error, "--%s %s", parser->entry->name, cause.text);
}

static bool take_address(const struct parser *parser, const char *value)
{
    return http_address_parse(&parser->options->listen, value) ||
           fail(parser->error,
                "--listen takes a port from 1 to 65535, or an address in digits and a port, as in "
                "9789, 0.0.0.0:9789 or [::1]:9789, not '%.60s'",
                value);
}

#define IN(member) offsetof(struct options, member)

/* clang-format off */
static const struct option_entry entries[] = {
    { 'p', "pid", "PID", "watch this process, and every engine below it", take_pid, 0, LIVE, 1, INT_MAX },
    { 0, "all", NULL, "watch every engine, as they come and go", take_flag, IN(measure.all), LIVE | FOLLOW, 0, 0 },
    { 's', "interval", "TIME", "time between reports, such as 250ms or 2s (1s)", take_interval, 0, ALL, 10, 3600000 },
    { 'n', "iterations", "N", "stop after N intervals", take_count, IN(iterations), (ALL & ~SLOWEST) | FOLLOW, 1, 1e9 },
    { 'f', "filter", "TEXT", "only ops with TEXT in their name, as in mul_mat,rope", take_text, IN(filter), (ANY & ~SLOWEST) | FOLLOW, 0, 0 },
    { 0, "sort", "COLUMN", "sort the ops by a JSON key, such as p99_us", take_sort, 0, (ANY & ~SLOWEST) | FOLLOW, 0, 0 },
    { 'l', "list", NULL, "plain text in place of the screen", take_format, 0, ALL, FORMAT_TEXT, 0 },
    { 'c', "csv", NULL, "CSV in place of the screen", take_format, 0, ALL & ~CHECK, FORMAT_CSV, 0 },
    { 'J', "json", NULL, "JSON Lines in place of the screen", take_format, 0, ALL & ~CHECK, FORMAT_JSON, 0 },
    { 'o', "output", "FILE", "write the text, CSV or JSON to FILE", take_file, IN(output), ALL & ~CHECK, 0, 0 },
    { 0, "total", NULL, "one report for the whole run, at its end", take_flag, IN(total), ALL, 0, 0 },
    { 0, "panel", "NAME,...", "only these tables, as in tokens,ops", take_panels, 0, DIFF | SHOWING, 0, 0 },
    { 0, "report", "FILE", "write a page of HTML to hand over", take_file, IN(report), DIFF | TRIALS | SHOWING, 0, 0 },
    { 'L', "list-targets", NULL, "list the inference processes", take_flag, IN(list_targets), CHECK | LIST, 0, 0 },
    { 'C', "no-color", NULL, "no colour", take_flag, IN(no_color), ALL | FOLLOW, 0, 0 },
    { 'U', "no-unicode", NULL, "ASCII only", take_flag, IN(no_unicode), ALL | FOLLOW, 0, 0 },
    { 0, "overhead", "PCT", "allowed slowdown (1%); at 100, every op is timed", take_percent, IN(measure.overhead_pct), ALL, 0.1, 100 },
    { 0, "source", "auto|bpf|preload|procfs|inject", "how to measure (auto: the best that works)", take_choice, IN(measure.instrument), ALL, 0, 0 },
    { 0, "bandwidth", "GB/S", "judge by this memory bandwidth, not the measured", take_bandwidth, 0, ALL, 0.1, 100000 },
    { 0, "check", NULL, "tell what works here, and how to get the rest", take_flag, IN(check), CHECK, 0, 0 },
    { 0, "ssh", "[USER@]HOST", "measure on HOST, and show it here; may be repeated", take_device, IN(ssh), LIVE, 0, 0 },
    { 0, "adb", "[=SERIAL]", "measure on an Android device; may be repeated", take_device, IN(adb), LIVE, 0, 0 },
    { 0, "run-as", "PACKAGE", "with --adb: measure as this debuggable app", take_package, IN(run_as), LIVE, 0, 0 },
    { 0, "record", "FILE", "also write a recording", take_file, IN(record), LIST | SHOWING, 0, 0 },
    { 0, "history", "DIR", "keep recording every engine into DIR", take_file, IN(history), SHOWING, 0, 0 },
    { 0, "keep", "AGE|SIZE", "with --history: how much, once for each (7d, 1GB)", take_keep, 0, SHOWING, 0, 0 },
    { 0, "replay", "FILE|DIR", "show a recording or a history; - is standard input", take_file, IN(replay), PAST, 0, 0 },
    { 0, "from", "TIME", "replay from then, as in 'yesterday 14:05' or '2h ago'", take_when, IN(span.from), PAST | TRIALS | LOCAL, 0, 0 },
    { 0, "to", "TIME", "until then; with no --replay, of the service's history", take_when, IN(span.to), PAST | TRIALS | LOCAL, 0, 0 },
    { 0, "slowest", "N", "list the N slowest requests of a replay or a span", take_count, IN(slowest), SLOWEST, 1, 10000 },
    { 0, "diff", "OLD NEW", "compare two recordings, histories, days or FROM..TO", take_file, IN(diff), DIFF, 0, 0 },
    { 0, "load", "USERS,...|RECORDING", "send the command chat users, or a recording's requests", take_load, IN(load.recording), TRIALS | LOCAL, 0, 0 },
    { 0, "try", "WORDS", "compare the command with these flags; may be repeated", take_try, 0, TRIALS, 0, 0 },
    { 0, "tune", NULL, "find faster flags, and print the best command", take_flag, IN(tune), TRIALS, 0, 0 },
    { 0, "max-slowdown", "PCT", "with --diff or --try: status 3 if this much slower", take_percent, IN(max_slowdown_pct), DIFF | TRIALS, 0, 100 },
    { 0, "trace", "PATH", "write a timeline of every op, whatever it costs", take_file, IN(timeline), LOCAL, 0, 0 },
    { 0, "trace-format", "perfetto|csv|ovni", "the timeline's format (perfetto)", take_choice, IN(timeline_format), LOCAL, 0, 0 },
    { 0, "trigger", "TIME", "with --trace: save only steps longer than TIME", take_trigger, 0, LOCAL, 0.001, 3600000 },
    { 0, "prometheus", "FILE", "keep metrics in FILE for node_exporter", take_file, IN(prometheus), LIST | SHOWING, 0, 0 },
    { 0, "listen", "[ADDRESS:]PORT", "serve /metrics, on 127.0.0.1 by default", take_address, 0, WATCHING, 0, 0 },
    { 0, "event", "SYSTEM:NAME", "count a kernel tracepoint; may be repeated", take_event, 0, ANY, 0, 0 },
    { 0, "functions", NULL, "sample hot functions all the time", take_flag, IN(measure.functions), ANY, 0, 0 },
    { 0, "gpu-ops", NULL, "time a GPU's ops by waiting after each, if need be", take_flag, IN(measure.gpu_ops), LIVE | TRIALS, 0, 0 },
    { 0, "serve", NULL, "internal: what --ssh and --adb run on the device", take_flag, IN(serve), ANY, 0, 0 },
    { 'h', "help", NULL, "this text", take_flag, IN(help), ALL, 0, 0 },
    { 'V', "version", NULL, "the version", take_flag, IN(version), ALL, 0, 0 },
};
/* clang-format on */

enum { ENTRIES = COUNT_OF(entries), FIRST_LONG = 256, HELP_COLUMN = 27 };

static bool is_optional(const struct option_entry *entry)
{
    return entry->argument && entry->argument[1] == '=';
}

void options_help(FILE *out)
{
    fputs("usage: ggmltop [OPTIONS]                 watch the busiest engine, or wait for one\n"
          "       ggmltop [OPTIONS] -p PID | --all\n"
          "       ggmltop [OPTIONS] -- COMMAND ...  start it, and watch from its first token\n\n",
          out);
    for (const struct option_entry *entry = entries; entry < entries + ENTRIES; entry++) {
        int width = entry->letter ? fprintf(out, "  -%c, ", entry->letter) : fprintf(out, "      ");
        width +=
            fprintf(out, "--%s%s%s", entry->name, entry->argument && !is_optional(entry) ? " " : "",
                    entry->argument ? entry->argument : "");
        bool fits = width < HELP_COLUMN;
        fprintf(out, "%s%*s%s\n", fits ? "" : "\n", HELP_COLUMN - (fits ? width : 0), "",
                entry->help);
    }
    fputs("\nOn the screen, h lists the keys. The reference is man ggmltop.\n", out);
}

bool is_dash(const char *path)
{
    return path && strcmp(path, "-") == 0;
}

bool has_span(const struct options *options)
{
    return options->span.from || options->span.to;
}

bool has_trials(const struct options *options)
{
    return options->tries[0] || options->tune || options->load.counts > 1;
}

/* `given` has a flag for each entry. */
static bool check_mode(const struct options *o, const bool *given, struct error *error)
{
    unsigned mode = o->diff[0]                 ? DIFF
                    : o->slowest               ? SLOWEST
                    : o->replay || has_span(o) ? REPLAY
                    : o->check                 ? CHECK
                    : o->list_targets          ? LIST
                    : o->device_count          ? REMOTE
                    : has_trials(o)            ? TRIALS
                                               : LOCAL;
    const char *name =
        mode == REPLAY && !o->replay ? "--from or --to" : mode_names[__builtin_ctz(mode)];
    if (o->measure.command && !(mode & (WATCHING | TRIALS)))
        return fail(error, "%s starts no command", name);
    for (const struct option_entry *entry = entries; entry < entries + ENTRIES; entry++) {
        if (!given[entry - entries] || entry->modes & mode)
            continue;
        if (entry->modes == (DIFF | TRIALS))
            return fail(error, "--%s needs --diff OLD NEW, or --try WORDS", entry->name);
        bool needs_engine = mode != TRIALS && !(entry->modes & ~(TRIALS | LOCAL));
        return fail(error, "--%s does not go with %s%s", entry->name, name,
                    needs_engine ? ": it needs ggmltop on the machine of a running engine" : "");
    }
    return true;
}

/* What depends on the options' values. */
static bool check_values(const struct options *o, struct error *error)
{
    const struct measure_settings *m = &o->measure;
    const struct time_words span = o->load.recording ? o->load.span : o->span;
    const struct {
        bool wrong;
        const char *message;
    } rules[] = {
        { !!m->pid + !!m->command + m->all > 1,
          "give only one of -p, --all and a command: -p and a command have all of their engines" },
        { (o->load.counts || o->load.recording) && !m->command,
          "--load sends traffic only to a server that ggmltop starts: add -- COMMAND" },
        { has_trials(o) && !m->command, "--try and --tune start the engine: add -- COMMAND" },
        { o->tune && o->tries[0], "give only one of --try and --tune" },
        { o->tune && o->load.counts > 1, "--tune is for one number of users, or a recording" },
        { !isnan(o->max_slowdown_pct) && !o->diff[0] && !o->tries[0],
          "--max-slowdown needs --diff OLD NEW, or --try WORDS" },
        { o->device_count > 1 && (m->pid || o->list_targets || o->check),
          "-p, -L and --check are for one device at a time" },
        { m->instrument == INSTRUMENT_PRELOAD && !m->command,
          "--source preload has to start the engine: add -- COMMAND" },
        { m->instrument == INSTRUMENT_INJECT && m->command,
          "--source inject is for an engine that is running: use --source preload for a command" },
        { m->gpu_ops && m->instrument != INSTRUMENT_AUTO && m->instrument != INSTRUMENT_PRELOAD,
          "--gpu-ops needs the hook in an engine from its start: leave out --source" },
        { (o->keep.age_ns || o->keep.bytes) && !o->history, "--keep needs --history DIR" },
        { is_dash(o->history), "--history takes the name of a folder, not -" },
        { o->run_as && !o->adb, "--run-as needs --adb" },
        { (o->trigger_ms > 0 || o->timeline_format) && !o->timeline,
          "--trigger and --trace-format need --trace PATH" },
        { o->timeline && m->instrument == INSTRUMENT_PROCFS,
          "--trace needs probes: leave out --source procfs" },
        { !o->diff[0] && (span.from != o->new_span.from || span.to != o->new_span.to),
          "give --from and --to once each: only --diff takes two" },
        { is_dash(o->diff[0]) + is_dash(o->diff[1]) + is_dash(o->replay) > 1,
          "only one of the two recordings can come from standard input" },
        { is_dash(o->timeline) || is_dash(o->prometheus) || is_dash(o->report),
          "--trace, --prometheus and --report take the name of a file, not -" },
        { is_dash(o->record) && o->format != FORMAT_NONE && (!o->output || is_dash(o->output)),
          "--record - takes standard output: add -o FILE or -o /dev/null" },
    };
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (rules[i].wrong)
            return fail(error, "%s", rules[i].message);
    return true;
}

static bool has_screen(const struct options *options)
{
    const char *terminal = getenv("TERM");
    return !options->output && !options->total && !options->panels && !options->list_targets &&
           !options->slowest && !options->serve && !has_trials(options) && isatty(STDOUT_FILENO) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}

static const struct option_entry *entry_for(int found)
{
    for (int i = 0; i < ENTRIES; i++)
        if (found == FIRST_LONG + i || (found && found == entries[i].letter))
            return &entries[i];
    return NULL;
}

static bool reject(int found, const char *word, struct error *error)
{
    const struct option_entry *entry = entry_for(optopt);
    if (entry)
        return fail(error, found == ':' ? "--%s needs %s" : "--%s takes no value", entry->name,
                    entry->argument);
    return hint_for_option(optopt ? (char[]){ '-', (char)optopt, '\0' } : word, error);
}

/* getopt would read -output as -o utput. */
static bool lacks_a_dash(const char *word)
{
    for (int i = 0; word[0] == '-' && i < ENTRIES; i++)
        if (strcspn(word + 1, "=") == strlen(entries[i].name) &&
            text_starts_with(word + 1, entries[i].name))
            return true;
    return false;
}

bool options_parse(struct options *options, int argc, char **argv, struct error *error)
{
    struct option longs[ENTRIES + 1] = { 0 };
    char letters[2 * ENTRIES + 3] = "+:", *end = letters + 2;
    for (int i = 0; i < ENTRIES; i++) {
        int has = is_optional(&entries[i]) ? optional_argument : entries[i].argument != NULL;
        longs[i] = (struct option){ entries[i].name, has, NULL, FIRST_LONG + i };
        if (entries[i].letter)
            end += sprintf(end, "%c%s", entries[i].letter, has ? ":" : "");
    }

    *options = (struct options){ .measure = { .interval_ms = 1000, .overhead_pct = 1 },
                                 .only_looks = true,
                                 .max_slowdown_pct = NAN };
    optind = 0;
    bool given[ENTRIES] = { false };
    const struct option_entry *last = NULL;
    int parsed = 1;
    for (int found; (found = getopt_long(argc, argv, letters, longs, NULL)) >= 0; parsed = optind) {
        struct parser parser = { options, last = entry_for(found), error };
        if (lacks_a_dash(argv[parsed]))
            return fail(error, "a long option has two dashes: type -%.60s", argv[parsed]);
        if (!parser.entry)
            return reject(found, argv[optind - 1], error);
        given[parser.entry - entries] = true;
        options->only_looks &= (parser.entry->modes & FOLLOW) != 0;
        if (!parser.entry->take(&parser, optarg))
            return false;
        if (options->diff[0] && !options->diff[1]) {
            if (optind == argc || (argv[optind][0] == '-' && argv[optind][1]))
                return fail(error, "--diff needs two recordings: OLD NEW");
            options->diff[1] = argv[optind++];
        }
    }
    if (optind == parsed && optind < argc && options->adb && !*options->adb)
        return fail(error,
                    "unexpected '%.60s': a serial is given as --adb=SERIAL, and a command after --",
                    argv[optind]);
    if (optind == parsed && optind < argc && last && last->take == take_when)
        return fail(error, "a time of several words needs quotes, as in --%s 'yesterday 14:05'",
                    last->name);
    if (optind == parsed && optind < argc && last && last->take == take_try)
        return fail(error,
                    "the words of --try need quotes, as in --try '-t 2', and the command a --");
    if (optind == parsed && optind < argc)
        return hint_for_words(argv + optind, error);
    if (optind > parsed && optind == argc)
        return fail(error, "-- needs a command after it");
    options->measure.command = optind < argc ? argv + optind : NULL;
    options->only_looks &= !options->measure.command;
    if (options->panels && !panels_check(options->panels, options->diff[0], error))
        return false;
    if (options->load.recording) {
        options->load.span = options->span;
        options->span = (struct time_words){ 0 };
    }
    bool is_service = options->listen.text[0] || options->history;
    bool has_other_use =
        is_service || (options->report && (options->replay || options->diff[0])) ||
        (has_span(options) && (options->report || options->record || options->prometheus));
    if (options->format == FORMAT_SCREEN && has_other_use && !options->output && !options->total &&
        !options->panels)
        options->format = FORMAT_NONE;
    if (options->format == FORMAT_SCREEN && !has_screen(options))
        options->format = FORMAT_TEXT;
    if (!check_mode(options, given, error) || !check_values(options, error))
        return false;
    if (!options->replay && !options->diff[0] && (options->slowest || has_span(options)))
        options->replay = history_of_service();
    options->measure.all |= is_service && !options->measure.pid && !options->measure.command;
    options->keep.age_ns = options->keep.age_ns ? options->keep.age_ns : DEFAULT_KEEP.age_ns;
    options->keep.bytes = options->keep.bytes ? options->keep.bytes : DEFAULT_KEEP.bytes;
    return true;
}
