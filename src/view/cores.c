#include "view/cores.h"

#include "view/tables.h"

enum { MOST_CORES = 1024, MASK_CORES = 64 };

/* clang-format off */
static const struct column core_columns[] = {
    COLUMN(core_row, core,         "CORE", UNIT_ID,      4, 0, 0, "one that the engine may use"),
    COLUMN(core_row, cpu_pct,      "CPU",  UNIT_PERCENT, 6, 0, COLUMN_ESTIMATE | COLUMN_BAR,
           "the CPU time of the engine's threads that last ran there"),
    COLUMN(core_row, runnable_pct, "WAIT", UNIT_PERCENT, 6, 0, COLUMN_ESTIMATE,
           "the time in which they were ready to run, but had no core"),
    { 0 },
};
/* clang-format on */

double cores_used(const struct snapshot *delta)
{
    double ns = delta->threads.count ? 0 : NAN;
    FOR_EACH (thread, delta->threads)
        ns += figure(thread->run_ns);
    return ratio(delta->run.cpu_ns == UNKNOWN ? ns : figure(delta->run.cpu_ns),
                 figure(delta->run.elapsed_ns));
}

static bool is_in(uint64_t mask, uint64_t core)
{
    return mask != UNKNOWN && core < MASK_CORES && mask >> core & 1;
}

static double share_pct(double ns, const struct snapshot *delta)
{
    double share = ratio(ns, figure(delta->run.elapsed_ns));
    return share > 1 ? 100 : 100 * share;
}

static void fill_cores(struct table *table, const struct scope *scope)
{
    const struct snapshot *delta = scope->delta;
    struct {
        double run_ns, wait_ns;
        bool is_used;
    } cores[MOST_CORES] = { 0 };
    FOR_EACH (thread, delta->threads) {
        if (thread->core >= MOST_CORES || !thread->seen_ns)
            continue;
        cores[thread->core].run_ns += figure(thread->run_ns);
        cores[thread->core].wait_ns += figure(thread->wait_ns);
        cores[thread->core].is_used = true;
    }
    for (uint64_t core = 0; core < MOST_CORES && delta->threads.count; core++)
        if (cores[core].is_used || is_in(delta->machine.big_cores, core) ||
            is_in(delta->machine.little_cores, core))
            *(struct core_row *)table_add(table) =
                (struct core_row){ (double)core, share_pct(cores[core].run_ns, delta),
                                   share_pct(cores[core].wait_ns, delta) };
}

static const char *why_no_cores(const struct scope *scope)
{
    return scope->delta->run.threads_why;
}

const struct table_class cores_table = {
    .key = "cores",
    .panel = "core",
    .name_key = "core",
    .row_size = sizeof(struct core_row),
    .columns = core_columns,
    .heading = "Cores",
    .fill = fill_cores,
    .why_empty = why_no_cores,
};
