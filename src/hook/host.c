#include "hook/host.h"

#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

struct injection ggmltop_injection = { .version = INJECTION_VERSION };

/* Directly, so that errno stays as the engine left it. */
static long system_call(long number, long a, long b, long c, long d, long e)
{
#ifdef __x86_64__
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e,
                     x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
#endif
}

uint64_t host_clock(void)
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

static void *map(long size, long flags, long fd)
{
    long address = system_call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, flags, fd);
    return address < 0 ? NULL : (void *)address;
}

static struct shared *map_shared(void)
{
    const char *path = ggmltop_injection.is_filled ? NULL : getenv(SHARED_VARIABLE);
    long fd = path ? system_call(SYS_openat, AT_FDCWD, (long)path,
                                 O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0, 0)
                   : -1;
    if (fd < 0)
        return NULL;
    /* The path holds a pid, which may be another's by now. Only our own file is sealed so. */
    bool ours = system_call(SYS_fcntl, fd, F_GET_SEALS, 0, 0, 0) > 0 &&
                system_call(SYS_lseek, fd, 0, SEEK_END, 0, 0) == sizeof(struct shared);
    struct shared *shared = ours ? map(sizeof *shared, MAP_SHARED, fd) : NULL;
    system_call(SYS_close, fd, 0, 0, 0, 0);
    return shared && shared->magic == SHARED_MAGIC ? shared : NULL;
}

/* Of the mappings that threads offer, the first is kept. */
static void keep_first(void **kept, void *offered, long size)
{
    if (offered && !__atomic_compare_exchange_n(kept, &(void *){ NULL }, offered, false,
                                                __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        system_call(SYS_munmap, (long)offered, size, 0, 0, 0);
}

struct shared *host_shared(void)
{
    static void *shared_pages, *pid_page;
    static bool tried;
    /* Every thread that comes before the first has finished does the work itself. It may not wait
     * for that one, and would miss steps if it went on without. */
    if (!__atomic_load_n(&tried, __ATOMIC_ACQUIRE)) {
        /* fork empties this page, so that a child does not count as its parent. */
        void *page = map(sizeof(uint32_t), MAP_PRIVATE | MAP_ANONYMOUS, -1);
        if (page)
            system_call(SYS_madvise, (long)page, sizeof(uint32_t), MADV_WIPEONFORK, 0, 0);
        keep_first(&pid_page, page, sizeof(uint32_t));
        keep_first(&shared_pages, map_shared(), sizeof(struct shared));
        __atomic_store_n(&tried, true, __ATOMIC_RELEASE);
    }
    struct shared *shared = __atomic_load_n(&shared_pages, __ATOMIC_ACQUIRE);
    uint32_t *pid = __atomic_load_n(&pid_page, __ATOMIC_ACQUIRE);
    if (!shared || !pid)
        return NULL;
    if (!*pid)
        *pid = (uint32_t)system_call(SYS_getpid, 0, 0, 0, 0, 0);
    return shared->tally.settings.pid == *pid ? shared : NULL;
}

uint32_t host_thread_id(void)
{
    return (uint32_t)system_call(SYS_gettid, 0, 0, 0, 0, 0);
}

bool host_read_safely(void *to, uint32_t size, uint64_t address)
{
    const struct iovec into = { to, size }, from = { (void *)address, size };
    return system_call(SYS_process_vm_readv, system_call(SYS_getpid, 0, 0, 0, 0, 0), (long)&into, 1,
                       (long)&from, 1) == size;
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

static bool same_text(const char *one, const char *other)
{
    while (*one && *one == *other)
        one++, other++;
    return *one == *other;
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
    if (!index || !exports.symbols || !exports.names)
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
