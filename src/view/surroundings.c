/* The tables of what is around the model: hot functions, device readings and tracepoints. */
#include <string.h>

#include "util/clock.h"
#include "util/text.h"
#include "view/format.h"
#include "view/tables.h"

struct function_row {
    const char *name, *library;
    double share_pct, samples;
    bool estimated;
};

/* clang-format off */
static const struct column function_columns[] = {
    COLUMN(function_row, name,      "FUNCTION", UNIT_TEXT,    24, 0, 0,
           "its name, or library+offset where the library is stripped"),
    COLUMN(function_row, library,   "LIBRARY",  UNIT_TEXT,    14, 1, 0, "the file that holds it"),
    COLUMN(function_row, share_pct, "SHARE",    UNIT_PERCENT, 6,  0, COLUMN_BAR | COLUMN_SCALED,
           "of the engine's CPU time"),
    COLUMN(function_row, samples,   "SAMPLES",  UNIT_COUNT,   7,  2, 0, "that fell in it"),
    ESTIMATED_COLUMN(function_row), { 0 },
};
/* clang-format on */

static void fill_functions(struct table *table, const struct scope *scope)
{
    double all = 0;
    FOR_EACH (function, scope->delta->functions)
        all += figure(function->samples);
    FOR_EACH (function, scope->delta->functions) {
        if (!function->samples)
            continue;
        *(struct function_row *)table_add(table) = (struct function_row){
            .name = function->name,
            .library = function->library,
            .share_pct = 100 * ratio(figure(function->samples), all),
            .samples = figure(function->samples),
            .estimated = true,
        };
    }
}

static const char *why_no_functions(const struct scope *scope)
{
    return scope->delta->run.functions_why;
}

const struct table_class functions_table = {
    .key = "functions",
    .panel = "function",
    .name_key = "name",
    .sort_key = "share_pct",
    .row_size = sizeof(struct function_row),
    .columns = function_columns,
    .heading = "Hot functions",
    .fill = fill_functions,
    .why_empty = why_no_functions,
};

struct reading_row {
    const char *name;
    double value;
    char unit[24], shown[32];
};

static const struct column reading_columns[] = {
    COLUMN(reading_row, name, "READING", UNIT_TEXT, 24, 0, 0, "what was read"),
    DATA_COLUMN(reading_row, value, UNIT_NUMBER, "a level, or a rate"),
    DATA_COLUMN(reading_row, unit, UNIT_TEXT, "of the value"),
    COLUMN(reading_row, shown, "VALUE", UNIT_TEXT, 12, 0, COLUMN_SHOWN, "a level, or a rate"),
    { 0 },
};

struct conversion {
    const char *from, *to; /* the reading's unit, and the value's */
    double factor;
    enum unit shown_as;
    double shown_factor;
    const char *suffix;
};

/* clang-format off */
static const struct conversion conversions[] = {
    { "bytes",        "bytes",    1,              UNIT_BYTES,   1,    ""     },
    { "bytes/s",      "bytes/s",  1,              UNIT_BYTES,   1,    "/s"   },
    { "Hz",           "Hz",       1,              UNIT_NUMBER,  1e-6, " MHz" },
    { "millicelsius", "celsius",  1e-3,           UNIT_NUMBER,  1,    " C"   },
    { "percent",      "percent",  1,              UNIT_PERCENT, 1,    ""     },
    { "ns/s",         "percent",  1e2 / NS_PER_S, UNIT_PERCENT, 1,    ""     },
    { "events/s",     "events/s", 1,              UNIT_NUMBER,  1,    "/s"   },
};
/* clang-format on */

/* A unit from a later release stays as it came. */
static void convert(struct reading_row *row)
{
    TEXT_FORMAT(row->shown, "%s %s", format_short(row->value, UNIT_NUMBER).text, row->unit);
    for (const struct conversion *c = conversions; c < conversions + COUNT_OF(conversions); c++) {
        if (strcmp(c->from, row->unit) != 0)
            continue;
        row->value *= c->factor;
        TEXT_SET(row->unit, c->to);
        TEXT_FORMAT(row->shown, "%s%s",
                    format_short(row->value * c->shown_factor, c->shown_as).text, c->suffix);
        break;
    }
    if (isnan(row->value))
        row->shown[0] = '\0';
}

static void fill_device(struct table *table, const struct scope *scope)
{
    FOR_EACH (reading, scope->delta->readings) {
        struct reading_row *row = table_add(table);
        bool is_rate = reading->count != UNKNOWN;
        row->name = reading->name;
        row->value =
            is_rate ? ratio(figure(reading->count), scope_seconds(scope)) : figure(reading->level);
        TEXT_FORMAT(row->unit, "%s%s", reading->unit, is_rate ? "/s" : "");
        convert(row);
    }
}

const struct table_class device_table = {
    .key = "device",
    .panel = "device",
    .name_key = "name",
    .sort_key = "name",
    .row_size = sizeof(struct reading_row),
    .columns = reading_columns,
    .heading = "Device",
    .fill = fill_device,
};

struct event_row {
    const char *name;
    double count, per_s;
};

static const struct column event_columns[] = {
    COLUMN(event_row, name, "EVENT", UNIT_TEXT, 24, 0, 0, "a kernel tracepoint"),
    COLUMN(event_row, count, "COUNT", UNIT_COUNT, 7, 1, 0, "times that it fired"),
    COLUMN(event_row, per_s, "RATE/s", UNIT_NUMBER, 7, 0, COLUMN_BAR, "the same, each second"),
    { 0 },
};

static void fill_events(struct table *table, const struct scope *scope)
{
    FOR_EACH (event, scope->delta->events) {
        double count = figure(event->count);
        *(struct event_row *)table_add(table) =
            (struct event_row){ event->name, count, ratio(count, scope_seconds(scope)) };
    }
}

const struct table_class events_table = {
    .key = "events",
    .panel = "event",
    .name_key = "name",
    .sort_key = "name",
    .row_size = sizeof(struct event_row),
    .columns = event_columns,
    .heading = "Events",
    .fill = fill_events,
};
