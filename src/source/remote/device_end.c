#include "source/remote/device_end.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"

/* The promise is 10 kB/s, and ssh adds to each packet. A burst may run this far ahead of it. */
enum { BYTES_PER_S = 8000, PACKET_TAX = 64, BURST_MS = 500 };

static int move_aside(int fd)
{
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(null, fd);
    file_close(&null);
    return moved;
}

static bool is_ready(int fd, short events, int within_ms)
{
    return poll(&(struct pollfd){ fd, events, 0 }, 1, within_ms) > 0;
}

static void listen_to(struct uplink *uplink)
{
    struct inbox *inbox = &uplink->inbox;
    if (inbox->used < sizeof inbox->bytes && is_ready(uplink->in, POLLIN, 0)) {
        uplink->lost |= inbox_fill(inbox, uplink->in) <= 0;
        uplink->heard_ns = clock_now();
    }
    uplink->lost |= clock_now() - uplink->heard_ns > LINK_PATIENCE_S * NS_PER_S;
}

/* The descriptors are shared with the shell and with sudo, so they stay blocking. A pipe or socket
 * that has any room takes a packet whole. */
static void send_bytes(struct uplink *uplink, const void *bytes, size_t size)
{
    while (!uplink->lost && !is_ready(uplink->out, POLLOUT, 1000))
        listen_to(uplink);
    uplink->lost = uplink->lost || !file_write_all(uplink->out, bytes, size);
    uplink->spoke_ns = clock_now();
}

void uplink_open(struct uplink *uplink)
{
    static const char greeting[] = "\n" LINK_MARK LINK_SERVING "\n";
    *uplink = (struct uplink){ .in = move_aside(STDIN_FILENO),
                               .out = move_aside(STDOUT_FILENO),
                               .heard_ns = clock_now() };
    uplink->encoder = encoder_open(&uplink->recording);
    send_bytes(uplink, greeting, strlen(greeting));
}

void uplink_close(struct uplink *uplink)
{
    encoder_close(uplink->encoder, NULL);
    bytes_free(&uplink->recording);
    file_close(&uplink->in);
    file_close(&uplink->out);
}

void uplink_send(struct uplink *uplink, enum packet_kind kind, const void *bytes, size_t size)
{
    char packed[LINK_PACKET_MAX];
    for (size_t done = 0; done < MAX(size, 1); done += LINK_PAYLOAD_MAX)
        send_bytes(uplink, packed,
                   packet_pack(packed, kind, (const char *)bytes + done, size - done));
}

void uplink_send_text(struct uplink *uplink, enum packet_kind kind, const char *text)
{
    uplink_send(uplink, kind, text, strlen(text));
}

bool uplink_has_room(const struct uplink *uplink)
{
    return uplink->paid_ns <= clock_now() + BURST_MS * NS_PER_MS;
}

void uplink_send_snapshot(struct uplink *uplink, const struct snapshot *snapshot)
{
    struct error error;
    if (!encoder_add(uplink->encoder, snapshot, &uplink->recording, &error)) {
        uplink_send_text(uplink, PACKET_WARNING, error.text);
        return;
    }
    size_t size = uplink->recording.count;
    uplink_send(uplink, PACKET_RECORDING, uplink->recording.at, size);
    uplink->recording.count = 0;
    uplink->paid_ns =
        MAX(uplink->paid_ns, clock_now()) + (size + PACKET_TAX) * NS_PER_S / BYTES_PER_S;
}

bool uplink_take(struct uplink *uplink, struct packet *packet)
{
    while (!uplink->lost) {
        enum inbox_result result = inbox_take_packet(&uplink->inbox, packet);
        if (result == INBOX_PACKET && packet->kind != PACKET_PULSE)
            return true;
        uplink->lost = result == INBOX_GARBLED;
        if (result == INBOX_PARTIAL) {
            size_t held = uplink->inbox.used;
            listen_to(uplink);
            if (uplink->inbox.used == held)
                break;
        }
    }
    return false;
}

uint64_t uplink_pulse(struct uplink *uplink)
{
    if (clock_now() >= uplink->spoke_ns + LINK_PULSE_S * NS_PER_S)
        uplink_send_text(uplink, PACKET_PULSE, "");
    return uplink->spoke_ns + LINK_PULSE_S * NS_PER_S;
}
