/* The fdinfo of a DRM file, as the kernel's Documentation/gpu/drm-usage-stats.rst lays it out. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { DRM_MAX_UNITS = 24 };

/* An engine or a region of memory. What the driver does not tell is UNKNOWN. */
struct drm_unit {
    char name[24];
    uint64_t busy_ns, cycles, total_cycles, top_hz;
    uint64_t capacity; /* how many engines go by this name */
    uint64_t resident_bytes;
};

struct drm_client {
    char driver[16], device[16];
    uint64_t id;
    struct drm_unit units[DRM_MAX_UNITS];
    size_t count;
};

/* Changes the text. False if it is not a DRM client's. */
bool drm_parse(char *text, struct drm_client *client);

/* Null if the client has none of that name. */
struct drm_unit *drm_unit(struct drm_client *client, const char *name);
