/* What to call a GPU whose driver does not name it. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* From its folder in sysfs: by the system's list of PCI ids, or by the device tree. */
void gpu_name(int folder, char *name, size_t size);

/* Looks an id such as "1002:744C" up in a pci.ids file. */
bool gpu_name_in(FILE *ids, const char *id, char *name, size_t size);
