/* The engine's own use of one DRM device, from the fdinfo of its descriptors. */
#pragma once

#include "sensors/gpu/drm.h"
#include "sensors/sensor.h"

typedef LIST_OF(struct drm_client) client_list;

struct drm_usage {
    fd_list infos;
    client_list clients;
    LIST_OF(struct reading) rows; /* busy times outlast the clients that added to them */
    uint64_t last_ns;
};

/* Since the last read. NAN is what the driver does not tell. */
struct drm_share {
    double busy; /* from 0 to 1, of each client's busiest part */
    double bytes;
};

struct drm_share drm_usage_read(struct drm_usage *usage, uint64_t now_ns);

/* A row of the device panel for each part that has been used. */
void drm_usage_add_readings(const struct drm_usage *usage, struct snapshot *snapshot);

void drm_usage_free(struct drm_usage *usage);
