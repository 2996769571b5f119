#include "source/remote/protocol.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "util/list.h"
#include "util/text.h"

static void drop(struct inbox *inbox, size_t size)
{
    inbox->used -= size;
    memmove(inbox->bytes, inbox->bytes + size, inbox->used);
}

ssize_t inbox_fill(struct inbox *inbox, int fd)
{
    ssize_t size =
        TEMP_FAILURE_RETRY(read(fd, inbox->bytes + inbox->used, sizeof inbox->bytes - inbox->used));
    inbox->used += (size_t)MAX(size, 0);
    return size;
}

enum inbox_result inbox_take_packet(struct inbox *inbox, struct packet *packet)
{
    const unsigned char *header = (const unsigned char *)inbox->bytes;
    if (inbox->used < PROTOCOL_HEADER_SIZE)
        return INBOX_PARTIAL;
    size_t size = header[1] | (size_t)header[2] << 8;
    if (size > PROTOCOL_PAYLOAD_MAX)
        return INBOX_GARBLED;
    if (inbox->used < PROTOCOL_HEADER_SIZE + size)
        return INBOX_PARTIAL;
    packet->kind = header[0];
    packet->size = size;
    memcpy(packet->payload, inbox->bytes + PROTOCOL_HEADER_SIZE, size);
    packet->payload[size] = '\0';
    drop(inbox, PROTOCOL_HEADER_SIZE + size);
    return INBOX_PACKET;
}

bool inbox_take_line(struct inbox *inbox, char *line, size_t size)
{
    const size_t mark_size = strlen(PROTOCOL_MARK);
    for (const char *end; (end = memchr(inbox->bytes, '\n', inbox->used));) {
        size_t length = (size_t)(end - inbox->bytes);
        bool ours = length >= mark_size && memcmp(inbox->bytes, PROTOCOL_MARK, mark_size) == 0;
        if (ours)
            text_clean(line, size, inbox->bytes + mark_size, length - mark_size);
        drop(inbox, length + 1);
        if (ours)
            return true;
    }
    if (inbox->used == sizeof inbox->bytes) /* no line of ours is this long */
        inbox->used = 0;
    return false;
}

size_t packet_pack(char packed[PROTOCOL_PACKET_MAX], enum packet_kind kind, const void *payload,
                   size_t size)
{
    size = MIN(size, PROTOCOL_PAYLOAD_MAX);
    packed[0] = (char)kind;
    packed[1] = (char)(size & 0xff);
    packed[2] = (char)(size >> 8);
    memcpy(packed + PROTOCOL_HEADER_SIZE, payload, size);
    return PROTOCOL_HEADER_SIZE + size;
}
