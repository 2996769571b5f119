#include "view/tables.h"

#include <string.h>

#include "util/clock.h"
#include "view/advice.h"

const struct table_class *const summary_tables[] = {
    &report_table, &target_table, &overhead_table, &tokens_table, NULL,
};

/* clang-format off */
const struct table_class *const detail_tables[] = {
    &findings_table,  &requests_table, &clients_table,         &ops_table,
    &threads_table,   &syscalls_table, &thread_syscalls_table, &steps_table,
    &types_table,
    &layers_table,    &roles_table,    &tensors_table,         &routers_table,
    &experts_table,   &functions_table, &device_table,         &events_table,
    &gpus_table,      &split_table,    &token_time_table,      &cleared_findings_table,
    &memory_table,    &memory_limits_table, &advice_table, NULL,
};
/* clang-format on */

void table_fill(struct table *table, const struct scope *scope)
{
    table->rows.count = 0;
    table->class->fill(table, scope);
    table_sort(table, table_column(table->class, table->class->sort_key), false);
}

const char *table_why_empty(const struct table_class *class, const struct scope *scope)
{
    const char *why = class->why_empty ? class->why_empty(scope) : NULL;
    return why && why[0] ? why : NULL;
}

bool scope_has_phase(const struct scope *scope, uint64_t phase)
{
    return scope->one_phase ? phase == scope->phase : phase < PHASES;
}

bool scope_needs_date(const struct scope *scope, uint64_t wall_ns)
{
    const struct run *run = &scope->delta->run;
    uint64_t began_ns = run->elapsed_ns < run->wall_ns ? run->wall_ns - run->elapsed_ns : UNKNOWN;
    return time_needs_date(wall_ns, run->wall_ns, scope->is_local_time) ||
           time_needs_date(began_ns, run->wall_ns, scope->is_local_time);
}

double scope_seconds(const struct scope *scope)
{
    return figure(scope->delta->run.elapsed_ns) / NS_PER_S;
}

const char *run_state_name(const struct run *run)
{
    static const char *const names[] = {
        [RUN_WAITING] = "waiting",
        [RUN_RUNNING] = "running",
        [RUN_STOPPED] = "stopped",
        [RUN_EXITED] = "exited",
    };
    return run->state < COUNT_OF(names) ? names[run->state] : "";
}

void run_reasons(const struct run *run, struct reason reasons[REASONS])
{
    const struct reason all[REASONS] = {
        { "source", run->source_why },     { "tokens", run->tokens_why },
        { "ops", run->ops_why },           { "threads", run->threads_why },
        { "syscalls", run->syscalls_why }, { "functions", run->functions_why },
        { "gpu_ops", run->gpu_ops_why },   { "memory", run->memory_why },
    };
    memcpy(reasons, all, sizeof all);
}

bool reason_is_new(const struct reason reasons[REASONS], size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (strcmp(reasons[i].text, reasons[index].text) == 0)
            return false;
    return reasons[index].text[0] != '\0';
}
