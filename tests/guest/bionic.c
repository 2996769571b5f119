/* Preloaded into the stand-in engine, this does two things that Android's C library does: heap
 * pointers carry a tag in their top byte, and the library is mapped from inside an APK. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

/* Where tests/guest/measure has put libstandin.so. */
#define APK "/tmp/base.apk"
enum { APK_OFFSET = 65536 };

void *__libc_calloc(size_t count, size_t size);
void __libc_free(void *memory);

static const uintptr_t tag = (uintptr_t)0xb4 << 56;

/* Only the engine's: the rest of glibc is not ready for tags. */
static int is_engine(const void *code)
{
    Dl_info info;
    return dladdr(code, &info) && strstr(info.dli_fname, "libstandin");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): those of glibc are reserved */
void *calloc(size_t count, size_t size)
{
    uintptr_t memory = (uintptr_t)__libc_calloc(count, size);
    return (void *)(memory | (is_engine(__builtin_return_address(0)) ? tag : 0));
}

void free(void *memory)
{
    __libc_free((void *)((uintptr_t)memory & ~tag));
}

static void move_into_apk(char *start, size_t size, const char *mode, size_t offset)
{
    int apk = open(APK, O_RDONLY), rights = (mode[0] == 'r' ? PROT_READ : 0) |
                                            (mode[1] == 'w' ? PROT_WRITE : 0) |
                                            (mode[2] == 'x' ? PROT_EXEC : 0);
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, apk, APK_OFFSET + offset);
    if (copy == MAP_FAILED)
        abort();
    if (rights && !(rights & PROT_EXEC)) /* it may have been relocated */
        memcpy(copy, start, size);
    if (mprotect(copy, size, rights) != 0 ||
        mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start)
        abort();
    close(apk);
}

void *dlopen(const char *path, int flags)
{
    prctl(PR_SET_TAGGED_ADDR_CTRL, PR_TAGGED_ADDR_ENABLE, 0, 0, 0); /* for the engine's futexes */
    void *handle = ((void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen"))(path, flags);
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[512]; fgets(line, sizeof line, maps);) {
        char *start, *end, mode[5];
        size_t offset;
        if (strstr(line, "libstandin.so") &&
            sscanf(line, "%p-%p %4s %zx", (void **)&start, (void **)&end, mode, &offset) == 4)
            move_into_apk(start, (size_t)(end - start), mode, offset);
    }
    fclose(maps);
    return handle;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
