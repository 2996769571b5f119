/* The GPUs that the engine uses. */
#include "view/tables.h"

struct gpu_row {
    struct gpu gpu;
    const char *name;
    double busy_pct, own_busy_pct, clock_mhz, celsius, watts, joules_per_token;
};

/* clang-format off */
static const struct column gpu_columns[] = {
    COLUMN(gpu_row, name,         "GPU",       UNIT_TEXT,    12, 0, 0, "its name"),
    FIGURE(gpu_row, device, gpu.device, "DEVICE", UNIT_TEXT, 12, 6, 0,
           "its address, or its node in /dev"),
    DATA_FIGURE(gpu_row, driver, gpu.driver, UNIT_TEXT, "in the kernel"),
    COLUMN(gpu_row, busy_pct,     "BUSY",      UNIT_PERCENT, 5,  0, COLUMN_OPTIONAL,
           "the share of the time in which it worked, for any program"),
    COLUMN(gpu_row, own_busy_pct, "OWN",       UNIT_PERCENT, 5,  2, COLUMN_OPTIONAL,
           "the same, for the engine alone"),
    FIGURE(gpu_row, used_bytes, gpu.used_bytes, "USED", UNIT_BYTES, 7, 1, COLUMN_OPTIONAL,
           "its memory in use by any program",
           .metric = "gpu_memory_used_bytes"),
    FIGURE(gpu_row, total_bytes, gpu.total_bytes, "TOTAL", UNIT_BYTES, 7, 3, COLUMN_OPTIONAL,
           "all of its memory",
           .metric = "gpu_memory_size_bytes"),
    FIGURE(gpu_row, own_bytes, gpu.own_bytes, "OWN MEM", UNIT_BYTES, 7, 5, COLUMN_OPTIONAL,
           "the engine's buffers, in the GPU's memory or the machine's",
           .metric = "gpu_own_memory_bytes"),
    COLUMN(gpu_row, clock_mhz,    "MHz",       UNIT_COUNT,   4,  3, COLUMN_OPTIONAL, "its clock"),
    COLUMN(gpu_row, celsius,      "TEMP",      UNIT_NUMBER,  4,  2, COLUMN_OPTIONAL,
           "in degrees Celsius"),
    COLUMN(gpu_row, watts,        "WATTS",     UNIT_NUMBER,  5,  2, COLUMN_OPTIONAL,
           "the whole device's power"),
    COLUMN(gpu_row, joules_per_token, "J/TOK", UNIT_NUMBER,  5,  1,
           COLUMN_OPTIONAL | COLUMN_ESTIMATE, "the whole device's energy over the tokens generated"),
    FIGURE(gpu_row, throttled, gpu.throttled, "THROTTLED", UNIT_TEXT, 9, 1, COLUMN_OPTIONAL,
           "what holds its clock down: power, current, thermal or other"),
    FIGURE(gpu_row, note, gpu.why, "NOTE", UNIT_TEXT, 20, 4, COLUMN_OPTIONAL,
           "why figures are missing"),
    METRIC_FIGURE(gpu_row, gpu_clock_hertz, gpu.clock_hz, UNIT_COUNT, "its clock"),
    METRIC_FIGURE(gpu_row, gpu_temperature_celsius, gpu.temperature_mc, UNIT_COUNT,
                  "its temperature", .decimals = 3),
    METRIC_FIGURE(gpu_row, gpu_busy_seconds_total, gpu.busy_ns, UNIT_MILLIS,
                  "time at work for any program: sampled"),
    METRIC_FIGURE(gpu_row, gpu_own_busy_seconds_total, gpu.own_busy_ns, UNIT_MILLIS,
                  "time at work for the engine"),
    METRIC_FIGURE(gpu_row, gpu_energy_joules_total, gpu.energy_uj, UNIT_COUNT,
                  "the whole device's energy while it was measured: an estimate", .decimals = 6),
    METRIC_FIGURE(gpu_row, gpu_energy_measured_seconds_total, gpu.energy_span_ns, UNIT_MILLIS,
                  "time that the energy covers"),
    METRIC_FIGURE(gpu_row, gpu_energy_measured_tokens_total, gpu.energy_tokens, UNIT_COUNT,
                  "tokens generated in the time that the energy covers"),
    { 0 },
};
/* clang-format on */

static void fill_gpus(struct table *table, const struct scope *scope)
{
    FOR_EACH (gpu, scope->delta->gpus) {
        double joules = figure(gpu->energy_uj) / 1e6;
        *(struct gpu_row *)table_add(table) = (struct gpu_row){
            .gpu = *gpu,
            .name = gpu->name[0] ? gpu->name : gpu->device,
            .busy_pct = 100 * ratio(figure(gpu->busy_ns), figure(gpu->busy_span_ns)),
            .own_busy_pct = 100 * ratio(figure(gpu->own_busy_ns), figure(gpu->own_span_ns)),
            .clock_mhz = figure(gpu->clock_hz) / 1e6,
            .celsius = figure(gpu->temperature_mc) / 1e3,
            .watts = ratio(joules, figure(gpu->energy_span_ns) / 1e9),
            .joules_per_token = ratio(joules, figure(gpu->energy_tokens)),
        };
    }
}

const struct table_class gpus_table = {
    .key = "gpus",
    .panel = "gpu",
    .name_key = "name",
    .row_size = sizeof(struct gpu_row),
    .columns = gpu_columns,
    .heading = "GPUs",
    .fill = fill_gpus,
};
