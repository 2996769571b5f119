#include "target/model_header.h"

#include <string.h>

#include "model/schema.h"
#include "util/list.h"
#include "util/text.h"

enum { STRING = 8, ARRAY = 9 };

/* By GGUF's number for the type. */
static const uint8_t number_sizes[] = { 1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8 };

enum key { POOLING, CONTEXT, KEYS };

/* Each follows the architecture's name. */
static const char *const keys[KEYS] = {
    [POOLING] = ".pooling_type",
    [CONTEXT] = ".context_length",
};

struct reader {
    const char *at; /* null once the bytes have run out */
    size_t left;
};

static const char *take(struct reader *reader, uint64_t size)
{
    const char *taken = size <= reader->left ? reader->at : NULL;
    *reader = taken ? (struct reader){ taken + size, reader->left - size } : (struct reader){ 0 };
    return taken;
}

static uint64_t take_number(struct reader *reader, size_t size)
{
    uint64_t number = 0;
    const char *bytes = take(reader, size);
    if (bytes)
        memcpy(&number, bytes, size);
    return number;
}

static void take_string(struct reader *reader, char *text, size_t size)
{
    uint64_t length = take_number(reader, 8);
    const char *bytes = take(reader, length);
    text_clean(text, size, bytes ? bytes : "", length);
}

/* Of an array, the largest. A string goes to `text`. */
static double take_value(struct reader *reader, char *text, size_t size)
{
    uint64_t type = take_number(reader, 4), count = 1;
    double largest = NAN;
    if (type == ARRAY) {
        type = take_number(reader, 4);
        count = take_number(reader, 8);
    }
    if (type == ARRAY || type >= COUNT_OF(number_sizes))
        *reader = (struct reader){ 0 };
    for (; count && reader->at; count--) {
        if (type == STRING)
            take_string(reader, text, size);
        else
            largest = fmax(largest, (double)take_number(reader, number_sizes[type]));
    }
    return largest;
}

static uint64_t to_figure(double value)
{
    return value <= UINT32_MAX ? (uint64_t)value : UNKNOWN;
}

void model_header_parse(const void *bytes, size_t size, struct model_header *header)
{
    struct reader reader = { bytes, size };
    double values[KEYS];
    for (size_t i = 0; i < KEYS; i++)
        values[i] = NAN;
    *header = (struct model_header){ 0 };
    const char *magic = take(&reader, 16); /* with the version and the number of tensors */
    uint64_t count = magic && memcmp(magic, "GGUF", 4) == 0 ? take_number(&reader, 8) : 0;
    for (; count; count--) {
        char key[96], text[sizeof header->architecture] = "";
        take_string(&reader, key, sizeof key);
        double value = take_value(&reader, text, sizeof text);
        if (!reader.at)
            break;
        if (strcmp(key, "general.architecture") == 0)
            TEXT_SET(header->architecture, text);
        for (size_t i = 0; i < KEYS; i++)
            if (strcmp(key + strcspn(key, "."), keys[i]) == 0)
                values[i] = value;
    }
    header->has_pooling = !isnan(values[POOLING]);
    header->trained_context = to_figure(values[CONTEXT]);
}
