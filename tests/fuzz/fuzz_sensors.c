/* The sensors' text parsers, and the demangling of a library's names. */
#include <stdlib.h>
#include <string.h>

#include "sensors/cgroup_path.h"
#include "sensors/gpu/drm.h"
#include "sensors/sensor.h"
#include "sensors/symbols.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The text is both the process's `cgroup` file and the table of mounts. */
static void locate(char *text)
{
    FILE *mountinfo = fmemopen(text, strlen(text) + 1, "r");
    struct cgroup_path path;
    for (bool more = cgroup_locate(text, mountinfo, "cpu", &path); more;
         more = cgroup_ascend(&path))
        if (strlen(path.folder) < path.mount_length ||
            strstr(path.folder + path.mount_length, "/../"))
            abort();
    fclose(mountinfo);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size), name[128];
    cpu_set_t cpus;
    sensor_parse_cpus(text, &cpus);
    sensor_parse_number(text);
    locate(text);
    if (strlen(text) < 1024)
        symbols_demangle(name, sizeof name, text);
    struct drm_client client;
    if (drm_parse(text, &client) && client.count > DRM_MAX_UNITS)
        abort();
    free(text);
    return 0;
}
