/* Whether the machine has a graphics card that would outrun its CPU. A GPU that shares the CPU's
 * memory has the same limit, and so does not count. */
#include <string.h>

#include "sensors/sensor.h"
#include "util/file.h"
#include "util/text.h"

/* A smaller one is an APU's share of the machine's memory, or holds no model. */
#define LEAST_OWN_BYTES 3e9

struct cards {
    char maker[16];
};

static const struct maker {
    const char *name, *id, *drivers[2];
} makers[] = {
    { "NVIDIA", "0x10de", { "nvidia", "nouveau" } },
    { "AMD", "0x1002", { "amdgpu", "amdgpu" } },
    { "Intel", "0x8086", { "i915", "xe" } },
};

/* None of these files wakes a card. */
static void see_card(struct cards *cards, int folder)
{
    char id[16], driver[16], slot[16];
    sensor_value(folder, "vendor", "", id, sizeof id);
    sensor_value(folder, "uevent", "DRIVER=", driver, sizeof driver);
    sensor_value(folder, "uevent", "PCI_SLOT_NAME=", slot, sizeof slot);
    /* Intel's are built in, unless they are behind a bridge. */
    bool is_built_in = text_starts_with(slot, "0000:00:02.") || !slot[0];
    bool is_small = figure(sensor_number_at(folder, "mem_info_vram_total")) < LEAST_OWN_BYTES;
    for (const struct maker *maker = makers; maker < makers + COUNT_OF(makers); maker++)
        if ((strcmp(id, maker->id) == 0 || strcmp(driver, maker->drivers[0]) == 0 ||
             strcmp(driver, maker->drivers[1]) == 0) &&
            !is_small && !(is_built_in && strcmp(maker->name, "Intel") == 0) &&
            strcmp(driver, "vfio-pci") != 0 && strcmp(driver, "radeon") != 0)
            TEXT_SET(cards->maker, maker->name);
}

static void attach(void *state, const struct scene *scene)
{
    for (struct entry node = sensor_entries(scene->sysfs, "class/drm", "*"); sensor_next(&node);) {
        if (strchr(node.name, '-')) /* a card's connector */
            continue;
        int folder = sensor_open(node.fd, "device/");
        see_card(state, folder);
        file_close(&folder);
    }
    /* A card with no driver, or NVIDIA's in a server, has no DRM node. */
    for (struct entry device = sensor_entries(scene->sysfs, "bus/pci/devices", "*");
         sensor_next(&device);) {
        char class[16];
        sensor_value(device.fd, "class", "", class, sizeof class);
        if (text_starts_with(class, "0x03"))
            see_card(state, device.fd);
    }
}

static void read_cards(void *state, struct scene *scene, struct snapshot *snapshot)
{
    (void)scene;
    TEXT_SET(snapshot->machine.gpu_maker, ((const struct cards *)state)->maker);
}

const struct sensor cards_sensor = { sizeof(struct cards), attach, NULL, read_cards, NULL };
