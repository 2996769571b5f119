#include "target/model_file.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

enum { SMALLEST_MAPPING = 64 << 10, MAX_TRIED = 64 };

/* Closes `fd`. By its first bytes, because ollama's models have no telling name. */
static uint64_t model_size(int fd)
{
    char magic[4];
    struct stat status;
    bool is_model = fd >= 0 && pread(fd, magic, sizeof magic, 0) == sizeof magic &&
                    (memcmp(magic, "GGUF", 4) == 0 || memcmp(magic, "lmgg", 4) == 0) &&
                    fstat(fd, &status) == 0;
    file_close(&fd);
    return is_model ? (uint64_t)status.st_size : 0;
}

static bool holds_code(const mapping_list *maps, uint64_t inode)
{
    FOR_EACH (mapping, *maps)
        if (mapping->inode == inode && mapping->executable)
            return true;
    return false;
}

void model_file_find(const struct process *process, const mapping_list *maps, char *name,
                     size_t size, uint64_t *bytes)
{
    uint64_t largest = 0, last_inode = 0, found;
    int tried = 0;
    FOR_EACH (mapping, *maps) {
        if (mapping->end - mapping->start < SMALLEST_MAPPING || mapping->inode == last_inode)
            continue;
        last_inode = mapping->inode;
        if (holds_code(maps, mapping->inode) || tried++ >= MAX_TRIED)
            continue;
        if ((found = model_size(mapping_open(process, mapping))) > largest) {
            *bytes = largest = found;
            text_clean(name, size, text_base_name(mapping->path), SIZE_MAX);
        }
    }

    char arguments[8192], path[PATH_MAX];
    ssize_t length = largest ? 0 : file_read(process->dir, "cmdline", arguments, sizeof arguments);
    for (const char *at = arguments; at < arguments + length; at += strlen(at) + 1) {
        const char *value = at[0] == '-' && strchr(at, '=') ? strchr(at, '=') + 1 : at;
        if (value[0] == '-' || tried++ >= 2 * MAX_TRIED)
            continue;
        snprintf(path, sizeof path, "%s/%.4000s", value[0] == '/' ? "root" : "cwd", value);
        if ((found = model_size(file_open_regular(process->dir, path, 0))) > largest) {
            *bytes = largest = found;
            text_clean(name, size, text_base_name(value), SIZE_MAX);
        }
    }
}
