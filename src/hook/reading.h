/* Reads of the engine's memory that cannot fault. The kernel is asked about a page once, and its
 * answer is cached for a short while. */
#pragma once

#include "bpf/thread_state.h"
#include "hook/host.h"

enum { PAGE_BITS = 12, PAGE_NUMBER_BITS = 44, KNOWN_PAGES = 512 };

/* An engine that gives addresses up, and takes them again for a device, pauses for longer. */
enum { LONGEST_PAUSE_NS = 5000000, PAGE_CACHE_NS = 250000000 };

extern HIDDEN struct page_cache {
    uint64_t era, since_ns;
    uint64_t at[KNOWN_PAGES]; /* the era above a page's number */
} pages;

INLINE void expire_page_cache(uint64_t now)
{
    pages.since_ns = now;
    pages.era += UINT64_C(1) << PAGE_NUMBER_BITS;
}

/* Every read of the engine's memory follows a look at the clock. */
INLINE uint64_t host_now(void)
{
    uint64_t now = host_clock();
    if (now - pages.since_ns >= PAGE_CACHE_NS)
        expire_page_cache(now);
    return now;
}

INLINE void host_expire_pages(void)
{
    expire_page_cache(host_clock());
}

INLINE void host_release(void)
{
    __atomic_thread_fence(__ATOMIC_RELEASE);
}

INLINE bool is_readable_page(uint64_t address)
{
    /* Without the top byte, which is a tag on arm64. */
    uint64_t page = address << 8 >> (8 + PAGE_BITS), *known = &pages.at[page % KNOWN_PAGES];
#ifdef __x86_64__
    if (address >> 56)
        return false;
#endif
    if (__builtin_expect(page && *known == (pages.era | page), true))
        return true;
    if (!page || !host_can_read(page << PAGE_BITS))
        return false;
    *known = pages.era | page;
    return true;
}

/* For at most a page's worth. */
INLINE bool is_readable(uint64_t address, uint32_t size)
{
    uint64_t last = address + size - 1;
    return is_readable_page(address) &&
           (!((address ^ last) >> PAGE_BITS) || is_readable_page(last));
}

INLINE bool host_read_data(void *to, uint32_t size, uint64_t address)
{
    if (!address || (size && !is_readable(address, size)))
        return false;
    __builtin_memcpy(to, (const void *)address, size);
    return true;
}

INLINE void host_read(void *to, uint32_t size, uint64_t address)
{
    if (!host_read_data(to, size, address))
        __builtin_memset(to, 0, size);
}
