/* The device's end of the connection, which arrives as standard input and output. */
#pragma once

#include <pthread.h>

#include "model/snapshot.h"
#include "recording/encoder.h"
#include "source/remote/protocol.h"

struct device_end {
    int in, out;
    bool lost; /* from then on, nothing is sent or taken */
    uint64_t heard_ns, spoke_ns;
    struct inbox inbox;

    struct encoder *encoder;
    struct bytes recording; /* still to be sent */
    pthread_t pulser;
    int wake_pulser;  /* an eventfd while it runs, or -1 */
    uint64_t paid_ns; /* when the snapshots so far will have fitted the rate */
};

/* Moves the connection to descriptors that no command inherits, and greets the other end. */
void device_end_open(struct device_end *device_end);
void device_end_close(struct device_end *device_end);

/* Blocks while the connection is full and alive. */
void device_end_send(struct device_end *device_end, enum packet_kind kind, const void *bytes,
                     size_t size);
void device_end_send_text(struct device_end *device_end, enum packet_kind kind, const char *text);

/* Whether one more snapshot keeps the connection under its rate. */
bool device_end_has_room(const struct device_end *device_end);
void device_end_send_snapshot(struct device_end *device_end, const struct snapshot *snapshot);

/* Takes the next packet that is waiting, pulses aside. */
bool device_end_take(struct device_end *device_end, struct packet *packet);

/* Sends a pulse if one is due, and returns the time of the next. */
uint64_t device_end_pulse(struct device_end *device_end);

/* Between these two a thread sends the pulses, and nothing else may use the connection. A slow
 * device can take longer over one call than the other end waits. */
void device_end_leave(struct device_end *device_end);
void device_end_resume(struct device_end *device_end);
