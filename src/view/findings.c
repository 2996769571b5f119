#include "view/findings.h"

#include "util/clock.h"
#include "util/text.h"
#include "view/tables.h"

struct finding_row {
    const char *id, *text;
    double cost_pct, gain_pct, up_ms;
    char raised[32], cleared[32], cleared_clock[32];
};

/* clang-format off */
static const struct column finding_columns[] = {
    COLUMN(finding_row, id, "FINDING", UNIT_TEXT, 7, 0, 0, "the kind of cause"),
    COLUMN(finding_row, up_ms, "UP FOR", UNIT_MILLIS, 6, 1, 0,
           "for how long it has been up in all"),
    COLUMN(finding_row, cleared_clock, "CLEARED", UNIT_TEXT, 8, 1, COLUMN_SHOWN | COLUMN_OPTIONAL,
           "when it last cleared"),
    COLUMN(finding_row, text, "EVIDENCE AND REMEDY", UNIT_TEXT, 19, 0, 0, "what to change"),
    DATA_COLUMN(finding_row, cost_pct, UNIT_PERCENT, "roughly how much time it takes while up"),
    DATA_COLUMN(finding_row, gain_pct, UNIT_PERCENT, "the most speed that the remedy can win"),
    DATA_COLUMN(finding_row, raised, UNIT_TEXT, "when it last came up"),
    DATA_COLUMN(finding_row, cleared, UNIT_TEXT, "when it cleared, unless it is up"),
    { 0 },
};
/* clang-format on */

static struct cell with_zone(uint64_t wall_ns, bool has_date, bool is_local)
{
    struct cell time = (has_date ? format_date : format_clock)(wall_ns, is_local);
    if (time.text[0])
        TEXT_FORMAT(time.text, "%s %s", time.text, format_zone(wall_ns, is_local).text);
    return time;
}

struct cell finding_times(const struct finding *finding, bool is_local)
{
    uint64_t wall_ns = finding->is_up ? finding->raised_wall_ns : finding->cleared_wall_ns;
    struct cell times;
    TEXT_FORMAT(times.text, "%s %s, up for %s", finding->is_up ? "since" : "cleared at",
                with_zone(wall_ns, true, is_local).text,
                format_short(finding->up_ns / NS_PER_MS, UNIT_MILLIS).text);
    return times;
}

static void add_finding(struct table *table, const struct finding *finding,
                        const struct scope *scope)
{
    struct finding_row *row = table_add(table);
    row->id = finding->id;
    row->text = finding->text;
    row->cost_pct = finding->cost_pct;
    row->gain_pct = finding->gain_pct;
    row->up_ms = finding->up_ns / NS_PER_MS;
    TEXT_SET(row->raised, format_time(finding->raised_wall_ns).text);
    if (finding->is_up)
        return;
    TEXT_SET(row->cleared, format_time(finding->cleared_wall_ns).text);
    bool has_date = scope_needs_date(scope, finding->cleared_wall_ns);
    TEXT_SET(row->cleared_clock,
             with_zone(finding->cleared_wall_ns, has_date, scope->is_local_time).text);
}

static void fill_findings(struct table *table, const struct scope *scope)
{
    for (size_t i = 0; scope->findings && i < scope->findings->count; i++)
        add_finding(table, &scope->findings->at[i], scope);
}

static void fill_cleared(struct table *table, const struct scope *scope)
{
    for (size_t i = 0; scope->past_findings && i < scope->past_findings->count; i++)
        if (!scope->past_findings->at[i].is_up)
            add_finding(table, &scope->past_findings->at[i], scope);
}

const struct table_class findings_table = {
    .key = "findings",
    .panel = "finding",
    .name_key = "id",
    .row_size = sizeof(struct finding_row),
    .columns = finding_columns,
    .heading = "Findings",
    .fill = fill_findings,
};

const struct table_class cleared_findings_table = {
    .key = "cleared_findings",
    .panel = "cleared_finding",
    .name_key = "id",
    .row_size = sizeof(struct finding_row),
    .columns = finding_columns,
    .heading = "Findings that have cleared",
    .fill = fill_cleared,
};
