#include "measure/inject/objects.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "measure/inject/machine.h"
#include "util/file.h"

enum { MAX_SEGMENTS = 64, MAX_DYNAMIC = 1024, MAX_CHAIN = 4096, MAX_SLOTS = 64 };
enum { MAX_OBJECTS = 4096, MAX_TABLE_BYTES = 256 << 20 };

#define IMPORT_NAME(name, at_entry, at_exit) #name,
const char *const import_names[IMPORTS] = { HOOKED_FUNCTIONS(IMPORT_NAME) "_dl_find_object",
                                            "dl_iterate_phdr" };

_Static_assert(IMPORTS <= 32, "a bit for each");

struct tables {
    int memory;
    uint64_t bias;
    Elf64_Phdr segments[MAX_SEGMENTS];
    size_t segment_count;
    uint64_t dynamic[DT_NUM], gnu_hash, relatives;
    Elf64_Sym *symbols;
    size_t symbol_count;
    char *names;
};

bool memory_read(int memory, uint64_t address, void *bytes, size_t size)
{
    return pread(memory, bytes, size, (off_t)address) == (ssize_t)size;
}

bool memory_write(int memory, uint64_t address, const void *bytes, size_t size)
{
    return pwrite(memory, bytes, size, (off_t)address) == (ssize_t)size;
}

/* A copy with a NUL after it, or null. */
static void *read_table(const struct tables *tables, uint64_t address, uint64_t size)
{
    if (!address || size > MAX_TABLE_BYTES)
        return NULL;
    void *table = xcalloc(size + 1, 1);
    /* glibc relocates these addresses in place, and the others do not. */
    if (memory_read(tables->memory, address + (address < tables->bias ? tables->bias : 0), table,
                    size))
        return table;
    free(table);
    return NULL;
}

static uint32_t read_word(const struct tables *tables, uint64_t table, uint64_t index)
{
    uint32_t *copy = read_table(tables, table + 4 * index, 4), word = copy ? *copy : 0;
    free(copy);
    return word;
}

/* Only the hash tables know. GNU's ends with the chain that starts last. */
static size_t count_symbols(const struct tables *tables)
{
    uint64_t hash = tables->gnu_hash;
    if (!hash)
        return tables->dynamic[DT_HASH] ? read_word(tables, tables->dynamic[DT_HASH], 1) : 0;
    uint64_t bucket_count = read_word(tables, hash, 0), first = read_word(tables, hash, 1);
    uint64_t buckets_at = hash + 16 + 8 * (uint64_t)read_word(tables, hash, 2), last = 0;
    uint32_t *buckets = read_table(tables, buckets_at, 4 * bucket_count);
    for (uint64_t i = 0; buckets && i < bucket_count; i++)
        last = MAX(last, buckets[i]);
    free(buckets);
    if (last < first)
        return first;
    for (int i = 0;
         i < MAX_CHAIN && !(read_word(tables, buckets_at, bucket_count + last - first) & 1); i++)
        last++;
    return last + 1;
}

static bool read_segments(struct tables *tables, uint64_t at)
{
    Elf64_Ehdr header;
    if (!memory_read(tables->memory, at, &header, sizeof header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_machine != MACHINE || header.e_phnum > MAX_SEGMENTS ||
        !memory_read(tables->memory, at + header.e_phoff, tables->segments,
                     header.e_phnum * sizeof *tables->segments))
        return false;
    tables->segment_count = header.e_phnum;
    for (size_t i = 0; i < tables->segment_count; i++) {
        if (tables->segments[i].p_type == PT_LOAD) {
            tables->bias = at - (tables->segments[i].p_vaddr - tables->segments[i].p_offset);
            return true;
        }
    }
    return false;
}

static void read_dynamic(struct tables *tables)
{
    Elf64_Dyn entries[MAX_DYNAMIC] = { 0 };
    for (size_t i = 0; i < tables->segment_count; i++)
        if (tables->segments[i].p_type == PT_DYNAMIC)
            memory_read(tables->memory, tables->bias + tables->segments[i].p_vaddr, entries,
                        MIN(tables->segments[i].p_memsz, sizeof entries));
    for (const Elf64_Dyn *entry = entries; entry < entries + MAX_DYNAMIC && entry->d_tag; entry++) {
        if (entry->d_tag == DT_GNU_HASH)
            tables->gnu_hash = entry->d_un.d_ptr;
        else if (entry->d_tag == DT_RELACOUNT)
            tables->relatives = entry->d_un.d_val;
        else if ((uint64_t)entry->d_tag < DT_NUM)
            tables->dynamic[entry->d_tag] = entry->d_un.d_val;
    }
    tables->names = read_table(tables, tables->dynamic[DT_STRTAB], tables->dynamic[DT_STRSZ]);
}

static void read_symbols(struct tables *tables, size_t at_least)
{
    size_t count = count_symbols(tables);
    count = MAX(count, at_least);
    tables->symbols = read_table(tables, tables->dynamic[DT_SYMTAB], count * sizeof(Elf64_Sym));
    tables->symbol_count = tables->symbols && tables->names ? count : 0;
}

static const char *name_of(const struct tables *tables, size_t index)
{
    return index < tables->symbol_count &&
                   tables->symbols[index].st_name < tables->dynamic[DT_STRSZ]
               ? tables->names + tables->symbols[index].st_name
               : "";
}

static uint64_t definition_of(const struct tables *tables, const char *name)
{
    for (size_t i = 0; i < tables->symbol_count; i++)
        if (tables->symbols[i].st_shndx != SHN_UNDEF &&
            ELF64_ST_TYPE(tables->symbols[i].st_info) == STT_FUNC &&
            strcmp(name_of(tables, i), name) == 0)
            return tables->bias + tables->symbols[i].st_value;
    return 0;
}

static bool is_slot(const Elf64_Rela *relocation)
{
    uint64_t type = ELF64_R_TYPE(relocation->r_info);
    return (type == RELOCATION_JUMP_SLOT || type == RELOCATION_GLOB_DAT) && !relocation->r_addend &&
           relocation->r_offset % sizeof(uint64_t) == 0;
}

static bool mentions(const struct tables *tables, int import)
{
    return tables->names && memmem(tables->names, tables->dynamic[DT_STRSZ], import_names[import],
                                   strlen(import_names[import]));
}

static void read_imports(struct object *object, struct tables *tables)
{
    unsigned mentioned = 0;
    for (int import = 0; import < IMPORTS; import++)
        mentioned |= (unsigned)mentions(tables, import) << import;
    /* Most have none of the names, and their other tables are left unread. */
    object->is_whole = tables->names;
    if (!mentioned)
        return;
    static const int kinds[][2] = { { DT_RELA, DT_RELASZ }, { DT_JMPREL, DT_PLTRELSZ } };
    LIST_OF(Elf64_Rela) slots = { 0 };
    size_t symbols = 0;
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        /* The relative ones come first, and are most. */
        uint64_t skipped = kinds[kind][0] == DT_RELA ? tables->relatives * sizeof(Elf64_Rela) : 0;
        uint64_t size = tables->dynamic[kinds[kind][1]] - skipped;
        Elf64_Rela *table = read_table(tables, tables->dynamic[kinds[kind][0]] + skipped, size);
        for (size_t i = 0; table && i < size / sizeof *table; i++) {
            if (is_slot(&table[i])) {
                *LIST_ADD(slots) = table[i];
                symbols = MAX(symbols, ELF64_R_SYM(table[i].r_info) + 1);
            }
        }
        free(table);
    }
    read_symbols(tables, symbols);
    /* The sockets of other libraries are none of our business. */
    bool is_engines = mentioned & ((1u << HOOKED_recv) - 1);
    object->is_whole = tables->symbol_count;
    for (int import = 0; object->is_whole && import < IMPORTS; import++) {
        if (!(mentioned & 1u << import))
            continue;
        object->defines[import] = definition_of(tables, import_names[import]);
        if (!is_engines && (import == HOOKED_recv || import == HOOKED_send))
            continue;
        FOR_EACH (slot, slots)
            if (object->slots.count < MAX_SLOTS &&
                strcmp(name_of(tables, ELF64_R_SYM(slot->r_info)), import_names[import]) == 0)
                *LIST_ADD(object->slots) =
                    (struct got_slot){ tables->bias + slot->r_offset, import,
                                       ELF64_R_TYPE(slot->r_info) == RELOCATION_JUMP_SLOT };
    }
    LIST_FREE(slots);
}

/* Where the last segment that reaches into the mapping ends, or 0 if none of them is code. */
static uint64_t end_of_code(const struct tables *tables, const struct mapping *code)
{
    uint64_t end = 0;
    bool has_code = false;
    for (size_t i = 0; i < tables->segment_count; i++) {
        const Elf64_Phdr *segment = &tables->segments[i];
        uint64_t from = tables->bias + segment->p_vaddr, to = from + segment->p_memsz;
        if (segment->p_type != PT_LOAD || from >= code->end || to <= code->start)
            continue;
        has_code |= segment->p_flags & PF_X;
        /* Our code reads its own constants, so padding that cannot be read is of no use. */
        end = MAX(end, segment->p_flags & PF_R ? to : code->end);
    }
    return has_code ? MIN(end, code->end) : 0;
}

static void add_object(object_list *objects, int memory, const mapping_list *maps,
                       const struct mapping *code)
{
    struct tables tables = { .memory = memory };
    for (size_t i = (size_t)(code - maps->at) + 1; i-- > 0 && maps->at[i].inode == code->inode;) {
        uint64_t header = maps->at[i].start;
        uint64_t end = read_segments(&tables, header) ? end_of_code(&tables, code) : 0;
        if (!end)
            continue;
        /* Code in several mappings is still one object. */
        bool is_known = objects->count && objects->at[objects->count - 1].header == header;
        struct object *object = LIST_ADD(*objects);
        *object = (struct object){ .code = *code, .header = header, .code_end = end };
        object->code.path = xstrdup(code->path);
        if (!is_known) {
            read_dynamic(&tables);
            read_imports(object, &tables);
        }
        break;
    }
    free(tables.symbols);
    free(tables.names);
}

static bool keep_object(object_list *objects, const object_list *old, const struct mapping *code)
{
    FOR_EACH (object, *old) {
        if (object->is_whole && object->code.start == code->start &&
            object->code.end == code->end && object->code.inode == code->inode &&
            strcmp(object->code.path, code->path) == 0) {
            *LIST_ADD(*objects) = *object;
            *object = (struct object){ 0 };
            return true;
        }
    }
    return false;
}

void objects_read(object_list *objects, const struct process *process, int memory)
{
    mapping_list maps = { 0 };
    object_list old = *objects;
    *objects = (object_list){ 0 };
    maps_read(process, &maps);
    FOR_EACH (mapping, maps)
        if (mapping->executable && objects->count < MAX_OBJECTS &&
            !keep_object(objects, &old, mapping))
            add_object(objects, memory, &maps, mapping);
    maps_free(&maps);
    objects_free(&old);
}

void objects_free(object_list *objects)
{
    FOR_EACH (object, *objects) {
        free(object->code.path);
        LIST_FREE(object->slots);
    }
    LIST_FREE(*objects);
}

uint64_t objects_auxiliary(const struct process *process, uint64_t type)
{
    Elf64_auxv_t vector[128] = { 0 };
    file_read(process->dir, "auxv", (char *)vector, sizeof vector);
    for (size_t i = 0; i < COUNT_OF(vector); i++)
        if (vector[i].a_type == type)
            return vector[i].a_un.a_val;
    return 0;
}

uint64_t objects_clock(const struct process *process, int memory)
{
    struct tables tables = { .memory = memory };
    if (!read_segments(&tables, objects_auxiliary(process, AT_SYSINFO_EHDR)))
        return 0;
    read_dynamic(&tables);
    read_symbols(&tables, 0);
    uint64_t address = definition_of(&tables, VDSO_CLOCK);
    free(tables.symbols);
    free(tables.names);
    return address;
}
