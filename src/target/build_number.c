#include "target/build_number.h"

#include <stdlib.h>
#include <string.h>

#include "model/schema.h"
#include "target/image.h"
#include "util/file.h"
#include "util/text.h"

/* The number is a count of git's commits, so a tarball or a shallow clone gives a small one. */
enum { FIRST_BUILD = 1000, LAST_BUILD = 999999, MAX_TRIED = 16 };

static uint64_t if_plausible(uint64_t build)
{
    return build >= FIRST_BUILD && build <= LAST_BUILD ? build : UNKNOWN;
}

static uint64_t from_name(const char *name)
{
    static const char prefix[] = "libllama.so.0.0.";
    return text_starts_with(name, prefix) ? if_plausible(strtoull(name + strlen(prefix), NULL, 10))
                                          : UNKNOWN;
}

/* Closes `fd`. */
static uint64_t from_symbol(int fd)
{
    struct image *image = fd < 0 ? NULL : image_open(fd, 0, &(struct error){ "" });
    uint64_t address;
    uint32_t build = 0;
    if (image && image_find_variable(image, "LLAMA_BUILD_NUMBER", &address))
        image_read(image, address, &build, sizeof build);
    image_close(image);
    file_close(&fd);
    return if_plausible(build);
}

uint64_t build_number_find(const struct process *process, const mapping_list *maps)
{
    uint64_t build = UNKNOWN;
    int tried = 0;
    FOR_EACH (mapping, *maps)
        build = MIN(build, from_name(text_base_name(mapping->path)));
    FOR_EACH (mapping, *maps)
        if (build == UNKNOWN && mapping->executable &&
            text_starts_with(text_base_name(mapping->path), "libllama-") && tried++ < MAX_TRIED)
            build = from_symbol(mapping_open(process, mapping));
    return build != UNKNOWN ? build : from_symbol(file_open_regular(process->dir, "exe", 0));
}
