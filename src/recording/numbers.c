#include "recording/numbers.h"

#include <string.h>

#include "util/text.h"

enum { LONGEST_LEB128 = 10 };

static void put_leb128(struct bytes *bytes, uint64_t value)
{
    uint8_t *at = bytes_extend(bytes, LONGEST_LEB128);
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    bytes->count = (size_t)(at - bytes->at);
}

void put_finish(struct number_writer *writer)
{
    if (!writer->zeros)
        return;
    put_leb128(&writer->bytes, 0);
    put_leb128(&writer->bytes, writer->zeros - 1);
    writer->zeros = 0;
}

void put_number(struct number_writer *writer, uint64_t value)
{
    if (!value) {
        writer->zeros++;
        return;
    }
    put_finish(writer);
    put_leb128(&writer->bytes, value);
}

void put_zeros(struct number_writer *writer, size_t count)
{
    writer->zeros += count;
}

/* Zigzag: small steps either way make small numbers. */
void put_changes(struct number_writer *writer, const uint64_t *before, const uint64_t *after,
                 size_t count)
{
    size_t written = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t change = after[i] - (before ? before[i] : 0);
        if (!change)
            continue;
        put_zeros(writer, i - written);
        put_number(writer, change << 1 ^ -(change >> 63));
        written = i + 1;
    }
    put_zeros(writer, count - written);
}

void put_text(struct number_writer *writer, const char *text, size_t size)
{
    size_t length = text ? strnlen(text, size) : 0;
    put_number(writer, text ? length + 1 : 0);
    for (size_t i = 0; i < length; i++)
        put_number(writer, (uint8_t)text[i]);
}

static uint64_t get_leb128(struct number_reader *reader)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64 && reader->at < reader->end; shift += 7) {
        uint8_t byte = *reader->at++;
        value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return value;
    }
    reader->failed = true;
    return 0;
}

uint64_t get_number(struct number_reader *reader)
{
    if (reader->zeros) {
        reader->zeros--;
        return 0;
    }
    uint64_t value = get_leb128(reader);
    if (!value)
        reader->zeros = get_leb128(reader);
    if (reader->failed)
        reader->zeros = UINT64_MAX;
    return value;
}

size_t skip_unchanged(struct number_reader *reader, size_t most, size_t width)
{
    if (!reader->zeros && reader->at < reader->end && *reader->at == 0) {
        get_number(reader); /* starts the run, and takes one from it */
        reader->zeros += reader->zeros < UINT64_MAX;
    }
    size_t numbers = MAX(width, 1);
    size_t count = reader->zeros < numbers ? 0 : MIN(most, reader->zeros / numbers);
    reader->zeros -= count * numbers;
    return count;
}

void get_changes(struct number_reader *reader, uint64_t *values, size_t count)
{
    for (size_t i = 0; i < count;) {
        size_t unchanged = MIN(reader->zeros, count - i);
        reader->zeros -= unchanged;
        i += unchanged;
        if (i == count)
            break;
        uint64_t zigzag = get_number(reader);
        if (values)
            values[i] += zigzag >> 1 ^ -(zigzag & 1);
        i++;
    }
}

void get_text(struct number_reader *reader, char *text, size_t size)
{
    uint64_t length = get_number(reader);
    if (!length--)
        return;
    if (length > MAX_TEXT_LENGTH) {
        reader->failed = true;
        return;
    }
    char raw[MAX_TEXT_LENGTH];
    for (size_t i = 0; i < length && !reader->failed; i++) {
        uint64_t byte = get_number(reader);
        reader->failed |= !byte || byte > UINT8_MAX;
        raw[i] = (char)byte;
    }
    if (text && !reader->failed)
        text_clean(text, size, raw, length);
}

bool get_finish(const struct number_reader *reader)
{
    return !reader->failed && !reader->zeros && reader->at == reader->end;
}
