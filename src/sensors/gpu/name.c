#include "sensors/gpu/name.h"

#include <string.h>

#include "sensors/sensor.h"
#include "util/text.h"

enum { DIGITS = 4 };

/* A vendor's line is "1002  NAME", and its devices' follow, each after a tab. */
bool gpu_name_in(FILE *ids, const char *id, char *name, size_t size)
{
    bool is_vendor = false;
    for (char line[512]; strlen(id) == 2 * DIGITS + 1 && fgets(line, sizeof line, ids);) {
        if (!strchr("\t#\n", line[0])) {
            is_vendor = strncasecmp(line, id, DIGITS) == 0;
        } else if (is_vendor && line[0] == '\t' &&
                   strncasecmp(line + 1, id + DIGITS + 1, DIGITS) == 0) {
            /* "CHIP [PRODUCT]" */
            const char *bracket = strchr(line, '['), *from = line + 1 + DIGITS;
            from = bracket ? bracket + 1 : from + strspn(from, " ");
            text_clean(name, size, from, strcspn(from, "]\n"));
            return true;
        }
    }
    return false;
}

void gpu_name(int folder, char *name, size_t size)
{
    static const char *const lists[] = { "/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids" };
    char id[16];
    sensor_value(folder, "uevent", "PCI_ID=", id, sizeof id);
    sensor_value(folder, "uevent", id[0] ? "PCI_ID=" : "OF_COMPATIBLE_0=", name, size);
    bool found = !id[0];
    for (size_t i = 0; !found && i < COUNT_OF(lists); i++) {
        FILE *ids = fopen(lists[i], "re");
        found = ids && gpu_name_in(ids, id, name, size);
        if (ids)
            fclose(ids);
    }
}
