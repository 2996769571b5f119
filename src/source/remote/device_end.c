#include "source/remote/device_end.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/thread.h"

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

static void listen_to(struct device_end *device_end)
{
    struct inbox *inbox = &device_end->inbox;
    if (inbox->used < sizeof inbox->bytes && is_ready(device_end->in, POLLIN, 0)) {
        device_end->lost |= inbox_fill(inbox, device_end->in) <= 0;
        device_end->heard_ns = clock_now();
    }
    device_end->lost |= clock_now() - device_end->heard_ns > PROTOCOL_TIMEOUT_S * NS_PER_S;
}

/* The descriptors are shared with the shell and with sudo, so they stay blocking. A pipe or socket
 * that has any room takes a packet whole. */
static void send_bytes(struct device_end *device_end, const void *bytes, size_t size)
{
    while (!device_end->lost && !is_ready(device_end->out, POLLOUT, 1000))
        listen_to(device_end);
    device_end->lost = device_end->lost || !file_write_all(device_end->out, bytes, size);
    device_end->spoke_ns = clock_now();
}

void device_end_open(struct device_end *device_end)
{
    static const char greeting[] = "\n" PROTOCOL_MARK PROTOCOL_SERVING "\n";
    *device_end = (struct device_end){ .in = move_aside(STDIN_FILENO),
                                       .out = move_aside(STDOUT_FILENO),
                                       .heard_ns = clock_now() };
    device_end->encoder = encoder_open(&device_end->recording);
    send_bytes(device_end, greeting, strlen(greeting));
}

void device_end_close(struct device_end *device_end)
{
    encoder_close(device_end->encoder, NULL);
    bytes_free(&device_end->recording);
    file_close(&device_end->in);
    file_close(&device_end->out);
}

void device_end_send(struct device_end *device_end, enum packet_kind kind, const void *bytes,
                     size_t size)
{
    char packed[PROTOCOL_PACKET_MAX];
    for (size_t done = 0; done < MAX(size, 1); done += PROTOCOL_PAYLOAD_MAX)
        send_bytes(device_end, packed,
                   packet_pack(packed, kind, (const char *)bytes + done, size - done));
}

void device_end_send_text(struct device_end *device_end, enum packet_kind kind, const char *text)
{
    device_end_send(device_end, kind, text, strlen(text));
}

bool device_end_has_room(const struct device_end *device_end)
{
    return device_end->paid_ns <= clock_now() + BURST_MS * NS_PER_MS;
}

void device_end_send_snapshot(struct device_end *device_end, const struct snapshot *snapshot)
{
    struct error error;
    if (!encoder_add(device_end->encoder, snapshot, &device_end->recording, &error)) {
        device_end_send_text(device_end, PACKET_WARNING, error.text);
        return;
    }
    size_t size = device_end->recording.count;
    device_end_send(device_end, PACKET_RECORDING, device_end->recording.at, size);
    device_end->recording.count = 0;
    device_end->paid_ns =
        MAX(device_end->paid_ns, clock_now()) + (size + PACKET_TAX) * NS_PER_S / BYTES_PER_S;
}

bool device_end_take(struct device_end *device_end, struct packet *packet)
{
    while (!device_end->lost) {
        enum inbox_result result = inbox_take_packet(&device_end->inbox, packet);
        if (result == INBOX_PACKET && packet->kind != PACKET_PULSE)
            return true;
        device_end->lost = result == INBOX_GARBLED;
        if (result == INBOX_PARTIAL) {
            size_t held = device_end->inbox.used;
            listen_to(device_end);
            if (device_end->inbox.used == held)
                break;
        }
    }
    return false;
}

uint64_t device_end_pulse(struct device_end *device_end)
{
    if (clock_now() >= device_end->spoke_ns + PROTOCOL_PULSE_S * NS_PER_S)
        device_end_send_text(device_end, PACKET_PULSE, "");
    return device_end->spoke_ns + PROTOCOL_PULSE_S * NS_PER_S;
}

static void *send_pulses(void *argument)
{
    struct device_end *device_end = argument;
    while (!is_ready(device_end->wake_pulser, POLLIN, 1000 * PROTOCOL_PULSE_S))
        device_end_send_text(device_end, PACKET_PULSE, "");
    return NULL;
}

void device_end_leave(struct device_end *device_end)
{
    device_end->wake_pulser = eventfd(0, EFD_CLOEXEC);
    if (device_end->wake_pulser >= 0 && !thread_start(&device_end->pulser, send_pulses, device_end))
        file_close(&device_end->wake_pulser);
}

void device_end_resume(struct device_end *device_end)
{
    if (eventfd_write(device_end->wake_pulser, 1) == 0)
        pthread_join(device_end->pulser, NULL);
    file_close(&device_end->wake_pulser);
}
