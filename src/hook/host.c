#include "hook/host.h"

#include <elf.h>
#include <errno.h>
#include <link.h>
#include <time.h>

#include "hook/system_call.h"

struct injection ggmltop_injection = { .version = INJECTION_VERSION };

/* The compiler may call these, and an injected hook has no C library to take them from. */
void *memcpy(void *to, const void *from, size_t size)
{
    size_t done = 0;
    for (; done + sizeof(uint64_t) <= size; done += sizeof(uint64_t)) {
        __builtin_memcpy((char *)to + done, (const char *)from + done, sizeof(uint64_t));
        __asm__("" : "+r"(done)); /* or the loop would become a call of this function */
    }
    for (; done < size; done++)
        ((volatile char *)to)[done] = ((const char *)from)[done];
    return to;
}

void *memset(void *to, int byte, size_t size)
{
    for (size_t done = 0; done < size; done++)
        ((volatile char *)to)[done] = (char)byte;
    return to;
}

static uint64_t read_clock(void)
{
    struct timespec time = { 0 };
    __typeof__(clock_gettime) *read = ggmltop_injection.is_filled
                                          ? (void *)ggmltop_injection.clock_gettime
                                          : (void *)clock_gettime;
    if (read)
        read(CLOCK_MONOTONIC, &time);
    else
        system_call(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&time, 0, 0, 0);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

uint64_t host_clock(void)
{
    for (;;) {
        uint64_t held_ns = host_held_ns(), now = read_clock();
        if (held_ns == host_held_ns()) /* or we were held between the two */
            return now - held_ns;
    }
}

uint32_t host_thread_id(void)
{
    return (uint32_t)system_call(SYS_gettid, 0, 0, 0, 0, 0);
}

/* No seccomp filter forbids this call. It reads the set before it refuses what to do with it. */
bool host_can_read(uint64_t address)
{
    return system_call(SYS_rt_sigprocmask, -1, (long)address, 0, sizeof(uint64_t), 0) == -EINVAL;
}

struct exports {
    const Elf64_Sym *symbols;
    const char *names;
    const uint32_t *gnu_hash, *hash;
    const Elf64_Dyn *dynamic, *soname;
};

/* How likely it is that a definition is the one that the caller was linked to. */
enum rank { RANK_NONE, RANK_BEFORE_HOOK, RANK_AFTER_HOOK, RANK_DEPENDENCY, RANK_OWN };

struct search {
    const char *name;
    uintptr_t caller, found, from, to;
    struct exports of_caller;
    enum rank rank;
    bool past_hook;
};

typedef struct dl_phdr_info object;

static const Elf64_Phdr *segment_holding(const object *loaded, uintptr_t address)
{
    for (const Elf64_Phdr *at = loaded->dlpi_phdr; at < loaded->dlpi_phdr + loaded->dlpi_phnum;
         at++)
        if (at->p_type == PT_LOAD && address - loaded->dlpi_addr - at->p_vaddr < at->p_memsz)
            return at;
    return NULL;
}

static struct exports exports_of(const object *loaded)
{
    struct exports exports = { 0 };
    uintptr_t base = loaded->dlpi_addr;
    for (int i = 0; i < loaded->dlpi_phnum; i++)
        if (loaded->dlpi_phdr[i].p_type == PT_DYNAMIC)
            exports.dynamic = (const Elf64_Dyn *)(base + loaded->dlpi_phdr[i].p_vaddr);
    for (const Elf64_Dyn *entry = exports.dynamic; entry && entry->d_tag != DT_NULL; entry++) {
        /* glibc relocates these in place, and the others do not. */
        const void *at = (const void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < base ? base : 0));
        if (entry->d_tag == DT_SYMTAB)
            exports.symbols = at;
        else if (entry->d_tag == DT_STRTAB)
            exports.names = at;
        else if (entry->d_tag == DT_GNU_HASH)
            exports.gnu_hash = at;
        else if (entry->d_tag == DT_HASH)
            exports.hash = at;
        else if (entry->d_tag == DT_SONAME)
            exports.soname = entry;
    }
    return exports;
}

static bool defines(const struct exports *exports, uint32_t index, const char *name)
{
    const Elf64_Sym *symbol = &exports->symbols[index];
    return same_text(exports->names + symbol->st_name, name) && symbol->st_shndx != SHN_UNDEF &&
           ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
}

/* The index of a defined function, or 0. */
static uint32_t look_up(const struct exports *exports, const char *name)
{
    const uint32_t *table = exports->gnu_hash;
    if (!exports->symbols || !exports->names)
        return 0;
    if (!table || !table[0]) {
        for (uint32_t index = 1; exports->hash && index < exports->hash[1]; index++)
            if (defines(exports, index, name))
                return index;
        return 0;
    }
    uint32_t hash = 5381;
    for (const char *at = name; *at; at++)
        hash = hash * 33 + (unsigned char)*at;
    const uint32_t *buckets = table + 4 + 2 * table[2], *chains = buckets + table[0];
    for (uint32_t index = buckets[hash % table[0]]; index && index >= table[1]; index++) {
        if (defines(exports, index, name))
            return index;
        if (chains[index - table[1]] & 1)
            break;
    }
    return 0;
}

static bool depends_on(const struct exports *user, const struct exports *library)
{
    if (!user->dynamic || !user->names || !library->soname)
        return false;
    for (const Elf64_Dyn *entry = user->dynamic; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED && same_text(user->names + entry->d_un.d_val,
                                                   library->names + library->soname->d_un.d_val))
            return true;
    return false;
}

static int find_caller(object *loaded, size_t size, void *context)
{
    struct search *search = context;
    const Elf64_Phdr *segment = segment_holding(loaded, search->caller);
    (void)size;
    if (!segment)
        return 0;
    search->from = loaded->dlpi_addr + segment->p_vaddr;
    search->to = search->from + segment->p_memsz;
    search->of_caller = exports_of(loaded);
    return 1;
}

/* A process may hold several private copies of ggml, each for its own users. An object before us
 * that calls us is another interposer, and calling it back would never end. */
static int find_definition(object *loaded, size_t size, void *context)
{
    struct search *search = context;
    (void)size;
    if (segment_holding(loaded, (uintptr_t)find_definition)) {
        search->past_hook = true;
        return 0;
    }
    struct exports exports = exports_of(loaded);
    uint32_t index = look_up(&exports, search->name);
    /* A second hook would count everything again. */
    if (!index || !exports.symbols || !exports.names || look_up(&exports, PREPARE_SYMBOL))
        return 0;
    bool is_caller = segment_holding(loaded, search->caller);
    enum rank rank = is_caller ? RANK_NONE : RANK_BEFORE_HOOK;
    if (search->past_hook)
        rank = is_caller                                  ? RANK_OWN
               : depends_on(&search->of_caller, &exports) ? RANK_DEPENDENCY
                                                          : RANK_AFTER_HOOK;
    if (rank > search->rank) {
        search->rank = rank;
        search->found = loaded->dlpi_addr + exports.symbols[index].st_value;
    }
    return 0;
}

static int find_data(object *loaded, size_t size, void *context)
{
    struct search *search = context;
    (void)size;
    if (!segment_holding(loaded, search->caller))
        return 0;
    for (const Elf64_Phdr *at = loaded->dlpi_phdr; at < loaded->dlpi_phdr + loaded->dlpi_phnum;
         at++) {
        if (at->p_type == PT_LOAD && at->p_flags & PF_W && at->p_memsz > at->p_filesz) {
            search->from = loaded->dlpi_addr + at->p_vaddr;
            search->to = search->from + at->p_memsz;
        }
    }
    return 1;
}

void host_data_of(const void *caller, uintptr_t *from, uintptr_t *to)
{
    struct search search = { .caller = (uintptr_t)caller };
    dl_iterate_phdr(find_data, &search);
    *from = search.from;
    *to = search.to;
}

void *host_real_function(const char *name, const void *caller, uintptr_t *from, uintptr_t *to)
{
    uintptr_t address = (uintptr_t)caller;
    struct search search = { .name = name, .caller = address, .from = address, .to = address + 1 };
    dl_iterate_phdr(find_caller, &search);
    dl_iterate_phdr(find_definition, &search);
    *from = search.from;
    *to = search.to;
    return (void *)search.found;
}
