#include "sensors/gpu/drm.h"

#include <string.h>

#include "sensors/sensor.h"
#include "util/text.h"

/* Where one prefix starts another, the longer comes first. */
static const struct key {
    const char *prefix;
    size_t offset;
} keys[] = {
    { "drm-engine-capacity-", offsetof(struct drm_unit, capacity) },
    { "drm-engine-", offsetof(struct drm_unit, busy_ns) },
    { "drm-cycles-", offsetof(struct drm_unit, cycles) },
    { "drm-total-cycles-", offsetof(struct drm_unit, total_cycles) },
    { "drm-maxfreq-", offsetof(struct drm_unit, top_hz) },
    { "drm-resident-", offsetof(struct drm_unit, resident_bytes) },
    { "drm-memory-", offsetof(struct drm_unit, resident_bytes) }, /* amdgpu's older name for it */
};

static const struct {
    const char *suffix;
    uint64_t factor;
} scales[] = {
    { " KiB", 1 << 10 },
    { " MiB", 1 << 20 },
    { " KHz", 1000 },
    { " MHz", 1000000 },
};

static uint64_t parse_scaled(const char *value)
{
    uint64_t number = sensor_parse_number(value);
    for (size_t i = 0; i < COUNT_OF(scales); i++)
        if (text_ends_with(value, scales[i].suffix) &&
            __builtin_mul_overflow(number, scales[i].factor, &number))
            return UNKNOWN;
    return number;
}

struct drm_unit *drm_unit(struct drm_client *client, const char *name)
{
    for (size_t i = 0; i < client->count; i++)
        if (strcmp(client->units[i].name, name) == 0)
            return &client->units[i];
    return NULL;
}

static void set_figure(struct drm_client *client, const struct key *key, const char *name,
                       const char *value)
{
    struct drm_unit blank = { "", UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, 1, UNKNOWN };
    TEXT_SET(blank.name, name);
    struct drm_unit *unit = drm_unit(client, blank.name);
    if (!unit && client->count < DRM_MAX_UNITS) {
        unit = &client->units[client->count++];
        *unit = blank;
    }
    if (unit)
        *(uint64_t *)((char *)unit + key->offset) = parse_scaled(value);
}

static void parse_line(struct drm_client *client, const char *name, const char *value)
{
    if (strcmp(name, "drm-driver") == 0)
        TEXT_SET(client->driver, value);
    else if (strcmp(name, "drm-pdev") == 0)
        TEXT_SET(client->device, value + (text_starts_with(value, "0000:") ? 5 : 0));
    else if (strcmp(name, "drm-client-id") == 0)
        client->id = sensor_parse_number(value);
    for (const struct key *key = keys; key < keys + COUNT_OF(keys); key++) {
        if (text_starts_with(name, key->prefix)) {
            set_figure(client, key, name + strlen(key->prefix), value);
            return;
        }
    }
}

bool drm_parse(char *text, struct drm_client *client)
{
    *client = (struct drm_client){ .id = UNKNOWN };
    for (char *line; (line = strsep(&text, "\n"));) {
        const char *name = strsep(&line, ":");
        if (line)
            parse_line(client, name, line + strspn(line, " \t"));
    }
    return client->driver[0] && client->id != UNKNOWN;
}
