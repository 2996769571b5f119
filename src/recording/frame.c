#include "recording/frame.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

/* The head has a checksum of its own, so that a damaged size is not taken for a file cut short. */
enum { AT_KIND = 0, AT_PACKED_SIZE = 1, AT_BODY_SIZE = 5, AT_PACKED_CRC = 9, AT_HEAD_CRC = 13 };

uint8_t *bytes_extend(struct bytes *bytes, size_t size)
{
    if (!bytes->at || size > bytes->capacity - bytes->count) {
        bytes->capacity = bytes->count + size + bytes->capacity / 2;
        bytes->at = xreallocarray(bytes->at, bytes->capacity, 1);
    }
    bytes->count += size;
    return bytes->at + bytes->count - size;
}

void bytes_append(struct bytes *bytes, const void *from, size_t size)
{
    if (size)
        memcpy(bytes_extend(bytes, size), from, size);
}

void bytes_free(struct bytes *bytes)
{
    free(bytes->at);
    *bytes = (struct bytes){ 0 };
}

static void put_u32(uint8_t *at, uint32_t value)
{
    value = htole32(value);
    memcpy(at, &value, sizeof value);
}

static uint32_t get_u32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return le32toh(value);
}

void signature_write(struct bytes *out)
{
    bytes_append(out, RECORDING_MAGIC, RECORDING_MAGIC_SIZE);
    put_u32(bytes_extend(out, sizeof(uint32_t)), RECORDING_VERSION);
}

bool frame_write(struct bytes *out, uint8_t kind, const struct bytes *body)
{
    size_t start = out->count;
    uLongf size = compressBound(body->count);
    if (size > FRAME_MAX)
        return false;
    uint8_t *head = bytes_extend(out, FRAME_HEAD_SIZE + size), *packed = head + FRAME_HEAD_SIZE;
    if (compress(packed, &size, body->at, body->count) != Z_OK) {
        out->count = start;
        return false;
    }
    out->count = start + FRAME_HEAD_SIZE + size;
    head[AT_KIND] = kind;
    put_u32(head + AT_PACKED_SIZE, size);
    put_u32(head + AT_BODY_SIZE, body->count);
    put_u32(head + AT_PACKED_CRC, crc32(0, packed, size));
    put_u32(head + AT_HEAD_CRC, crc32(0, head, AT_HEAD_CRC));
    return true;
}

static enum frame_result bad(struct error *error, const char *why)
{
    fail(error, "%s", why);
    return FRAME_BAD;
}

enum frame_result signature_read(const uint8_t *at, size_t size, struct error *error)
{
    if (memcmp(at, RECORDING_MAGIC, MIN(size, (size_t)RECORDING_MAGIC_SIZE)) != 0)
        return bad(error, "is not a ggmltop recording");
    if (size < SIGNATURE_SIZE)
        return FRAME_PARTIAL;
    uint32_t version = get_u32(at + RECORDING_MAGIC_SIZE);
    if (version == RECORDING_VERSION)
        return FRAME_WHOLE;
    fail(error, "has format version %u, and this ggmltop reads version %d: %s", version,
         RECORDING_VERSION, version ? "use a later ggmltop" : "it is damaged");
    return FRAME_BAD;
}

enum frame_result frame_read(struct frame *frame, const uint8_t *at, size_t size,
                             struct error *error)
{
    if (size < FRAME_HEAD_SIZE)
        return FRAME_PARTIAL;
    if (get_u32(at + AT_HEAD_CRC) != crc32(0, at, AT_HEAD_CRC))
        return bad(error, "is damaged: a frame's head fails its checksum");
    uLong packed_size = get_u32(at + AT_PACKED_SIZE), body_size = get_u32(at + AT_BODY_SIZE);
    if (packed_size > FRAME_MAX || body_size > FRAME_MAX)
        return bad(error, "is damaged: it claims a frame of more than 16 MiB");
    frame->kind = at[AT_KIND];
    frame->stored_size = FRAME_HEAD_SIZE + packed_size;
    if (size < frame->stored_size)
        return FRAME_PARTIAL;

    const uint8_t *packed = at + FRAME_HEAD_SIZE;
    if (get_u32(at + AT_PACKED_CRC) != crc32(0, packed, packed_size))
        return bad(error, "is damaged: a frame fails its checksum");
    frame->body.count = 0;
    uint8_t *body = bytes_extend(&frame->body, body_size);
    if (uncompress(body, &body_size, packed, packed_size) != Z_OK || body_size != frame->body.count)
        return bad(error, "is damaged: a frame does not unpack");
    return FRAME_WHOLE;
}
