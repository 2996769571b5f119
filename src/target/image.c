#include "target/image.h"

#include <gelf.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/file.h"

/* libelf reads a section whole, so a file that claims more than this is not read. */
enum { MAX_TABLE_BYTES = 128 << 20, MAX_EMBEDDED_BYTES = 512 << 20, MAX_SEGMENTS = 256 };

/* In all the searches of one file. */
enum { MAX_RELOCATIONS = 100000000 };

struct image {
    Elf *elf;
    int fd, copy; /* libelf wants a file to itself, so one inside an APK is copied */
    uint64_t base, unwind_index, relocations_read;
    int machine;
    LIST_OF(GElf_Phdr) loads;
};

static bool read_header(int fd, uint64_t base, Elf64_Ehdr *header)
{
    return pread(fd, header, sizeof *header, (off_t)base) == sizeof *header &&
           memcmp(header->e_ident, ELFMAG, SELFMAG) == 0;
}

uint64_t image_base(int fd, const mapping_list *maps, const struct mapping *mapping)
{
    Elf64_Ehdr header;
    if (read_header(fd, 0, &header))
        return 0;
    for (size_t i = (size_t)(mapping - maps->at) + 1; i-- > 0;)
        if (maps->at[i].inode == mapping->inode && maps->at[i].offset <= mapping->offset &&
            read_header(fd, maps->at[i].offset, &header))
            return maps->at[i].offset;
    return 0;
}

static int copy_out(int fd, uint64_t base, uint64_t size)
{
    int copy = size <= MAX_EMBEDDED_BYTES ? memfd_create("library", MFD_CLOEXEC) : -1;
    if (copy >= 0 && sendfile(copy, fd, &(off_t){ (off_t)base }, size) != (ssize_t)size)
        file_close(&copy);
    return copy;
}

static bool read_segments(struct image *image, uint64_t file_size, struct error *error)
{
    size_t count;
    if (elf_getphdrnum(image->elf, &count) != 0 || count > MAX_SEGMENTS)
        return fail(error, "its program headers are damaged");
    for (size_t i = 0; i < count; i++) {
        GElf_Phdr segment;
        if (!gelf_getphdr(image->elf, (int)i, &segment))
            return fail(error, "its program headers are damaged");
        if (segment.p_type == PT_GNU_EH_FRAME)
            image->unwind_index = segment.p_vaddr;
        if (segment.p_type != PT_LOAD)
            continue;
        if (segment.p_offset > file_size || segment.p_filesz > file_size - segment.p_offset)
            return fail(error, "it is cut short");
        *LIST_ADD(image->loads) = segment;
    }
    return true;
}

static bool begin(struct image *image, struct error *error)
{
    Elf64_Ehdr header;
    struct stat status;
    if (fstat(image->fd, &status) != 0 || !read_header(image->fd, image->base, &header))
        return fail(error, "it is no ELF file");
    image->machine = header.e_machine;
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
        (image->machine != EM_X86_64 && image->machine != EM_AARCH64))
        return fail(error, "it is not for x86-64 or arm64");
    uint64_t size = (uint64_t)status.st_size - image->base;
    uint64_t sections = (uint64_t)header.e_shnum * header.e_shentsize;
    if (header.e_shoff > size || sections > size - header.e_shoff)
        return fail(error, "it is cut short");
    if (header.e_shoff && !header.e_shnum)
        return fail(error, "it has too many sections");
    if (image->base) {
        size = header.e_shoff + sections;
        if ((image->copy = copy_out(image->fd, image->base, size)) < 0)
            return fail(error, "it cannot be taken out of its archive");
    }
    /* Not mapped: a file that shrinks under a mapping would end us with SIGBUS. */
    elf_version(EV_CURRENT);
    image->elf = elf_begin(image->base ? image->copy : image->fd, ELF_C_READ, NULL);
    if (!image->elf)
        return fail(error, "libelf says: %s", elf_errmsg(-1));
    return read_segments(image, size, error);
}

struct image *image_open(int fd, uint64_t base, struct error *error)
{
    struct image *image = xcalloc(1, sizeof *image);
    *image = (struct image){ .fd = fd, .copy = -1, .base = base };
    if (begin(image, error))
        return image;
    image_close(image);
    return NULL;
}

void image_close(struct image *image)
{
    if (!image)
        return;
    elf_end(image->elf);
    file_close(&image->copy);
    LIST_FREE(image->loads);
    free(image);
}

void image_extent(const struct image *image, uint64_t *base, uint64_t *size)
{
    *base = image->base;
    *size = 0;
    FOR_EACH (segment, image->loads)
        *size = MAX(*size, segment->p_offset + segment->p_filesz);
}

int image_machine(const struct image *image)
{
    return image->machine;
}

bool image_unwind_index(const struct image *image, uint64_t *address)
{
    *address = image->unwind_index;
    return *address != 0;
}

/* Steps through the sections that are small enough to read. */
static Elf_Scn *next_section(struct image *image, Elf_Scn *section, GElf_Shdr *header)
{
    while ((section = elf_nextscn(image->elf, section)))
        if (gelf_getshdr(section, header) && header->sh_size <= MAX_TABLE_BYTES &&
            !(header->sh_flags & SHF_COMPRESSED))
            break;
    return section;
}

static Elf_Data *names_of(struct image *image, const GElf_Shdr *symbols, uint64_t *offset)
{
    GElf_Shdr header;
    Elf_Scn *section = elf_getscn(image->elf, symbols->sh_link);
    if (!section || !gelf_getshdr(section, &header) || header.sh_size > MAX_TABLE_BYTES)
        return NULL;
    *offset = image->base + header.sh_offset;
    Elf_Data *names = elf_getdata(section, NULL);
    bool ends = names && names->d_buf && names->d_size &&
                ((const char *)names->d_buf)[names->d_size - 1] == '\0';
    return ends ? names : NULL;
}

static void visit_symbols(struct image *image, int type,
                          void (*visit)(const struct symbol *, void *context), void *context)
{
    GElf_Shdr header;
    unsigned seen = 0;
    for (Elf_Scn *section = NULL; (section = next_section(image, section, &header));) {
        if ((header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM) ||
            seen & 1u << header.sh_type)
            continue;
        seen |= 1u << header.sh_type;
        uint64_t offset = 0;
        Elf_Data *names = names_of(image, &header, &offset), *symbols = elf_getdata(section, NULL);
        GElf_Sym entry;
        for (int i = 0; names && symbols && gelf_getsym(symbols, i, &entry); i++)
            if (GELF_ST_TYPE(entry.st_info) == type && entry.st_shndx != SHN_UNDEF &&
                entry.st_name < names->d_size)
                visit(&(struct symbol){ (const char *)names->d_buf + entry.st_name, entry.st_value,
                                        entry.st_size, offset + entry.st_name,
                                        header.sh_type == SHT_DYNSYM },
                      context);
    }
}

void image_functions(struct image *image, void (*visit)(const struct symbol *, void *context),
                     void *context)
{
    visit_symbols(image, STT_FUNC, visit, context);
}

static void take_if_named(const struct symbol *symbol, void *context)
{
    struct symbol *wanted = context;
    if (strcmp(symbol->name, wanted->name) == 0)
        wanted->address = symbol->address;
}

bool image_find_variable(struct image *image, const char *name, uint64_t *address)
{
    struct symbol wanted = { .name = name };
    visit_symbols(image, STT_OBJECT, take_if_named, &wanted);
    *address = wanted.address;
    return wanted.address;
}

/* In small pieces, because this is asked of every library on the machine. */
static bool section_find(const struct image *image, const GElf_Shdr *header, const void *wanted,
                         size_t size, uint64_t *found)
{
    char piece[32768];
    for (uint64_t at = 0; at < header->sh_size; at += sizeof piece - size) {
        ssize_t got = pread(image->fd, piece, MIN(sizeof piece, header->sh_size - at),
                            (off_t)(image->base + header->sh_offset + at));
        if (got <= 0)
            return false;
        const char *match = memmem(piece, (size_t)got, wanted, size);
        if (match) {
            *found = header->sh_addr + at + (uint64_t)(match - piece);
            return true;
        }
    }
    return false;
}

static bool find_in_sections(struct image *image, GElf_Word type, const char *text, size_t size,
                             uint64_t *address)
{
    GElf_Shdr header;
    uint64_t budget = 2 * (uint64_t)MAX_TABLE_BYTES;
    for (Elf_Scn *section = NULL; (section = next_section(image, section, &header));) {
        if (header.sh_type != type || header.sh_size > budget ||
            (type == SHT_PROGBITS &&
             (header.sh_flags & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR)) != SHF_ALLOC))
            continue;
        budget -= header.sh_size;
        if (section_find(image, &header, text, size, address))
            return true;
    }
    return false;
}

bool image_mentions(struct image *image, const char *text)
{
    return find_in_sections(image, SHT_STRTAB, text, strlen(text), &(uint64_t){ 0 });
}

bool image_find_string(struct image *image, const char *text, uint64_t *address)
{
    return find_in_sections(image, SHT_PROGBITS, text, strlen(text) + 1, address);
}

static const GElf_Phdr *segment_of(const struct image *image, uint64_t address)
{
    FOR_EACH (segment, image->loads)
        if (address - segment->p_vaddr < segment->p_filesz)
            return segment;
    return NULL;
}

bool image_offset_of(const struct image *image, uint64_t address, uint64_t *offset)
{
    const GElf_Phdr *segment = segment_of(image, address);
    if (segment)
        *offset = image->base + segment->p_offset + (address - segment->p_vaddr);
    return segment;
}

bool image_address_of(const struct image *image, uint64_t offset, uint64_t *address)
{
    FOR_EACH (segment, image->loads) {
        uint64_t into = offset - image->base - segment->p_offset;
        if (into < segment->p_filesz) {
            *address = segment->p_vaddr + into;
            return true;
        }
    }
    return false;
}

size_t image_read(const struct image *image, uint64_t address, void *bytes, size_t size)
{
    const GElf_Phdr *segment = segment_of(image, address);
    if (!segment)
        return 0;
    uint64_t into = address - segment->p_vaddr;
    ssize_t got = pread(image->fd, bytes, MIN(size, segment->p_filesz - into),
                        (off_t)(image->base + segment->p_offset + into));
    return got < 0 ? 0 : (size_t)got;
}

void image_read_pointers(struct image *image, uint64_t address, uint64_t *pointers, size_t count)
{
    /* Without PIE, and with RELR, the value stands in place. Otherwise a relocation holds it. */
    memset(pointers, 0, count * sizeof *pointers);
    image_read(image, address, pointers, count * sizeof *pointers);
    unsigned relative = image->machine == EM_X86_64 ? R_X86_64_RELATIVE : R_AARCH64_RELATIVE;
    GElf_Shdr header;
    int tables = 0;
    for (Elf_Scn *section = NULL;
         tables < 4 && (section = next_section(image, section, &header));) {
        if (header.sh_type != SHT_RELA || !(header.sh_flags & SHF_ALLOC))
            continue;
        tables++;
        Elf_Data *data = elf_getdata(section, NULL);
        GElf_Rela entry;
        for (int i = 0;
             data && image->relocations_read++ < MAX_RELOCATIONS && gelf_getrela(data, i, &entry);
             i++) {
            uint64_t index = (entry.r_offset - address) / sizeof *pointers;
            if (index < count && GELF_R_TYPE(entry.r_info) == relative)
                pointers[index] = (uint64_t)entry.r_addend;
        }
    }
}
