#include "source/remote/payload.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "util/list.h"
#include "util/text.h"

static const struct architecture {
    const char *name;
    int machine;
} architectures[] = { { "x86_64", EM_X86_64 }, { "aarch64", EM_AARCH64 } };

/* $GGMLTOP_STATIC_DIR, or the installation, or beside this program if it is a static one itself. */
static void find_file(char path[PATH_MAX], const char *architecture)
{
    const char *chosen = getenv("GGMLTOP_STATIC_DIR");
    char *own = realpath("/proc/self/exe", NULL);
    int length = own ? (int)(text_base_name(own) - own) : 0;
    if (chosen && *chosen)
        snprintf(path, PATH_MAX, "%s/ggmltop-%s", chosen, architecture);
    else
        snprintf(path, PATH_MAX, "%.*s%sggmltop-%s", length, own ? own : "",
                 own && text_starts_with(own + length, "ggmltop-") ? "" : "../lib/ggmltop/",
                 architecture);
    free(own);
}

static bool map_file(struct payload *payload, const char *path)
{
    struct stat status;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    payload->size = fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
    void *bytes = mmap(NULL, payload->size, PROT_READ, MAP_PRIVATE, fd, 0);
    payload->bytes = bytes == MAP_FAILED ? NULL : bytes;
    close(fd);
    return true;
}

bool payload_open(struct payload *payload, const char *device, const char *machine,
                  struct error *error)
{
    const struct architecture *architecture = NULL;
    for (size_t i = 0; i < COUNT_OF(architectures); i++)
        if (strcmp(machine, architectures[i].name) == 0)
            architecture = &architectures[i];
    if (!architecture)
        return fail(error,
                    "%s is %s, and there is no ggmltop for that: it needs a 64-bit system, "
                    "x86_64 or aarch64",
                    device, machine);

    char path[PATH_MAX];
    find_file(path, machine);
    if (!map_file(payload, path))
        return fail(error,
                    "no static binary for %s: run scripts/build-static DIR and set "
                    "GGMLTOP_STATIC_DIR=DIR, or install the .deb (%s: %s)",
                    machine, path, strerror(errno));
    const Elf64_Ehdr *header = (const void *)payload->bytes;
    if (!header || payload->size < sizeof *header || memcmp(header, ELFMAG, SELFMAG) != 0 ||
        header->e_machine != architecture->machine) {
        payload_close(payload);
        return fail(error, "%s is no program for %s: build it again with scripts/build-static",
                    path, machine);
    }
    /* Checksums will do: the name tells builds apart in a folder that no attacker can write. */
    TEXT_FORMAT(payload->name, "ggmltop-%08lx%08lx", crc32_z(0, payload->bytes, payload->size),
                adler32_z(1, payload->bytes, payload->size));
    return true;
}

void payload_close(struct payload *payload)
{
    if (payload->bytes)
        munmap((void *)payload->bytes, payload->size);
    payload->bytes = NULL;
}
