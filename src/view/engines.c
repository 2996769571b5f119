#include "view/engines.h"

#include "model/rates.h"
#include "util/clock.h"
#include "util/text.h"
#include "view/cores.h"
#include "view/end.h"
#include "view/tables.h"
#include "view/tokens.h"

enum { RECENT_STEPS = 3 };

/* clang-format off */
static const struct column engine_columns[] = {
    COLUMN(engine_row, model,         "MODEL",   UNIT_TEXT,    10, 0, 0,
           "its name, or else that of the process"),
    COLUMN(engine_row, host,          "HOST",    UNIT_TEXT,    6,  0, COLUMN_OPTIONAL,
           "the device"),
    COLUMN(engine_row, pid,           "PID",     UNIT_ID,      5,  7, 0, "the process"),
    COLUMN(engine_row, state,         "STATE",   UNIT_TEXT,    7,  1, 0,
           "what most of its time went into, or why it has no figures"),
    COLUMN(engine_row, decode_per_s,  "TOK/S",   UNIT_NUMBER,  6,  0, COLUMN_SCALED, "of decode"),
    COLUMN(engine_row, prefill_per_s, "PREFILL", UNIT_NUMBER,  7,  8, COLUMN_SCALED,
           "tokens/s of prompts"),
    COLUMN(engine_row, clients,       "CLIENTS", UNIT_COUNT,   7,  4, 0,
           "requests under way, and those that wait"),
    COLUMN(engine_row, cpu_pct,       "CPU",     UNIT_PERCENT, 6,  2, 0, "100% is one core"),
    COLUMN(engine_row, memory_bytes,  "MEMORY",  UNIT_BYTES,   8,  5, 0, "resident"),
    COLUMN(engine_row, load_ms,       "LOAD",    UNIT_MILLIS,  7,  6,
           COLUMN_OPTIONAL | COLUMN_ESTIMATE, "how long its model took to load"),
    COLUMN(engine_row, finding,       "FINDING", UNIT_TEXT,    7,  3, 0, "its most costly one"),
    ESTIMATED_COLUMN(engine_row),
    { 0 },
};
/* clang-format on */

const struct table_class engines_table = {
    .key = "engines",
    .panel = "engine",
    .row_size = sizeof(struct engine_row),
    .columns = engine_columns,
    .heading = "Engines",
};

double engine_activity(const struct snapshot *interval)
{
    double ns = rate_busy_ns(interval) + figure(interval->tokens.open_step_ns);
    double share = isnan(ns) ? cores_used(interval) : ratio(ns, figure(interval->run.elapsed_ns));
    return share > 0 ? MIN(share, 1) : 0;
}

static const char *state_of(const struct run *run, const struct snapshot *interval)
{
    const struct tokens *tokens = &interval->tokens;
    if (run->end == END_OUT_OF_MEMORY)
        return end_name(run);
    if (run->state != RUN_RUNNING || tokens->graphs == UNKNOWN || !interval->run.elapsed_ns)
        return run_state_name(run);
    if (run->is_loading == 1)
        return "loading";
    if (figure(tokens->open_prefill) > 0 || figure(tokens->prefill_ns) > figure(tokens->decode_ns))
        return phase_names[PHASE_PREFILL];
    if (figure(tokens->decode) > 0 || figure(tokens->open_decode) > 0)
        return phase_names[PHASE_DECODE];
    return tokens->graphs || figure(tokens->open_step_ns) > 0 ? "busy" : "idle";
}

/* A request is known to be done only a while after its last step, so it counts only while it takes
 * part in the latest ones. */
static double count_clients(const struct snapshot *interval)
{
    double clients = interval->tokens.requests == UNKNOWN ? NAN : 0, latest_ns = 0;
    double recent_ns = RECENT_STEPS * ratio(rate_busy_ns(interval), figure(rate_steps(interval)));
    FOR_EACH (request, interval->requests)
        latest_ns = fmax(latest_ns, figure(request->latest_ns));
    FOR_EACH (request, interval->requests)
        clients +=
            request_is_running(request) && !(latest_ns - figure(request->latest_ns) > recent_ns);
    return clients + fmax(figure(interval->tokens.waiting), 0);
}

void engines_add_row(struct table *table, const struct run *run, const struct snapshot *interval,
                     const struct finding_list *findings)
{
    struct engine_row *row = table_add(table);
    row->load_ms = figure(run->load_ns) / NS_PER_MS;
    row->pid = figure(run->pid);
    TEXT_SET(row->model, run_title(run));
    TEXT_SET(row->host, run->host);
    TEXT_SET(row->state, run->link[0] ? run->link : state_of(run, interval));
    if (!run_is_present(run) || run->link[0])
        return;
    struct tokens_row tokens = tokens_summarise(interval);
    row->decode_per_s = tokens.decode_per_s;
    row->prefill_per_s = tokens.prefill_per_s;
    row->estimated = tokens.estimated;
    row->clients = count_clients(interval);
    row->cpu_pct = 100 * cores_used(interval);
    row->memory_bytes = figure(interval->machine.resident_bytes);
    row->finding = findings->count ? findings->at[0].id : NULL;
}
