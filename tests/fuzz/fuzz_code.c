/* The instruction readers. Whatever the bytes, a probe goes only where an instruction starts. */
#include <stdlib.h>

#include "target/code.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void try_decoder(decoder *decode, const uint8_t *data, size_t size)
{
    instruction_list code = { 0 }, places = { 0 };
    uint64_t value;
    if (code_decode(decode, data, size, 0x1000, &code)) {
        *LIST_ADD(places) = *code_entry(&code);
        code_exits(&code, false, &places);
        FOR_EACH (place, places)
            if (code_index(&code, place->address) == code.count)
                abort();
        code_constant(&code, &value);
        code_address(&code, &value);
    }
    LIST_FREE(code);
    LIST_FREE(places);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_decoder(x86_decode, data, MIN(size, 512));
    try_decoder(arm64_decode, data, MIN(size, 512) & ~(size_t)3);
    return 0;
}
