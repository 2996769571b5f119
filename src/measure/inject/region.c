#include "measure/inject/region.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "measure/hook/hook_files.h"
#include "measure/inject/unwinding.h"
#include "util/file.h"

#define MAGIC UINT64_C(0x21706f746c6d6767) /* "ggmltop!" */
#define BUILD_TAG (UINT64_C(0xa5c3e1d7) << 32)

/* At the start of the code. Every release keeps the magic, and the build after it. */
struct header {
    uint64_t magic, build, is_loaded;
};

enum { CALLER_OFFSET = 64, IMAGES_OFFSET = 1024 };

extern const char unwinding_start[], unwinding_end[];
__asm__(".pushsection .rodata\n.balign 16\n"
        "unwinding_start: .incbin \"generated/unwinding.so\"\nunwinding_end:\n.popsection");

/* One of our own libraries, so it is trusted. Its addresses count from `offset` in the code. */
struct library_image {
    const char *file;
    uint64_t offset, size, writable, frame_index;
};

struct layout {
    struct library_image images[IMAGES];
    uint64_t code_size, size, build;
};

static const Elf64_Ehdr *header_of(const struct library_image *image)
{
    return (const Elf64_Ehdr *)image->file;
}

static const Elf64_Phdr *segment_of(const struct library_image *image, size_t index)
{
    const Elf64_Ehdr *header = header_of(image);
    return index < header->e_phnum ? (const Elf64_Phdr *)(image->file + header->e_phoff) + index
                                   : NULL;
}

static const Elf64_Shdr *section_of(const struct library_image *image, size_t index)
{
    const Elf64_Ehdr *header = header_of(image);
    return index < header->e_shnum ? (const Elf64_Shdr *)(image->file + header->e_shoff) + index
                                   : NULL;
}

static uint64_t offset_of(const struct library_image *image, const char *name)
{
    const Elf64_Shdr *section;
    for (size_t i = 0; (section = section_of(image, i)); i++) {
        if (section->sh_type != SHT_DYNSYM)
            continue;
        const Elf64_Sym *symbols = (const Elf64_Sym *)(image->file + section->sh_offset);
        const char *names = image->file + section_of(image, section->sh_link)->sh_offset;
        for (size_t n = 0; n < section->sh_size / sizeof *symbols; n++)
            if (symbols[n].st_shndx != SHN_UNDEF && strcmp(names + symbols[n].st_name, name) == 0)
                return image->offset + symbols[n].st_value;
    }
    abort();
}

/* The hook comes last, so that only its data lies past the code. */
static struct layout lay_out(void)
{
    const char *const files[IMAGES][2] = { { unwinding_start, unwinding_end },
                                           { hook_start, hook_end } };
    uint64_t page = (uint64_t)getpagesize();
    struct layout layout = { .size = IMAGES_OFFSET };
    uLong sum = crc32(0, (const Bytef *)caller_start,
                      (uInt)((uintptr_t)caller_end - (uintptr_t)caller_start));
    for (int i = 0; i < IMAGES; i++) {
        struct library_image *image = &layout.images[i];
        const Elf64_Phdr *segment;
        *image =
            (struct library_image){ .file = files[i][0], .offset = roundup(layout.size, page) };
        for (size_t n = 0; (segment = segment_of(image, n)); n++) {
            if (segment->p_type == PT_GNU_EH_FRAME)
                image->frame_index = segment->p_vaddr;
            if (segment->p_type != PT_LOAD)
                continue;
            image->size = segment->p_vaddr + segment->p_memsz;
            if (segment->p_flags & PF_W && !image->writable)
                image->writable = segment->p_vaddr;
        }
        layout.code_size = (image->offset + image->writable) / page * page;
        layout.size = image->offset + image->size;
        sum = crc32(sum, (const Bytef *)files[i][0],
                    (uInt)((uintptr_t)files[i][1] - (uintptr_t)files[i][0]));
    }
    layout.build = BUILD_TAG | sum;
    return layout;
}

static struct region region_at(uint64_t code, const struct layout *layout)
{
    const struct library_image *hook = &layout->images[IMAGE_HOOK];
    const struct library_image *unwinding = &layout->images[IMAGE_UNWINDING];
    struct region region = {
        .code = code,
        .prepare = { .mark = { MAGIC, layout->build },
                     .caller = code + CALLER_OFFSET,
                     .workspace = code - WORKSPACE_BYTES,
                     .function = code + offset_of(hook, PREPARE_SYMBOL) },
    };
    for (int i = 0; i < IMPORTS; i++)
        region.entries[i] = code + offset_of(i < HOOKED_COUNT ? hook : unwinding, import_names[i]);
    for (size_t i = 0; i < HOOKED_COUNT; i++)
        region.reals[i] = code + offset_of(hook, INJECTION_SYMBOL) +
                          offsetof(struct injection, real) + i * sizeof(uint64_t);
    uint64_t told = code + offset_of(unwinding, UNWINDING_SYMBOL);
    region.reals[IMPORT_FIND_OBJECT] = told + offsetof(struct unwinding, find_object);
    region.reals[IMPORT_ITERATE] = told + offsetof(struct unwinding, iterate);
    return region;
}

/* With writable memory on both sides, the code is always a mapping of its own. */
enum region_state region_find(const struct process *process, int memory, struct region *region)
{
    const struct layout layout = lay_out();
    enum region_state best = REGION_NONE;
    int fd = openat(process->dir, "maps", O_RDONLY | O_CLOEXEC);
    FILE *maps = fd < 0 ? NULL : fdopen(fd, "r");
    if (!maps) {
        file_close(&fd);
        return best;
    }
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, maps) > 0;) {
        struct mapping mapping = { 0 };
        struct header header = { MAGIC, layout.build, true };
        if (mapping_parse(line, &mapping) || !mapping.executable || mapping.inode ||
            !(memory < 0 ? mapping.end - mapping.start == layout.code_size
                         : memory_read(memory, mapping.start, &header, sizeof header)) ||
            header.magic != MAGIC)
            continue;
        bool is_ours =
            header.build == layout.build && mapping.end - mapping.start == layout.code_size;
        enum region_state state = is_ours ? (header.is_loaded ? REGION_LOADED : REGION_EMPTY)
                                          : (header.is_loaded ? REGION_FOREIGN : REGION_NONE);
        if (state > best) {
            best = state;
            *region = region_at(mapping.start, &layout);
        }
    }
    free(line);
    fclose(maps);
    return best;
}

struct remote_call region_map_call(void)
{
    const struct layout layout = lay_out();
    return (struct remote_call){ .size = WORKSPACE_BYTES + layout.size,
                                 .code_size = layout.code_size,
                                 .mark = { MAGIC, layout.build } };
}

/* Its imports stay null. */
static void relocate(const struct library_image *image, char *copy, uint64_t code)
{
    const Elf64_Shdr *section;
    for (size_t i = 0; (section = section_of(image, i)); i++) {
        if (section->sh_type != SHT_RELA)
            continue;
        const Elf64_Rela *entries = (const Elf64_Rela *)(image->file + section->sh_offset);
        const Elf64_Sym *symbols =
            (const Elf64_Sym *)(image->file + section_of(image, section->sh_link)->sh_offset);
        for (size_t n = 0; n < section->sh_size / sizeof *entries; n++) {
            const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(entries[n].r_info)];
            bool is_known = ELF64_R_TYPE(entries[n].r_info) == RELOCATION_RELATIVE ||
                            symbol->st_shndx != SHN_UNDEF;
            uint64_t value =
                is_known ? code + image->offset + symbol->st_value + (uint64_t)entries[n].r_addend
                         : 0;
            memcpy(copy + image->offset + entries[n].r_offset, &value, sizeof value);
        }
    }
}

/* Returns where its last byte from the file ends. */
static uint64_t copy_segments(const struct library_image *image, char *copy)
{
    uint64_t end = 0;
    const Elf64_Phdr *segment;
    for (size_t i = 0; (segment = segment_of(image, i)); i++) {
        if (segment->p_type != PT_LOAD)
            continue;
        memcpy(copy + image->offset + segment->p_vaddr, image->file + segment->p_offset,
               segment->p_filesz);
        end = image->offset + segment->p_vaddr + segment->p_filesz;
    }
    return end;
}

bool region_load(const struct region *region, const struct process *process, int memory)
{
    const struct layout layout = lay_out();
    char *copy = xcalloc(layout.size, 1);
    uint64_t told = offset_of(&layout.images[IMAGE_UNWINDING], UNWINDING_SYMBOL), end = 0;
    struct unwinding *unwinding = (struct unwinding *)(copy + told);
    struct injection *injection =
        (struct injection *)(copy + offset_of(&layout.images[IMAGE_HOOK], INJECTION_SYMBOL));
    memcpy(copy + CALLER_OFFSET, caller_start, (uintptr_t)caller_end - (uintptr_t)caller_start);
    for (int i = 0; i < IMAGES; i++) {
        const struct library_image *image = &layout.images[i];
        uint64_t start = region->code + image->offset;
        end = copy_segments(image, copy);
        relocate(image, copy, region->code);
        unwinding->images[i] = (struct injected_image){
            .start = start,
            .end = start + image->size,
            .segments = start + header_of(image)->e_phoff,
            .segment_count = header_of(image)->e_phnum,
            .frame_index = start + image->frame_index,
            .link_map = { start, region->code + told + offsetof(struct unwinding, name) },
        };
    }
    injection->clock_gettime = objects_clock(process, memory);
    injection->is_filled = true;
    const uint64_t yes = true;
    bool is_loaded =
        memory_write(memory, region->code + CALLER_OFFSET, copy + CALLER_OFFSET,
                     end - CALLER_OFFSET) &&
        memory_write(memory, region->code + offsetof(struct header, is_loaded), &yes, sizeof yes);
    free(copy);
    return is_loaded;
}
