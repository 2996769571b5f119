/* The device's end of the link, which arrives as standard input and output. */
#pragma once

#include "model/snapshot.h"
#include "recording/encoder.h"
#include "source/remote/protocol.h"

struct uplink {
    int in, out;
    bool lost; /* from then on, nothing is sent or taken */
    uint64_t heard_ns, spoke_ns;
    struct inbox inbox;

    struct encoder *encoder;
    struct bytes recording; /* still to be sent */
    uint64_t paid_ns;       /* when the snapshots so far will have fitted the rate */
};

/* Moves the link to descriptors that no command inherits, and greets the other end. */
void uplink_open(struct uplink *uplink);
void uplink_close(struct uplink *uplink);

/* Blocks while the link is full and alive. */
void uplink_send(struct uplink *uplink, enum packet_kind kind, const void *bytes, size_t size);
void uplink_send_text(struct uplink *uplink, enum packet_kind kind, const char *text);

/* Whether one more snapshot keeps the link under its rate. */
bool uplink_has_room(const struct uplink *uplink);
void uplink_send_snapshot(struct uplink *uplink, const struct snapshot *snapshot);

/* Takes the next packet that is waiting, pulses aside. */
bool uplink_take(struct uplink *uplink, struct packet *packet);

/* Sends a pulse if one is due, and returns the time of the next. */
uint64_t uplink_pulse(struct uplink *uplink);
