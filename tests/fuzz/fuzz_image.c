/* The ELF reader and everything that is worked out from a file, on a file that the target made. */
#include <sys/mman.h>
#include <unistd.h>

#include "measure/slots.h"
#include "target/unwind.h"
#include "util/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void find_exits(const struct symbol *function, void *image)
{
    instruction_list code = { 0 }, exits = { 0 };
    if (function->size < 256 && code_read(image, function, &code))
        code_exits(&code, false, &exits);
    LIST_FREE(code);
    LIST_FREE(exits);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("image", 0);
    file_write_all(fd, data, size);
    struct error error;
    struct image *image = image_open(fd, 0, &error);
    if (image) {
        static struct slots slots;
        struct engine_file file = { 0 };
        library_inspect(&file.library, image, true);
        unwind_functions(image, find_exits, image);
        struct engine engine = { .files = { .at = &file, .count = 1 },
                                 .vocabulary = file.library.vocabulary };
        slots_assign(&slots, &(struct settings){ 0 }, &engine);
        library_free(&file.library);
    }
    image_close(image);
    close(fd);
    return 0;
}
