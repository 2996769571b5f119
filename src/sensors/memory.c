/* The engine's resident memory, page faults and reads from disk, and the memory that is left. */
#include <stdlib.h>
#include <unistd.h>

#include "sensors/sensor.h"
#include "util/file.h"

struct memory {
    int stat, statm, io, meminfo;
    uint64_t minor_faults, major_faults, disk_bytes; /* kept for when the process is gone */
};

static void attach(void *state, const struct scene *scene)
{
    *(struct memory *)state = (struct memory){
        .stat = sensor_open(scene->process->dir, "stat"),
        .statm = sensor_open(scene->process->dir, "statm"),
        .io = sensor_open(scene->process->dir, "io"),
        .meminfo = sensor_open(scene->procfs, "meminfo"),
        .minor_faults = UNKNOWN,
        .major_faults = UNKNOWN,
        .disk_bytes = UNKNOWN,
    };
}

static void read_own_memory(int statm, struct machine *machine)
{
    enum { RESIDENT = 1, SHARED = 2, DATA = 5 };
    char text[160], *at = text;
    uint64_t bytes[DATA + 1];
    sensor_text(statm, text, sizeof text);
    for (size_t i = 0; i < COUNT_OF(bytes); i++)
        bytes[i] = strtoull(at, &at, 10) * (uint64_t)getpagesize();
    if (bytes[RESIDENT] <= bytes[SHARED])
        return;
    machine->writable_bytes = bytes[DATA];
    machine->anonymous_bytes = bytes[RESIDENT] - bytes[SHARED];
}

static void read_memory(void *state, struct scene *scene, struct snapshot *snapshot)
{
    (void)scene;
    struct memory *memory = state;
    struct machine *machine = &snapshot->machine;
    char text[1024];
    struct proc_stat stat;
    if (sensor_text(memory->stat, text, sizeof text) && proc_stat_parse(text, &stat)) {
        sensor_growth(&memory->minor_faults, stat.minor_faults);
        sensor_growth(&memory->major_faults, stat.major_faults);
        /* It reads 0 for a zombie. */
        if (stat.resident_pages)
            machine->resident_bytes = stat.resident_pages * (uint64_t)getpagesize();
    }
    read_own_memory(memory->statm, machine);
    if (sensor_text(memory->io, text, sizeof text))
        sensor_growth(&memory->disk_bytes, proc_labelled(text, "read_bytes:"));
    if (sensor_text(memory->meminfo, text, sizeof text)) {
        /* The kernel counts mapped weights as available, unless they are locked. */
        uint64_t kib = proc_labelled(text, "MemAvailable:"),
                 mapped = proc_labelled(text, "Mapped:");
        mapped -=
            mapped == UNKNOWN ? 0 : MIN((uint64_t)or_zero(proc_labelled(text, "Mlocked:")), mapped);
        if (kib != UNKNOWN && mapped != UNKNOWN)
            machine->available_bytes = (kib - MIN(mapped, kib)) << 10;
    }

    machine->major_faults = memory->major_faults;
    machine->disk_bytes = machine->lifetime_disk_bytes = memory->disk_bytes;
    sensor_add_level(snapshot, "resident memory", "bytes", machine->resident_bytes);
    sensor_add_count(snapshot, "minor faults", "events", memory->minor_faults);
    sensor_add_count(snapshot, "major faults", "events", memory->major_faults);
    sensor_add_count(snapshot, "disk reads", "bytes", memory->disk_bytes);
}

static void detach(void *state)
{
    struct memory *memory = state;
    file_close(&memory->stat);
    file_close(&memory->statm);
    file_close(&memory->io);
    file_close(&memory->meminfo);
}

const struct sensor memory_sensor = { sizeof(struct memory), attach, NULL, read_memory, detach };
