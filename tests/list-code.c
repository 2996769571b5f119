/* Prints the address of each instruction in a file's functions, to be held against objdump. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "target/code.h"

static void list(const struct symbol *function, void *image)
{
    instruction_list code = { 0 };
    if (code_read(image, function, &code))
        FOR_EACH (instruction, code)
            printf("%" PRIx64 "\n", instruction->address);
    else if (function->size && function->size <= MAX_FUNCTION_BYTES)
        fprintf(stderr, "refused %s\n", function->name);
    LIST_FREE(code);
}

int main(int argc, char **argv)
{
    struct error error = { "usage: list-code FILE" };
    struct image *image = argc == 2 ? image_open(open(argv[1], O_RDONLY), 0, &error) : NULL;
    if (!image) {
        complain("%s", error.text);
        return 1;
    }
    image_functions(image, list, image);
    image_close(image);
    return 0;
}
