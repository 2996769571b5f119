#include "sensors/symbols.h"

#include <inttypes.h>
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "target/unwind.h"
#include "util/file.h"
#include "util/text.h"

enum {
    MAX_EXTENTS = 200000, /* of each kind; the functions past it are shown as offsets */
    MAX_MANGLED = 1024,
    BLOCK = 1024, /* code that no table describes is grouped in blocks of this size */
};

struct loading {
    struct symbols *symbols;
    struct image *image;
};

static struct extent *add(const struct loading *loading, extent_list *extents, uint64_t address)
{
    struct symbols *symbols = loading->symbols;
    uint64_t offset;
    if (extents->count >= MAX_EXTENTS || !image_offset_of(loading->image, address, &offset) ||
        offset - symbols->base > UINT32_MAX)
        return NULL;
    struct extent *extent = LIST_ADD(*extents);
    extent->offset = (uint32_t)(offset - symbols->base);
    return extent;
}

static void add_symbol(const struct symbol *symbol, void *context)
{
    const struct loading *loading = context;
    uint64_t name = symbol->name_offset - loading->symbols->base;
    if (!symbol->size || symbol->size > UINT32_MAX || !symbol->name[0] || name > UINT32_MAX)
        return;
    struct extent *extent = add(loading, &loading->symbols->named, symbol->address);
    if (!extent)
        return;
    extent->size = (uint32_t)symbol->size;
    extent->name = (uint32_t)name;
    extent->rank = (uint32_t)strspn(symbol->name, "_"); /* malloc, not __libc_malloc */
}

static void add_unwound(const struct symbol *function, void *context)
{
    const struct loading *loading = context;
    struct extent *extent = add(loading, &loading->symbols->unnamed, function->address);
    if (extent)
        extent->size = (uint32_t)function->size;
}

static int by_offset(const void *left, const void *right)
{
    const struct extent *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return a->rank != b->rank ? (a->rank < b->rank ? -1 : 1)
                              : (a->name > b->name) - (a->name < b->name);
}

static void sort(extent_list *extents)
{
    if (!extents->count)
        return;
    qsort(extents->at, extents->count, sizeof *extents->at, by_offset);
    size_t kept = 1;
    FOR_EACH (extent, *extents)
        if (extent->offset != extents->at[kept - 1].offset)
            extents->at[kept++] = *extent;
    extents->at = xreallocarray(extents->at, kept, sizeof *extents->at);
    extents->count = extents->any.capacity = kept;
}

void symbols_load(struct symbols *symbols, int fd, uint64_t base, uint64_t code_offset,
                  const char *path)
{
    *symbols = (struct symbols){ .fd = fd, .base = base };
    TEXT_SET(symbols->library, text_base_name(path));
    struct error ignored;
    struct loading loading = { symbols, fd < 0 ? NULL : image_open(fd, base, &ignored) };
    if (!loading.image)
        return;
    uint64_t address;
    if (image_address_of(loading.image, code_offset, &address))
        symbols->address_less_offset = address - code_offset;
    image_functions(loading.image, add_symbol, &loading);
    unwind_functions(loading.image, add_unwound, &loading);
    image_close(loading.image);
    sort(&symbols->named);
    sort(&symbols->unnamed);
}

void symbols_free(struct symbols *symbols)
{
    file_close(&symbols->fd);
    LIST_FREE(symbols->named);
    LIST_FREE(symbols->unnamed);
}

/* The extent that holds an offset, or null. Lowers `end` to where another answer begins. */
static const struct extent *find(const extent_list *extents, uint64_t offset, uint64_t *end)
{
    size_t low = 0, high = extents->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (extents->at[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < extents->count)
        *end = MIN(*end, extents->at[low].offset);
    const struct extent *extent = low ? &extents->at[low - 1] : NULL;
    if (!extent || offset - extent->offset >= extent->size)
        return NULL;
    *end = MIN(*end, (uint64_t)extent->offset + extent->size);
    return extent;
}

static bool read_name(const struct symbols *symbols, const struct extent *extent,
                      struct function *function)
{
    char name[MAX_MANGLED];
    ssize_t length =
        pread(symbols->fd, name, sizeof name - 1, (off_t)(symbols->base + extent->name));
    name[MAX(length, 0)] = '\0';
    symbols_demangle(function->name, sizeof function->name, name);
    return function->name[0];
}

uint64_t symbols_name(const struct symbols *symbols, uint64_t offset, struct function *function)
{
    TEXT_SET(function->library, symbols->library);
    uint64_t own = offset - symbols->base, end = UINT64_MAX;
    const struct extent *extent = find(&symbols->named, own, &end);
    if (extent && read_name(symbols, extent, function))
        return end - own;
    extent = extent ? extent : find(&symbols->unnamed, own, &end);
    uint64_t start = extent ? extent->offset : own - own % BLOCK;
    TEXT_FORMAT(function->name, "%s+0x%" PRIx64, symbols->library,
                symbols->base + start + symbols->address_less_offset);
    return extent ? end - own : MIN(end - own, BLOCK - own % BLOCK);
}

struct demangling {
    char text[256];
    size_t length;
    jmp_buf full;
};

/* A short name can stand for gigabytes, so stop when there is enough. Nothing is on the heap. */
static void append(const char *text, size_t length, void *context)
{
    struct demangling *demangling = context;
    size_t taken = MIN(length, sizeof demangling->text - demangling->length);
    memcpy(demangling->text + demangling->length, text, taken);
    demangling->length += taken;
    if (taken < length)
        longjmp(demangling->full, 1);
}

static bool demangle(struct demangling *demangling, const char *name)
{
    if (setjmp(demangling->full))
        return true;
    return cplus_demangle_v3_callback(name, DMGL_ANSI, append, demangling);
}

void symbols_demangle(char *to, size_t size, const char *name)
{
    struct demangling demangling = { 0 };
    if (demangle(&demangling, name))
        text_clean(to, size, demangling.text, demangling.length);
    else
        text_clean(to, size, name, SIZE_MAX);
}
