#include "measure/inject/got.h"

#include "util/text.h"

static uint64_t word_at(int memory, uint64_t address)
{
    uint64_t word;
    return address && memory_read(memory, address, &word, sizeof word) ? word : 0;
}

static bool is_switched(const struct watched_slot *watched, int memory, const struct region *region)
{
    return region->code &&
           word_at(memory, watched->slot.address) == region->entries[watched->slot.import];
}

static bool is_unwinders(int import)
{
    return import >= HOOKED_COUNT;
}

/* The function that calls through the slot reach, or 0 if that is not certain: someone else has
 * redirected it, or the loader has yet to choose among several. */
static uint64_t target_of(const struct got *got, const struct watched_slot *watched)
{
    uint64_t only = 0;
    int definitions = 0;
    FOR_EACH (object, got->objects) {
        uint64_t definition = object->defines[watched->slot.import];
        if (definition && definition == watched->seen)
            return definition;
        definitions += definition != 0;
        only = definition ? definition : only;
    }
    bool is_unbound = watched->slot.is_lazy && watched->seen >= watched->object->code.start &&
                      watched->seen < watched->object->code_end;
    return is_unbound && definitions == 1 ? only : 0;
}

/* The hook passes all calls of a function to one place, which is fixed while a slot is switched. */
static uint64_t real_of(const struct got *got, int import, int memory, const struct region *region)
{
    uint64_t real = 0;
    FOR_EACH (watched, got->slots) {
        if (watched->slot.import != import)
            continue;
        if (is_switched(watched, memory, region))
            return word_at(memory, region->reals[import]);
        real = real ? real : target_of(got, watched);
    }
    return real;
}

static bool check(const struct got *got, int memory, const struct region *region,
                  struct error *error)
{
    bool has_graphs = false;
    FOR_EACH (watched, got->slots) {
        int import = watched->slot.import;
        uint64_t target = target_of(got, watched);
        bool is_ours = is_switched(watched, memory, region);
        has_graphs |= import == HOOKED_ggml_graph_compute ||
                      import == HOOKED_ggml_cpu_extra_compute_forward ||
                      import == HOOKED_ggml_backend_sched_graph_compute_async;
        /* A null is a weak function that is absent. */
        if (is_ours || !watched->seen)
            continue;
        if (target && target != real_of(got, import, memory, region))
            return fail(error, "the process has several copies of %s", import_names[import]);
        if (!target && is_unwinders(import))
            return fail(error,
                        "exceptions might not pass the hook: where %.64s calls %s is not certain",
                        text_base_name(watched->object->code.path), import_names[import]);
    }
    return has_graphs || fail(error, STATIC_ENGINE);
}

static uint64_t seen_before(const struct got *old, uint64_t address)
{
    FOR_EACH (watched, old->slots)
        if (watched->slot.address == address)
            return watched->seen;
    return 0;
}

bool got_read(struct got *got, const struct process *process, int memory,
              const struct region *region, struct error *error)
{
    struct got old = { .slots.any = got->slots.any };
    got->slots.any = (struct list){ 0 };
    objects_read(&got->objects, process, memory);
    FOR_EACH (object, got->objects) {
        FOR_EACH (slot, object->slots) {
            struct watched_slot *watched = LIST_ADD(got->slots);
            *watched = (struct watched_slot){ object, *slot, word_at(memory, slot->address) };
            if (region->code && watched->seen == region->entries[slot->import])
                watched->seen = seen_before(&old, slot->address);
        }
    }
    got_free(&old);
    return check(got, memory, region, error);
}

bool got_has_changed(const struct got *got, int memory, const struct region *region)
{
    FOR_EACH (watched, got->slots) {
        uint64_t now = word_at(memory, watched->slot.address);
        if (now != watched->seen && !is_switched(watched, memory, region))
            return true;
    }
    return false;
}

bool got_is_switched(const struct got *got, int memory, const struct region *region)
{
    FOR_EACH (watched, got->slots)
        if (target_of(got, watched) && !is_switched(watched, memory, region))
            return false;
    return true;
}

/* The value is read just before, because the slot's library may have been unloaded. */
static bool replace(int memory, uint64_t address, uint64_t from, uint64_t to)
{
    return word_at(memory, address) == from && memory_write(memory, address, &to, sizeof to);
}

bool got_switch(struct got *got, int memory, const struct region *region, struct error *error)
{
    for (int import = IMPORTS; import-- > 0;) {
        uint64_t real = real_of(got, import, memory, region);
        uint64_t old = word_at(memory, region->reals[import]);
        if (real && real != old && !replace(memory, region->reals[import], old, real))
            return fail(error, "the engine's memory cannot be written");
        FOR_EACH (watched, got->slots) {
            uint64_t address = watched->slot.address;
            if (watched->slot.import != import || !real || target_of(got, watched) != real ||
                replace(memory, address, watched->seen, region->entries[import]) ||
                !is_unwinders(import))
                continue;
            /* The loader may have bound it since. */
            if (!replace(memory, address, real, region->entries[import]) &&
                !is_switched(watched, memory, region))
                return fail(error, "the engine is loading or unloading a library; try again");
        }
    }
    return true;
}

void got_restore(const struct got *got, int memory, const struct region *region)
{
    FOR_EACH (watched, got->slots) {
        int import = watched->slot.import;
        uint64_t was = watched->seen ? watched->seen : word_at(memory, region->reals[import]);
        if (!is_unwinders(import) && was)
            replace(memory, watched->slot.address, region->entries[import], was);
    }
}

void got_free(struct got *got)
{
    objects_free(&got->objects);
    LIST_FREE(got->slots);
}
