#include "target/engine.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "target/model_file.h"
#include "target/model_name.h"
#include "util/file.h"
#include "util/text.h"

enum { MAX_FILES = 64, MAX_PLAIN_FILES = 16384, MAX_SEARCHED_BYTES = 64 << 20 };

/* With the path, because an inode's number is soon used again. */
static uint64_t identity_of(const struct mapping *mapping)
{
    uint64_t hash = mapping->device * 0x9e3779b97f4a7c15 + mapping->inode + (mapping->offset << 32);
    for (const char *at = mapping->path; *at; at++)
        hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    return hash;
}

static bool is_plain(const plain_files *plain, uint64_t identity)
{
    FOR_EACH (known, *plain)
        if (*known == identity)
            return true;
    return false;
}

static bool is_program(const struct process *process, int fd)
{
    struct stat program, file;
    return fstatat(process->dir, "exe", &program, 0) == 0 && fstat(fd, &file) == 0 &&
           file_is_same(&program, &file);
}

/* Many programs map code that is no ELF file. It only matters when it was meant to be ggml. */
static bool note_problem(struct engine *engine, const struct mapping *mapping, const char *cause)
{
    const char *name = text_base_name(mapping->path);
    if (!strstr(name, "libggml") && !strstr(name, "libllama"))
        return false;
    TEXT_FORMAT(engine->problem, "cannot read %.64s: %s; restart the engine with a whole copy",
                name, cause);
    return true;
}

/* A program of Cosmopolitan's, as it is shipped or after --assimilate, that has ggml's assertions.
 */
static bool is_llamafile(int fd, const struct mapping *mapping)
{
    static const char *const magics[] = { "MZqFpD='", "jartsr='", "\177ELF\2\1\1\11" };
    static const char assertion[] = "cplan->n_threads > 0";
    char piece[32768];
    bool is_portable = false;
    ssize_t size = pread(fd, piece, strlen(magics[0]), 0);
    for (size_t i = 0; i < COUNT_OF(magics); i++)
        is_portable |=
            size == (ssize_t)strlen(magics[i]) && !memcmp(piece, magics[i], (size_t)size);
    for (uint64_t at = 0; is_portable && size > 0 && at < MAX_SEARCHED_BYTES;
         at += sizeof piece - sizeof assertion) {
        size = pread(fd, piece, sizeof piece, (off_t)(mapping->offset + at));
        if (size > 0 && memmem(piece, (size_t)size, assertion, sizeof assertion))
            return true;
    }
    return false;
}

/* False if the file has nothing to do with ggml. */
static bool add_file(struct engine *engine, const struct process *process, const mapping_list *maps,
                     const struct mapping *mapping)
{
    struct engine_file file = { mapping->device, mapping->inode, mapping_open(process, mapping),
                                .mapped = true };
    if (file.fd < 0) {
        note_problem(engine, mapping,
                     errno == ESTALE ? "it was replaced on disk" : strerror(errno));
        return true;
    }
    /* While the loader is at work, code may be mapped from past the end of a file that we know. */
    uint64_t base = image_base(file.fd, maps, mapping);
    FOR_EACH (known, engine->files) {
        if (known->device == file.device && known->inode == file.inode &&
            known->library.base == base) {
            close(file.fd);
            return known->mapped = true;
        }
    }
    struct error error;
    struct image *image = image_open(file.fd, base, &error);
    bool matters = !image && note_problem(engine, mapping, error.text);
    file.is_program = is_program(process, file.fd);
    bool is_hook = image && !file.is_program && image_mentions(image, HOOK_SYMBOL);
    engine->has_hook |= is_hook;
    if (image && !is_hook)
        library_inspect(&file.library, image, file.is_program);
    /* ik_llama.cpp's ggml has this op, and llama.cpp's never had it. */
    file.is_ik =
        image && library_has_ggml(&file.library) && image_mentions(image, "ggml_fused_rms_norm");
    image_close(image);
    if (library_has_ggml(&file.library) && engine->files.count < MAX_FILES) {
        *LIST_ADD(engine->files) = file;
        return true;
    }
    if (is_llamafile(file.fd, mapping)) {
        TEXT_SET(engine->problem, "a llamafile has no ELF symbols, so it cannot be probed: for "
                                  "tokens and ops, unzip its GGUF and serve that with llama.cpp");
        matters = true;
    }
    library_free(&file.library);
    close(file.fd);
    return matters || is_hook;
}

static void add_mapping(struct engine *engine, const struct process *process,
                        const mapping_list *maps, const struct mapping *mapping, plain_files *plain)
{
    /* Only root can open one that is in memory. */
    if (strstr(mapping->path, HOOK_NAME)) {
        engine->has_hook = true;
        return;
    }
    uint64_t identity = identity_of(mapping);
    FOR_EACH (file, engine->files) {
        /* An APK holds several libraries, which only their offsets tell apart. */
        if (file->device == mapping->device && file->inode == mapping->inode &&
            mapping->offset - file->library.base < file->library.extent) {
            file->mapped = true;
            return;
        }
    }
    if (plain->count == MAX_PLAIN_FILES)
        plain->count = 0;
    if (!is_plain(plain, identity) && !add_file(engine, process, maps, mapping))
        *LIST_ADD(*plain) = identity;
}

static void add_up(struct engine *engine, const struct engine_file *file, const char **program)
{
    const struct library *library = &file->library;
    FOR_EACH (site, library->sites) {
        engine->sites |= SITE_BIT(site->kind);
        engine->ops_linked_in |=
            site->kind == SITE_OP && (file->is_program || !library->exports_ops);
    }
    if (library->vocabulary && !engine->vocabulary)
        engine->vocabulary = library->vocabulary;
    engine->layout = MAX(engine->layout, library->layout);
    engine->is_ik |= file->is_ik;
    engine->has_device |= library->has_device;
    engine->is_unoptimised |= library->is_unoptimised;
    if (library->version[0])
        TEXT_SET(engine->version, library->version);
    if (library->simd[0])
        TEXT_SET(engine->simd, library->simd);
    if (library->engine && (!*program || file->is_program))
        *program = library->engine;
    if (library->is_stripped || library->sites.count)
        engine->name = "ggml";
}

/* With none, the last one stays. */
static void find_model(struct engine *engine, const struct process *process,
                       const mapping_list *maps)
{
    struct model_file file;
    char name[sizeof engine->model_file];
    if (!model_file_find(process, maps, &file))
        return;
    engine->model_bytes = file.bytes;
    engine->is_model_mapped = file.is_mapped;
    TEXT_SET(name, text_base_name(file.path));
    if (strcmp(name, engine->model_file) != 0 &&
        !model_name_find(process, file.path, engine->model, sizeof engine->model))
        TEXT_SET(engine->model, name);
    TEXT_SET(engine->model_file, name);
}

void engine_refresh(struct engine *engine, const struct process *process, plain_files *plain)
{
    mapping_list maps = { 0 };
    if (!maps_read(process, &maps) && errno == EACCES)
        TEXT_SET(engine->problem, "the process is another user's: run ggmltop with sudo");
    /* A process that is on its way out has no mappings, and what we know of it stays true. */
    if (!maps.count)
        return;
    engine->problem[0] = '\0';
    FOR_EACH (file, engine->files)
        file->mapped = false;
    FOR_EACH (mapping, maps)
        if (mapping->executable)
            add_mapping(engine, process, &maps, mapping, plain);

    const char *program = NULL;
    engine->sites = 0;
    engine->name = engine->problem[0] ? "ggml" : NULL;
    FOR_EACH (file, engine->files)
        if (file->mapped)
            add_up(engine, file, &program);
    if (engine->name && program)
        engine->name = engine->is_ik ? "ik_llama.cpp" : program;
    /* Since 0.30, ollama's runner is llama.cpp's own server, which only this tells apart. */
    if (engine->name && process_has_variable(process, "LLAMA_MEDIA_MARKER=<__ollama_media_"))
        engine->name = "ollama";
    engine->has_front = engine->name && (strcmp(engine->name, "ollama") == 0 ||
                                         process_has_variable(process, ROUTER_VARIABLE));
    if (engine->name)
        find_model(engine, process, &maps);
    maps_free(&maps);
}

void engine_free(struct engine *engine)
{
    FOR_EACH (file, engine->files) {
        library_free(&file->library);
        close(file->fd);
    }
    LIST_FREE(engine->files);
    *engine = (struct engine){ 0 };
}

const char *engine_why_no_ops(const struct engine *engine)
{
    bool has_site = engine->sites & SITE_BIT(SITE_OP) && engine->sites & SITE_BIT(SITE_GRAPH);
    if (engine->problem[0] && !(has_site && engine->vocabulary))
        return engine->problem;
    if (!engine->name)
        return "this process has no ggml; ggmltop -L lists the ones that have";
    if (engine->is_ik)
        return "ik_llama.cpp's ops cannot be timed: its ggml has no probe site for them, and "
               "another tensor layout; --functions shows where the time goes";
    if (!has_site)
        return "no probe site: this ggml has no ggml_cpu_extra_compute_forward that can be found; "
               "use a build from December 2024 or later, without LTO";
    if (engine->layout == LAYOUT_UNKNOWN)
        return "unknown tensor layout: this ggml's struct ggml_tensor differs; update ggmltop";
    if (!engine->vocabulary)
        return "the op names cannot be read from this ggml's ggml_op_name; update ggmltop";
    return NULL;
}
