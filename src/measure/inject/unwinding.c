#include "measure/inject/unwinding.h"

#include <elf.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

/* glibc's struct dl_find_object, and struct dl_phdr_info, which is the same everywhere. */
struct found_object {
    uint64_t flags, start, end;
    const void *link_map;
    uint64_t frame_index;
};

struct listed_object {
    uint64_t bias;
    const char *name;
    uint64_t segments;
    uint16_t segment_count;
    uint64_t adds, subs, tls_module, tls_data;
};

typedef int visitor(struct listed_object *object, size_t size, void *context);

struct visit {
    visitor *visit;
    void *context;
    int result;
};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): glibc's name */
EXPORTED int _dl_find_object(uint64_t address, struct found_object *found);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
EXPORTED int dl_iterate_phdr(visitor *visit, void *context);

/* The injector writes it. Here it is read-only. */
EXPORTED struct unwinding ggmltop_unwinding = { .name = "ggmltop-hook" };

int _dl_find_object(uint64_t address, struct found_object *found)
{
    for (int i = 0; i < IMAGES; i++) {
        const struct injected_image *image = &ggmltop_unwinding.images[i];
        if (address >= image->start && address < image->end) {
            *found = (struct found_object){ 0, image->start, image->end, image->link_map,
                                            image->frame_index };
            return 0;
        }
    }
    return ((__typeof__(_dl_find_object) *)ggmltop_unwinding.find_object)(address, found);
}

static int visit_ours(struct listed_object *first, size_t size, void *context)
{
    struct visit *visit = context;
    for (int i = 0; i < IMAGES && !visit->result && size >= offsetof(struct listed_object, adds);
         i++) {
        const struct injected_image *image = &ggmltop_unwinding.images[i];
        int counts = size >= offsetof(struct listed_object, tls_module);
        struct listed_object object = {
            .bias = image->start,
            .name = ggmltop_unwinding.name,
            .segments = image->segments,
            .segment_count = (uint16_t)image->segment_count,
            .adds = counts ? first->adds : 0,
            .subs = counts ? first->subs : 0,
        };
        visit->result =
            visit->visit(&object, size < sizeof object ? size : sizeof object, visit->context);
    }
    return 1;
}

/* Ours come last, and from inside a second listing: unwinders count on the loader's lock. */
int dl_iterate_phdr(visitor *visit, void *context)
{
    __typeof__(dl_iterate_phdr) *real = (__typeof__(real))ggmltop_unwinding.iterate;
    struct visit ours = { visit, context, real(visit, context) };
    if (!ours.result)
        real(visit_ours, &ours);
    return ours.result;
}
