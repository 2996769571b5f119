#include "measure/memory/space.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "target/maps.h"
#include "util/file.h"
#include "util/text.h"

enum { MOST_BYTES = 1 << 29, MOST_REGIONS = 1 << 16, CALL_BYTES = 1024, SAMPLED_RUN = 64 };

static enum region_kind kind_of(const struct mapping *mapping, const char *permissions,
                                const char *model_file)
{
    if (permissions[0] != 'r' || text_starts_with(mapping->path, "/dev/"))
        return REGION_OTHER;
    if (permissions[3] == 's')
        return mapping->inode && (text_ends_with(mapping->path, ".gguf") ||
                                  strcmp(text_base_name(mapping->path), model_file) == 0)
                   ? REGION_MODEL
                   : REGION_OTHER;
    if (mapping->inode)
        return mapping->executable ? REGION_CODE : REGION_DATA;
    if (permissions[1] != 'w')
        return REGION_OTHER;
    return strcmp(mapping->path, "[heap]") == 0 ? REGION_HEAP : REGION_ANONYMOUS;
}

static void read_regions(struct space *space, FILE *maps, const char *model_file)
{
    char *line = NULL;
    size_t size = 0;
    while (space->regions.count < MOST_REGIONS && getline(&line, &size, maps) > 0) {
        struct mapping mapping = { 0 };
        mapping_parse(line, &mapping);
        if (!mapping.path)
            continue;
        enum region_kind kind = kind_of(&mapping, line + strcspn(line, " ") + 1, model_file);
        struct region *last = space->regions.at ? &space->regions.at[space->regions.count - 1] : 0;
        /* mlock and madvise split a mapping. */
        if (last && last->kind == kind && last->end == mapping.start)
            last->end = mapping.end;
        else if (kind != REGION_OTHER)
            *LIST_ADD(space->regions) = (struct region){ mapping.start, mapping.end, kind };
    }
    free(line);
}

struct space *space_open(const struct process *process, const char *model_file)
{
    int fd = openat(process->dir, "maps", O_RDONLY | O_CLOEXEC);
    FILE *maps = fd < 0 ? NULL : fdopen(fd, "r");
    if (!maps) {
        file_close(&fd);
        return NULL;
    }
    struct space *space = xcalloc(1, sizeof *space);
    space->memory = openat(process->dir, "mem", O_RDONLY | O_CLOEXEC);
    space->pagemap = openat(process->dir, "pagemap", O_RDONLY | O_CLOEXEC);
    space->page = (uint64_t)getpagesize();
    space->allowance = MOST_BYTES;
    read_regions(space, maps, model_file);
    fclose(maps);
    return space;
}

void space_close(struct space *space)
{
    if (!space)
        return;
    file_close(&space->memory);
    file_close(&space->pagemap);
    LIST_FREE(space->regions);
    explicit_bzero(space->window, sizeof space->window); /* it may hold a prompt or a key */
    free(space);
}

/* Android keeps a tag in the top byte. */
static uint64_t untagged(uint64_t address)
{
    return address << 8 >> 8;
}

static int compare_region(const void *key, const void *item)
{
    const struct region *region = item;
    uint64_t address = *(const uint64_t *)key;
    return (address >= region->end) - (address < region->start);
}

static const struct region *region_at(const struct space *space, uint64_t address)
{
    return space->regions.count ? bsearch(&address, space->regions.at, space->regions.count,
                                          sizeof *space->regions.at, compare_region)
                                : NULL;
}

enum region_kind space_kind(const struct space *space, uint64_t address)
{
    const struct region *region = region_at(space, untagged(address));
    return region ? region->kind : REGION_OTHER;
}

static size_t read_at(struct space *space, int fd, void *to, size_t size, uint64_t offset)
{
    space->allowance -= (int64_t)size + CALL_BYTES;
    ssize_t length = space->allowance < 0 ? 0 : pread(fd, to, size, (off_t)offset);
    return length < 0 ? 0 : (size_t)length;
}

/* It reads the entries of `ahead` pages, if it has to read any. */
static bool is_resident(struct space *space, uint64_t address, uint64_t ahead)
{
    uint64_t number = address / space->page;
    if (number - space->first_entry >= space->entry_count) {
        space->first_entry = number;
        space->entry_count = read_at(space, space->pagemap, space->entries,
                                     MIN(ahead, PAGEMAP_WINDOW) * 8, number * 8) /
                             8;
    }
    return space->entry_count && space->entries[number - space->first_entry] >> 63;
}

/* The window grows while the reads follow each other. */
static void move_window(struct space *space, uint64_t address, size_t size)
{
    const struct region *region = region_at(space, address);
    bool follows = address - space->window_start < space->window_size + CALL_BYTES;
    uint64_t wanted = MAX(follows ? MIN(2 * space->window_size, SPACE_WINDOW) : 0, size);
    uint64_t end = region ? MIN(address + wanted, region->end) : address;
    if (region && (region->kind == REGION_ANONYMOUS || region->kind == REGION_HEAP))
        for (uint64_t at = address; at < end; at += space->page - at % space->page)
            if (!is_resident(space, at, follows ? PAGEMAP_WINDOW : SAMPLED_RUN))
                end = at;
    space->window_start = address;
    space->window_size =
        end > address ? read_at(space, space->memory, space->window, end - address, address) : 0;
}

const void *space_view(struct space *space, uint64_t address, size_t size)
{
    address = untagged(address);
    if (address < space->window_start || address + size > space->window_start + space->window_size)
        move_window(space, address, MIN(size, SPACE_WINDOW));
    uint64_t offset = address - space->window_start;
    return offset + size <= space->window_size ? space->window + offset : NULL;
}

bool space_read(struct space *space, void *to, size_t size, uint64_t address)
{
    const void *bytes = space_view(space, address, size);
    if (bytes)
        memcpy(to, bytes, size);
    return bytes;
}

uint64_t space_next_resident(struct space *space, uint64_t address, uint64_t end)
{
    while (address < end && !is_resident(space, address, (end - address) / space->page + 1))
        address = space->allowance > 0 ? address + space->page : end;
    return address;
}

uint64_t space_resident(struct space *space, uint64_t address, uint64_t size, uint64_t stride)
{
    uint64_t start = untagged(address), end = start + size, seen = 0, resident = 0;
    uint64_t run = SAMPLED_RUN * space->page;
    for (uint64_t from = start; from < end && space->allowance > 0; from += stride * run) {
        for (uint64_t at = from, next; at < MIN(from + run, end); at = next) {
            next = MIN(at + space->page - at % space->page, MIN(from + run, end));
            uint64_t ahead = stride > 1 ? SAMPLED_RUN + 1 : (end - at) / space->page + 2;
            resident += is_resident(space, at, ahead) ? next - at : 0;
            seen += next - at;
        }
    }
    return seen ? (uint64_t)((double)size * ((double)resident / (double)seen)) : 0;
}
