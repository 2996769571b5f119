/* What the sensors have in common. Each fills its own figures, and leaves the rest UNKNOWN. */
#pragma once

#include <dirent.h>
#include <sched.h>

#include "model/snapshot.h"
#include "sensors/topology.h"
#include "sensors/tracepoints.h"
#include "target/process.h"

/* What is being watched. The sensors that are read first fill the last part for the others. */
struct scene {
    int sysfs, procfs; /* folders */
    const struct process *process;
    tracepoint_list events;
    uint64_t interval_ns;
    bool wants_functions, measures_bandwidth;

    uint64_t now_ns;
    uint64_t busiest_core;
    struct topology topology; /* of the CPUs that the engine may use */
    bool is_idle, is_starved; /* since the last read; the second, of a core */
    bool uses_gpu;
    uint64_t cgroup_kills; /* for lack of memory, since the last read; UNKNOWN once it is removed */
};

/* The state starts zeroed for each process. Any function but `read` may be null. */
struct sensor {
    size_t state_size;
    void (*attach)(void *state, const struct scene *scene);
    void (*adjust)(void *state, const struct scene *scene); /* to wants_functions */
    void (*read)(void *state, struct scene *scene, struct snapshot *snapshot);
    void (*detach)(void *state);
};

extern const struct sensor cores_sensor, memory_sensor, cgroup_sensor, clock_sensor, thermal_sensor,
    gpu_sensor, events_sensor, functions_sensor, neighbours_sensor, bandwidth_sensor, cards_sensor,
    oom_sensor;

/* "/sys", or the folder that GGMLTOP_SYSFS names in its place. */
const char *sensor_sysfs(void);

/* A file that is read again and again stays open, which costs a fifth of opening it anew.
 * Returns -1 for one that is missing, and the readers take that too. */
PRINTF_LIKE(2) int sensor_open(int dir, const char *format, ...);
bool sensor_text(int fd, char *text, size_t size);
uint64_t sensor_number(int fd);

/* For a file that is read once. */
PRINTF_LIKE(2) uint64_t sensor_number_at(int dir, const char *format, ...);

/* What follows `key` on the line of a file that starts with it. Empty if there is none. */
void sensor_value(int dir, const char *path, const char *key, char *value, size_t size);

/* The digits that a text starts with; UNKNOWN for "max", "-1" and the like. */
uint64_t sensor_parse_number(const char *text);

/* Reads a list such as "0-3,8". */
void sensor_parse_cpus(const char *text, cpu_set_t *cpus);

struct entry {
    DIR *folder;
    const char *pattern, *name;
    int fd; /* open until the next step, or -1 */
};

/* A loop over the entries of a folder that fit a shell pattern. It must run to its end. */
struct entry sensor_entries(int dir, const char *folder, const char *pattern);
bool sensor_next(struct entry *entry);

typedef LIST_OF(int) fd_list;

/* Leaves the list empty. */
void sensor_close_all(fd_list *fds);

/* By how much a total has grown since `last`, which it updates. One that went back has not. */
uint64_t sensor_growth(uint64_t *last, uint64_t now);

/* Add a row to the device panel, unless the figure is UNKNOWN. */
void sensor_add_level(struct snapshot *snapshot, const char *name, const char *unit,
                      uint64_t level);
void sensor_add_count(struct snapshot *snapshot, const char *name, const char *unit,
                      uint64_t count);
