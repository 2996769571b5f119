#include "target/model_name.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

/* ollama keeps manifests/HOST/NAMESPACE/MODEL/TAG beside blobs/sha256-DIGEST. */
enum { HOST, NAMESPACE, MODEL, TAG, LEVELS };
enum { DIGEST_LENGTH = 64, MOST_ENTRIES = 4096, MOST_NAMES = 16, TEXT_BYTES = 1 << 16 };

#define BLOB "/blobs/sha256-"

struct name {
    char text[128];
};

struct walk {
    const char *digest;
    char *text;
    int entries;
    const char *parts[LEVELS];
    LIST_OF(struct name) names;
};

static void try_manifest(struct walk *walk, int folder)
{
    const char *const *parts = walk->parts;
    int fd = file_open_regular(folder, parts[TAG], 0);
    ssize_t size = fd < 0 ? 0 : pread(fd, walk->text, TEXT_BYTES, 0);
    file_close(&fd);
    if (size <= 0 || !memmem(walk->text, (size_t)size, walk->digest, DIGEST_LENGTH) ||
        walk->names.count == MOST_NAMES)
        return;
    /* As ollama does, leave out what is the default. */
    struct name *name = LIST_ADD(walk->names);
    if (strcmp(parts[HOST], "registry.ollama.ai") != 0)
        TEXT_FORMAT(name->text, "%s/%s/%s:%s", parts[HOST], parts[NAMESPACE], parts[MODEL],
                    parts[TAG]);
    else if (strcmp(parts[NAMESPACE], "library") != 0)
        TEXT_FORMAT(name->text, "%s/%s:%s", parts[NAMESPACE], parts[MODEL], parts[TAG]);
    else
        TEXT_FORMAT(name->text, "%s:%s", parts[MODEL], parts[TAG]);
}

/* NOLINTNEXTLINE(misc-no-recursion): four levels */
static void walk_folder(struct walk *walk, int parent, const char *path, int level)
{
    int fd = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (level ? O_NOFOLLOW : 0));
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (!folder) {
        file_close(&fd);
        return;
    }
    for (const struct dirent *entry; walk->entries++ < MOST_ENTRIES && (entry = readdir(folder));) {
        walk->parts[level] = entry->d_name;
        if (entry->d_name[0] != '.' && level == TAG)
            try_manifest(walk, fd);
        else if (entry->d_name[0] != '.')
            walk_folder(walk, fd, entry->d_name, level + 1);
    }
    closedir(folder);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(left, right);
}

static void name_by_ollama(const struct process *process, const char *path, char *name, size_t size)
{
    size_t length = strlen(path), ending = strlen(BLOB) + DIGEST_LENGTH;
    if (length < ending || !text_starts_with(path + length - ending, BLOB))
        return;
    struct walk walk = { .digest = path + length - DIGEST_LENGTH, .text = xcalloc(1, TEXT_BYTES) };
    char *manifests = xasprintf("%.*s/manifests", (int)(length - ending), path);
    walk_folder(&walk, process->dir, manifests, HOST);
    if (walk.names.count)
        qsort(walk.names.at, walk.names.count, sizeof *walk.names.at, compare_names);
    FOR_EACH (found, walk.names) {
        size_t used = strlen(name);
        if (!used || used + 1 + strlen(found->text) < size)
            text_format(name + used, size - used, "%s%s", used ? "," : "", found->text);
    }
    LIST_FREE(walk.names);
    free(manifests);
    free(walk.text);
}

/* The router tells each of its children its own port, and the model's name as their alias. */
static void name_by_router(const struct process *process, char *name, size_t size)
{
    static const char flag[] = "\0--alias";
    if (!process_has_variable(process, ROUTER_VARIABLE))
        return;
    char *text = xcalloc(1, TEXT_BYTES + 1);
    ssize_t length = file_read(process->dir, "cmdline", text, TEXT_BYTES);
    const char *alias = length > 0 ? memmem(text, (size_t)length, flag, sizeof flag) : NULL;
    if (alias)
        text_clean(name, size, alias + sizeof flag, SIZE_MAX);
    explicit_bzero(text, TEXT_BYTES + 1);
    free(text);
}

bool model_name_find(const struct process *process, const char *path, char *name, size_t size)
{
    memset(name, 0, size);
    name_by_ollama(process, path, name, size);
    if (!name[0])
        name_by_router(process, name, size);
    return name[0];
}
