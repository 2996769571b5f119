#include "view/format.h"

#include <stdio.h>
#include <string.h>

#include "model/schema.h"
#include "util/clock.h"
#include "util/text.h"

/* No measured figure comes near this, and one from a damaged file must still fit its cell. */
#define LARGEST 1e30

static struct cell three_digits(double value, const char *suffix)
{
    struct cell cell;
    double size = fabs(value);
    int decimals = size >= 99.95 || size == 0 ? 0 : size >= 9.995 ? 1 : 2;
    TEXT_FORMAT(cell.text, "%.*f%s", decimals, value, suffix);
    return cell;
}

/* `suffixes` ends with a null, and each stands for `step` times the one before. */
static struct cell scaled(double value, double step, const char *const *suffixes)
{
    for (; fabs(value) >= 999.5 && suffixes[1]; suffixes++)
        value /= step;
    return three_digits(value, *suffixes);
}

static struct cell duration(double ns)
{
    static const char *const suffixes[] = { "ns", "us", "ms", "s", NULL };
    if (fabs(ns) >= 7200.0 * NS_PER_S)
        return three_digits(ns / 3600 / NS_PER_S, "h");
    return ns == 0 ? three_digits(0, "") : scaled(ns, 1000, suffixes);
}

struct cell format_short(double value, enum unit unit)
{
    static const char *const thousands[] = { "", "k", "M", "G", "T", "P", NULL };
    static const char *const bytes[] = { "B", "KiB", "MiB", "GiB", "TiB", NULL };
    struct cell cell = { "-" };
    if (!(fabs(value) < LARGEST))
        return cell;
    switch (unit) {
    case UNIT_FLAG:
        TEXT_SET(cell.text, value > 0 ? "yes" : "no");
        return cell;
    case UNIT_PERCENT:
        TEXT_FORMAT(cell.text, "%.*f%%", fabs(value) < 99.95, value);
        return cell;
    case UNIT_MICROS:
        return duration(value * NS_PER_US);
    case UNIT_MILLIS:
        return duration(value * NS_PER_MS);
    case UNIT_BYTES:
        return scaled(value, 1024, bytes);
    default:
        if (unit != UNIT_ID && fabs(value) >= 99999.5)
            return scaled(value, 1000, thousands);
        return unit == UNIT_NUMBER ? three_digits(value, "") : format_exact(value, UNIT_COUNT);
    }
}

void format_fixed(char text[FIXED_SIZE], uint64_t value, int decimals)
{
    char digits[FIXED_SIZE], *first = digits + sizeof digits;
    *--first = '\0';
    for (int place = 0; value || place <= decimals; place++, value /= 10) {
        if (place && place == decimals)
            *--first = '.';
        *--first = (char)('0' + value % 10);
    }
    strcpy(text, first);
}

/* What "%.*f" gives, at a tenth of its cost: a report of many threads has thousands of figures.
 * printf still gets those that the product's own rounding could tip. */
static void write_decimal(char *text, size_t size, double value, int decimals)
{
    static const double scales[] = { 1, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6 };
    double units = value * scales[decimals];
    uint64_t whole = signbit(value) || units > 1e12 ? 0 : (uint64_t)(units + 0.5);
    if (signbit(value) || fabs(units - (double)whole) > 0.499)
        snprintf(text, size, "%.*f", decimals, value);
    else
        format_fixed(text, whole, decimals);
}

struct cell format_exact(double value, enum unit unit)
{
    struct cell cell = { "" };
    if (!(fabs(value) < LARGEST))
        return cell;
    if (unit == UNIT_FLAG) {
        strcpy(cell.text, value > 0 ? "true" : "false");
    } else if (unit == UNIT_ID || unit == UNIT_COUNT || unit == UNIT_BYTES) {
        write_decimal(cell.text, sizeof cell.text, value, 0);
    } else {
        write_decimal(cell.text, sizeof cell.text, value, fabs(value) < 1 ? 6 : 3);
        /* One decimal stays, so that a column has one type in a typed reader. */
        for (char *last = strchr(cell.text, '\0') - 1; last[0] == '0' && last[-1] != '.'; last--)
            *last = '\0';
    }
    return cell;
}

struct cell format_cell(const struct table_class *class, const struct column *column,
                        const void *row)
{
    struct cell cell;
    if (!column_is_known(column, row)) {
        bool is_name = class->nameless && column == table_column(class, class->name_key);
        TEXT_SET(cell.text, is_name ? class->nameless : "-");
        return cell;
    }
    if (column->unit == UNIT_TEXT) {
        TEXT_SET(cell.text, column_text(column, row));
        return cell;
    }
    double value = column_number(column, row);
    bool is_estimate =
        (column->flags & COLUMN_ESTIMATE) || table_row_has(class, row, column->estimate_flag) ||
        ((column->flags & COLUMN_SCALED) && table_row_has(class, row, "estimated")) ||
        ((column->flags & COLUMN_UNSEEN) && table_row_has(class, row, "unseen")) ||
        ((column->flags & COLUMN_WAITED) && table_row_has(class, row, "waited"));
    bool has_plus = (column->flags & COLUMN_SIGNED) && value > 0;
    bool is_bound = (column->flags & COLUMN_BOUND) && table_row_has(class, row, "is_bound");
    const char *mark = is_bound ? (value < 0 ? "<" : ">") : is_estimate ? "~" : "";
    TEXT_FORMAT(cell.text, "%s%s%s", mark, has_plus ? "+" : "",
                format_short(value, column->unit).text);
    return cell;
}

struct cell format_change(double value, double before, enum unit unit)
{
    struct cell cell = { "" };
    double change = unit == UNIT_PERCENT ? value - before
                    : value == before    ? 0
                                         : 100 * ratio(value - before, before);
    if (!(fabs(change) < LARGEST))
        return cell;
    if (change >= 999.5)
        TEXT_SET(cell.text, ">+999%");
    else
        TEXT_FORMAT(cell.text, "%+.*f%s", fabs(change) < 9.95, fabs(change) < 0.05 ? 0 : change,
                    unit == UNIT_PERCENT ? "pt" : "%");
    return cell;
}

struct cell format_time(uint64_t wall_ns)
{
    struct cell cell = { "" };
    time_t seconds = (time_t)(wall_ns / NS_PER_S);
    struct tm parts;
    char date[32];
    if (wall_ns != UNKNOWN && gmtime_r(&seconds, &parts) &&
        strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%S", &parts))
        TEXT_FORMAT(cell.text, "%s.%03uZ", date, (unsigned)(wall_ns % NS_PER_S / NS_PER_MS));
    return cell;
}

static struct cell format_wall(const char *format, uint64_t wall_ns, bool is_local)
{
    struct cell cell = { "" };
    time_t seconds = (time_t)(wall_ns / NS_PER_S);
    struct tm parts;
    if (wall_ns != UNKNOWN && (is_local ? localtime_r : gmtime_r)(&seconds, &parts))
        strftime(cell.text, sizeof cell.text, format, &parts);
    return cell;
}

struct cell format_clock(uint64_t wall_ns, bool is_local)
{
    return format_wall("%T", wall_ns, is_local);
}

struct cell format_date(uint64_t wall_ns, bool is_local)
{
    return format_wall("%F %T", wall_ns, is_local);
}

struct cell format_zone(uint64_t wall_ns, bool is_local)
{
    return format_wall(is_local ? "%Z" : "UTC", wall_ns, is_local);
}

bool time_needs_date(uint64_t wall_ns, uint64_t other_ns, bool is_local)
{
    return fabs(figure(wall_ns) - figure(other_ns)) > 3600.0 * NS_PER_S &&
           strcmp(format_wall("%F", wall_ns, is_local).text,
                  format_wall("%F", other_ns, is_local).text) != 0;
}
