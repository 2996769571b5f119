#include "sensors/places.h"

#include <fnmatch.h>

#include "target/image.h"
#include "util/clock.h"
#include "util/text.h"

/* A library may come to lie where another was. */
#define MAPS_LAST_NS (5 * NS_PER_S)

enum { MAX_LIBRARIES = 128 };

/* An OpenMP runtime does next to nothing but wait, and is often stripped. */
static const char *const spinning_libraries[] = { "libgomp*", "libomp*", "libiomp*" };

static const char *const spinning_functions[] = {
    "ggml_barrier",
    "ggml_graph_compute_secondary_thread", /* the thread pool's polling is inlined here */
    "ggml_graph_compute_*_for_work",
    "blas_thread_server", /* OpenBLAS's pool */
    "*sched_yield",
    /* OpenMP, linked statically */
    "gomp_*barrier_wait*",
    "gomp_thread_start",
    "*__kmp_*wait*",
    "*__kmp_*barrier*",
    "*kmp_flag*::wait",
};

static bool matches(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

bool function_spins(const struct function *function)
{
    return matches(function->library, spinning_libraries, COUNT_OF(spinning_libraries)) ||
           matches(function->name, spinning_functions, COUNT_OF(spinning_functions));
}

/* The last samples of a process are named by the last maps that it had. */
static void refresh(struct places *places, const struct process *process)
{
    mapping_list maps = { 0 };
    if (maps_read(process, &maps) && maps.count) {
        maps_free(&places->maps);
        places->maps = maps;
    }
    places->is_fresh = true;
}

void places_begin(struct places *places, const struct process *process, uint64_t now_ns)
{
    places->is_fresh = false;
    if (now_ns < places->stale_at_ns)
        return;
    places->stale_at_ns = now_ns + MAPS_LAST_NS;
    places->has_misses = false;
    refresh(places, process);
}

static const struct mapping *find_mapping(const struct places *places, uint64_t address)
{
    FOR_EACH (mapping, places->maps)
        if (mapping->executable && mapping->start <= address && address < mapping->end)
            return mapping;
    return NULL;
}

static void free_libraries(struct places *places)
{
    FOR_EACH (library, places->libraries)
        symbols_free(&library->symbols);
    LIST_FREE(places->libraries);
}

static const struct symbols *find_symbols(struct places *places, const struct process *process,
                                          const struct mapping *mapping, uint64_t offset)
{
    FOR_EACH (library, places->libraries)
        if (library->device == mapping->device && library->inode == mapping->inode &&
            library->offset == mapping->offset)
            return &library->symbols;
    if (places->libraries.count == MAX_LIBRARIES)
        free_libraries(places);
    struct library *library = LIST_ADD(places->libraries);
    *library = (struct library){ .device = mapping->device,
                                 .inode = mapping->inode,
                                 .offset = mapping->offset };
    int fd = mapping_open(process, mapping);
    uint64_t base = fd < 0 ? 0 : image_base(fd, &places->maps, mapping);
    symbols_load(&library->symbols, fd, base, offset, mapping->path);
    return &library->symbols;
}

uint64_t places_name(struct places *places, const struct process *process, uint64_t address,
                     struct function *function)
{
    const struct mapping *mapping = find_mapping(places, address);
    if (!mapping && !places->is_fresh && !places->has_misses) {
        refresh(places, process);
        mapping = find_mapping(places, address);
        places->has_misses = !mapping;
    }
    if (!mapping) { /* the vDSO, or code made at run time */
        TEXT_SET(function->name, "[no file]");
        TEXT_SET(function->library, "");
        return 1;
    }
    uint64_t offset = address - mapping->start + mapping->offset;
    uint64_t bytes = symbols_name(find_symbols(places, process, mapping, offset), offset, function);
    return MIN(bytes, mapping->end - address);
}

void places_free(struct places *places)
{
    free_libraries(places);
    maps_free(&places->maps);
    *places = (struct places){ 0 };
}
