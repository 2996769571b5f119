/* The temperatures that bear on the CPU's clock. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sensors/sensor.h"
#include "util/file.h"
#include "util/text.h"

/* A phone has dozens of zones, and reading one may take a trip to a slow chip. */
enum { MAX_ZONES = 3, MAX_TRIPS = 12, USUAL_TRIP_MC = 85000, ABSURD_MC = 200000 };

/* Parts of a zone's type, the most telling first. Firmware answers for acpitz, slowly. */
static const char *const kinds[] = { "x86_pkg", "k10temp", "coretemp", "skin",  "soc",
                                     "cpu",     "big",     "cluster",  "acpitz" };

struct zone {
    char type[32];
    size_t kind;
    int temperature;
    uint64_t trip_mc;
};

struct thermal {
    LIST_OF(struct zone) zones;
};

/* The lowest temperature at which the kernel starts to slow the CPU. */
static uint64_t read_trip(int folder)
{
    uint64_t lowest = UNKNOWN;
    for (unsigned trip = 0; trip < MAX_TRIPS; trip++) {
        char name[32], type[16];
        snprintf(name, sizeof name, "trip_point_%u_type", trip);
        if (file_read(folder, name, type, sizeof type) <= 0)
            break;
        uint64_t mc = sensor_number_at(folder, "trip_point_%u_temp", trip);
        if (text_starts_with(type, "passive") && mc && mc < ABSURD_MC)
            lowest = MIN(lowest, mc);
    }
    return lowest;
}

static void consider(struct thermal *thermal, int folder, const char *type_file, const char *input)
{
    char type[32];
    sensor_value(folder, type_file, "", type, sizeof type);
    size_t kind = 0;
    while (kind < COUNT_OF(kinds) && !strcasestr(type, kinds[kind]))
        kind++;
    /* On Qualcomm's phones, a zone named just "soc" is the battery's state of charge. */
    if (kind == COUNT_OF(kinds) || strcmp(type, "soc") == 0 || strcmp(type, "socd") == 0)
        return;
    int temperature = sensor_open(folder, "%s", input);
    if (temperature < 0)
        return;
    struct zone *zone = LIST_ADD(thermal->zones);
    *zone = (struct zone){ .kind = kind, .temperature = temperature, .trip_mc = read_trip(folder) };
    TEXT_SET(zone->type, type);
}

static int by_kind(const void *left, const void *right)
{
    const struct zone *a = left, *b = right;
    return a->kind == b->kind ? strcmp(a->type, b->type) : a->kind < b->kind ? -1 : 1;
}

static bool is_fallback(const struct zone *zone)
{
    return zone->kind == COUNT_OF(kinds) - 1;
}

static void attach(void *state, const struct scene *scene)
{
    struct thermal *thermal = state;
    for (struct entry zone = sensor_entries(scene->sysfs, "class/thermal", "thermal_zone*");
         sensor_next(&zone);)
        consider(thermal, zone.fd, "type", "temp");
    bool found = false;
    FOR_EACH (zone, thermal->zones)
        found |= !is_fallback(zone);
    if (!found) /* AMD's CPUs have no zone */
        for (struct entry chip = sensor_entries(scene->sysfs, "class/hwmon", "hwmon*");
             sensor_next(&chip);)
            consider(thermal, chip.fd, "name", "temp1_input");
    if (!thermal->zones.count)
        return;
    struct zone *zones = thermal->zones.at;
    qsort(zones, thermal->zones.count, sizeof *zones, by_kind);
    size_t kept = 1; /* the first of each kind */
    for (size_t i = 1; i < thermal->zones.count; i++) {
        if (kept < MAX_ZONES && zones[i].kind != zones[kept - 1].kind && !is_fallback(&zones[i]))
            zones[kept++] = zones[i];
        else
            file_close(&zones[i].temperature);
    }
    thermal->zones.count = kept;
}

static void read_thermal(void *state, struct scene *scene, struct snapshot *snapshot)
{
    (void)scene;
    const struct thermal *thermal = state;
    int64_t least_margin = INT64_MAX;
    FOR_EACH (zone, thermal->zones) {
        uint64_t mc = sensor_number(zone->temperature);
        if (mc >= ABSURD_MC)
            continue;
        char name[48];
        TEXT_FORMAT(name, "temperature %s", zone->type);
        sensor_add_level(snapshot, name, "millicelsius", mc);
        int64_t margin = (int64_t)MIN(zone->trip_mc, USUAL_TRIP_MC) - (int64_t)mc;
        if (margin < least_margin) {
            least_margin = margin;
            snapshot->machine.temperature_mc = mc;
            snapshot->machine.trip_mc = zone->trip_mc;
        }
    }
}

static void detach(void *state)
{
    struct thermal *thermal = state;
    FOR_EACH (zone, thermal->zones)
        file_close(&zone->temperature);
    LIST_FREE(thermal->zones);
}

const struct sensor thermal_sensor = { sizeof(struct thermal), attach, NULL, read_thermal, detach };
