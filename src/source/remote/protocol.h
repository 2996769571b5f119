/* What ggmltop says to its copy on another machine, and hears back. First come a few lines of text,
 * between handshake.c and device.sh; then packets, between remote.c and serve.c. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Starts each line from the device that is ours, and not its login banner's. */
#define PROTOCOL_MARK "@ggmltop "

/* The last of those lines. The number changes when the packets do. */
#define PROTOCOL_SERVING "serving 1"

enum {
    PROTOCOL_HEADER_SIZE = 3,   /* the kind, and the payload's size in two bytes, low one first */
    PROTOCOL_PACKET_MAX = 4096, /* PIPE_BUF: two writers cannot tear a packet */
    PROTOCOL_PAYLOAD_MAX = PROTOCOL_PACKET_MAX - PROTOCOL_HEADER_SIZE,
    PROTOCOL_PULSE_S = 2,    /* each end speaks at least this often, */
    PROTOCOL_TIMEOUT_S = 20, /* and gives the other up after this long a silence */
};

enum packet_kind {
    PACKET_PULSE = '.',

    /* To the device. */
    PACKET_ARGUMENTS = 'a', /* a piece of its command line, each word ended by a NUL */
    PACKET_START = 'g',     /* text: the pid of the login's shell */
    PACKET_CONTROL = 'c',   /* text: a control's kind and value */

    /* From the device. */
    PACKET_RECORDING = 'r', /* a piece of the recording */
    PACKET_OUTPUT = 'o',    /* a piece of the command's standard output */
    PACKET_WARNING = 'w',
    PACKET_FAILURE = 'f', /* like PACKET_END, with the reason */
    PACKET_END = 'e',     /* no more snapshots */
    PACKET_STATUS = 's',  /* text: the exit status; the last packet */
};

struct packet {
    enum packet_kind kind;
    size_t size;
    char payload[PROTOCOL_PAYLOAD_MAX + 1]; /* followed by a NUL */
};

/* Bytes that have arrived. A zeroed inbox is empty. */
struct inbox {
    size_t used;
    char bytes[PROTOCOL_PACKET_MAX];
};

enum inbox_result { INBOX_PARTIAL, INBOX_PACKET, INBOX_GARBLED };

/* One read() into an inbox that holds no whole packet or line, with read()'s result. */
ssize_t inbox_fill(struct inbox *inbox, int fd);

enum inbox_result inbox_take_packet(struct inbox *inbox, struct packet *packet);

/* Takes the next whole line that has PROTOCOL_MARK, and gives what follows the mark. Drops all
 * else. */
bool inbox_take_line(struct inbox *inbox, char *line, size_t size);

/* Packs as much of `payload` as one packet holds, and returns the packet's whole size. */
size_t packet_pack(char packed[PROTOCOL_PACKET_MAX], enum packet_kind kind, const void *payload,
                   size_t size);
