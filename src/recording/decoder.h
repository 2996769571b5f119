/* Turns the bytes of a recording, in pieces of any size, back into snapshots. They are untrusted.
 */
#pragma once

#include "model/snapshot.h"
#include "recording/frame.h" /* RECORDING_MAGIC, which a recording starts with */

enum decoded {
    DECODED_NOTHING,  /* feed it more; if there is no more, the recording was cut short */
    DECODED_SNAPSHOT, /* filled, sorted, clean and within bounds */
    DECODED_END,      /* the encoder was closed in good order */
    DECODED_FAILED,   /* the error reads on from a name: "is damaged: ..." */
};

struct decoder;

struct decoder *decoder_open(void);
void decoder_feed(struct decoder *decoder, const void *bytes, size_t size);

/* Call it until it wants more. After an end or a failure it gives the same again. */
enum decoded decoder_next(struct decoder *decoder, struct snapshot *snapshot, struct error *error);

/* The number of bytes that were fed and are not yet decoded, such as those after the end. */
size_t decoder_unread(const struct decoder *decoder);

void decoder_close(struct decoder *decoder);
