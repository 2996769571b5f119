/* The GPUs that the engine uses. */
#include "view/tables.h"

struct gpu_row {
    const char *name, *device, *driver, *throttled, *note;
    double busy_pct, own_busy_pct, used_bytes, total_bytes, own_bytes;
    double clock_mhz, celsius, watts, joules_per_token;
};

/* clang-format off */
static const struct column gpu_columns[] = {
    COLUMN(gpu_row, name,         "GPU",       UNIT_TEXT,    12, 0, 0, "its name"),
    COLUMN(gpu_row, device,       "DEVICE",    UNIT_TEXT,    12, 6, 0,
           "its address, or its node in /dev"),
    DATA_COLUMN(gpu_row, driver, UNIT_TEXT, "in the kernel"),
    COLUMN(gpu_row, busy_pct,     "BUSY",      UNIT_PERCENT, 5,  0, COLUMN_OPTIONAL,
           "the share of the time in which it worked, for any program"),
    COLUMN(gpu_row, own_busy_pct, "OWN",       UNIT_PERCENT, 5,  2, COLUMN_OPTIONAL,
           "the same, for the engine alone"),
    COLUMN(gpu_row, used_bytes,   "USED",      UNIT_BYTES,   7,  1, COLUMN_OPTIONAL,
           "of its memory, by any program"),
    COLUMN(gpu_row, total_bytes,  "TOTAL",     UNIT_BYTES,   7,  3, COLUMN_OPTIONAL,
           "all of its memory"),
    COLUMN(gpu_row, own_bytes,    "OWN MEM",   UNIT_BYTES,   7,  5, COLUMN_OPTIONAL,
           "the engine's buffers, in the GPU's memory or the machine's"),
    COLUMN(gpu_row, clock_mhz,    "MHz",       UNIT_COUNT,   4,  3, COLUMN_OPTIONAL, "its clock"),
    COLUMN(gpu_row, celsius,      "TEMP",      UNIT_NUMBER,  4,  2, COLUMN_OPTIONAL,
           "in degrees Celsius"),
    COLUMN(gpu_row, watts,        "WATTS",     UNIT_NUMBER,  5,  2, COLUMN_OPTIONAL,
           "the whole device's power"),
    COLUMN(gpu_row, joules_per_token, "J/TOK", UNIT_NUMBER,  5,  1,
           COLUMN_OPTIONAL | COLUMN_ESTIMATE, "the whole device's energy over the tokens generated"),
    COLUMN(gpu_row, throttled,    "THROTTLED", UNIT_TEXT,    9,  1, COLUMN_OPTIONAL,
           "what holds its clock down: power, current, thermal or other"),
    COLUMN(gpu_row, note,         "NOTE",      UNIT_TEXT,    20, 4, COLUMN_OPTIONAL,
           "why figures are missing"),
    { 0 },
};
/* clang-format on */

static void fill_gpus(struct table *table, const struct scope *scope)
{
    FOR_EACH (gpu, scope->delta->gpus) {
        double joules = figure(gpu->energy_uj) / 1e6;
        *(struct gpu_row *)table_add(table) = (struct gpu_row){
            .name = gpu->name[0] ? gpu->name : gpu->device,
            .device = gpu->device,
            .driver = gpu->driver,
            .throttled = gpu->throttled,
            .note = gpu->why,
            .busy_pct = 100 * ratio(figure(gpu->busy_ns), figure(gpu->busy_span_ns)),
            .own_busy_pct = 100 * ratio(figure(gpu->own_busy_ns), figure(gpu->own_span_ns)),
            .used_bytes = figure(gpu->used_bytes),
            .total_bytes = figure(gpu->total_bytes),
            .own_bytes = figure(gpu->own_bytes),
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
