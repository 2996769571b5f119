#include "target/stripped.h"

bool stripped_functions(struct image *image, void (*visit)(const struct symbol *, void *context),
                        void *context)
{
    (void)visit, (void)context;
    uint64_t address;
    return image_find_string(image, "cplan->n_threads > 0", &address);
}
