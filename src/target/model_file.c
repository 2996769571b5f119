#include "target/model_file.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

enum { SMALLEST_MAPPING = 64 << 10, MAX_TRIED = 64, MAX_PARTS_TRIED = 4096 };

/* How the name of each file of a split model ends. */
#define PART_FORMAT "-%05u-of-%05u.gguf"
enum { PART_LENGTH = sizeof "-00001-of-00004.gguf" - 1 };

struct model {
    char path[PATH_MAX]; /* of its first file, from /proc/PID */
    uint64_t bytes;      /* of the files that were found */
    bool is_whole;
    bool has_largest; /* one of its files is the largest that is mapped */
};

struct search {
    const struct process *process;
    struct model best, last;
    uint64_t largest_bytes, largest_inode; /* of the mapped model files */
    int parts_tried;
};

/* Closes `fd`. By its first bytes, because ollama's models have no telling name. */
static uint64_t model_size(int fd, uint64_t *inode)
{
    char magic[4];
    struct stat status;
    bool is_model = fd >= 0 && pread(fd, magic, sizeof magic, 0) == sizeof magic &&
                    (memcmp(magic, "GGUF", 4) == 0 || memcmp(magic, "lmgg", 4) == 0) &&
                    fstat(fd, &status) == 0;
    file_close(&fd);
    *inode = is_model ? status.st_ino : 0;
    return is_model ? (uint64_t)status.st_size : 0;
}

static bool holds_code(const mapping_list *maps, uint64_t inode)
{
    FOR_EACH (mapping, *maps)
        if (mapping->inode == inode && mapping->executable)
            return true;
    return false;
}

/* If `path` names a part of a split model, makes it name the first, and returns their number. */
static unsigned name_first_part(char *path)
{
    char *ending = strlen(path) > PART_LENGTH ? strchr(path, '\0') - PART_LENGTH : NULL;
    char part[6], parts[6];
    int length = 0;
    if (!ending || sscanf(ending, "-%5[0-9]-of-%5[0-9].gguf%n", part, parts, &length) != 2 ||
        length != PART_LENGTH)
        return 0;
    unsigned count = (unsigned)strtoul(parts, NULL, 10);
    text_format(ending, PART_LENGTH + 1, PART_FORMAT, 1u, count);
    return count;
}

/* By name, since a part that went to a GPU or holds no tensor is not mapped. */
static void add_parts(struct search *search, struct model *model, unsigned parts)
{
    char path[PATH_MAX + 16];
    uint64_t size = 1, inode;
    for (unsigned part = 1; size && part <= parts; part++) {
        snprintf(path, sizeof path, "%.*s" PART_FORMAT, (int)(strlen(model->path) - PART_LENGTH),
                 model->path, part, parts);
        size = search->parts_tried++ < MAX_PARTS_TRIED
                   ? model_size(file_open_regular(search->process->dir, path, 0), &inode)
                   : 0;
        model->bytes += size;
        model->has_largest |= size && inode == search->largest_inode;
    }
    model->is_whole = size;
}

/* Makes search->last the model that a file of this size belongs to. */
static void measure(struct search *search, const char *path, uint64_t size)
{
    struct model model = { .is_whole = true };
    memcpy(model.path, path, sizeof model.path);
    unsigned parts = name_first_part(model.path);
    if (parts && strcmp(model.path, search->last.path) == 0)
        return;
    if (parts)
        add_parts(search, &model, parts);
    model.bytes = MAX(model.bytes, size);
    search->last = model;
}

static void path_from_proc(char path[PATH_MAX], const char *its_path)
{
    snprintf(path, PATH_MAX, "%s/%.4000s", its_path[0] == '/' ? "root" : "cwd", its_path);
}

static void search_mappings(struct search *search, const mapping_list *maps)
{
    uint64_t last_inode = 0, size, inode;
    int tried = 0;
    char path[PATH_MAX] = "";
    FOR_EACH (mapping, *maps) {
        if (mapping->end - mapping->start < SMALLEST_MAPPING || mapping->inode == last_inode)
            continue;
        last_inode = mapping->inode;
        if (holds_code(maps, mapping->inode) || tried++ >= MAX_TRIED ||
            !(size = model_size(mapping_open(search->process, mapping), &inode)))
            continue;
        if (size > search->largest_bytes) {
            search->largest_bytes = size;
            search->largest_inode = inode;
        }
        path_from_proc(path, mapping->path);
        measure(search, path, size);
        if (search->last.bytes > search->best.bytes)
            search->best = search->last;
    }
}

/* A download cache links the parts' names to nameless files, and the mappings show only those. */
static void search_arguments(struct search *search)
{
    char arguments[8192], path[PATH_MAX] = "";
    uint64_t size, inode;
    int tried = 0;
    ssize_t length = file_read(search->process->dir, "cmdline", arguments, sizeof arguments);
    for (const char *at = arguments; at < arguments + length; at += strlen(at) + 1) {
        const char *value = at[0] == '-' && strchr(at, '=') ? strchr(at, '=') + 1 : at;
        path_from_proc(path, value);
        if (value[0] == '-' || (search->largest_bytes && !name_first_part(path)) ||
            tried++ >= MAX_TRIED ||
            !(size = model_size(file_open_regular(search->process->dir, path, 0), &inode)))
            continue;
        measure(search, path, size);
        if (search->last.bytes > search->best.bytes &&
            (!search->largest_bytes || search->last.has_largest))
            search->best = search->last;
    }
}

bool model_file_find(const struct process *process, const mapping_list *maps,
                     struct model_file *file)
{
    struct search search = { .process = process };
    search_mappings(&search, maps);
    search_arguments(&search);
    memcpy(file->path, search.best.path, sizeof file->path);
    file->bytes = search.best.is_whole ? search.best.bytes : 0;
    file->is_mapped = search.largest_bytes;
    return search.best.bytes;
}
