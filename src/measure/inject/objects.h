/* The programs and libraries that a process has loaded, read from its memory: that is what counts,
 * and it is there even when their files are not. */
#pragma once

#include "hook/injection.h"
#include "target/maps.h"

/* The functions whose calls are redirected: the hook's, then those by which unwinders find code. */
enum { IMPORT_FIND_OBJECT = HOOKED_COUNT, IMPORT_ITERATE, IMPORTS };
extern const char *const import_names[IMPORTS];

struct got_slot {
    uint64_t address;
    int import;
    bool is_lazy; /* it may still point at the loader's resolver */
};

struct object {
    struct mapping code;
    uint64_t header;   /* where its ELF header is */
    uint64_t code_end; /* from here to the end of `code` is padding */
    bool is_whole;     /* its symbols could be read: the loader was not still mapping it */
    uint64_t defines[IMPORTS];
    LIST_OF(struct got_slot) slots;
};

typedef LIST_OF(struct object) object_list;

/* `memory` is the process's mem file. */
bool memory_read(int memory, uint64_t address, void *bytes, size_t size);
bool memory_write(int memory, uint64_t address, const void *bytes, size_t size);

/* Brings `objects` up to date, which moves them. Those for another kind of CPU are left out. */
void objects_read(object_list *objects, const struct process *process, int memory);
void objects_free(object_list *objects);

/* An entry of the auxiliary vector, or 0. */
uint64_t objects_auxiliary(const struct process *process, uint64_t type);

/* The vDSO's clock_gettime, or 0. */
uint64_t objects_clock(const struct process *process, int memory);
