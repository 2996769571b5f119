/* A GPU that the engine uses. Its figures are the whole device's, but for those named `own`. */
#pragma once

#include "model/schema.h"
#include "util/error.h"

struct gpu {
    KEY_TEXT device[32]; /* "0000:03:00.0", "fb000000.gpu", "nvidia0" */
    TEXT driver[16], name[96];
    TEXT why[MESSAGE_SIZE]; /* figures are missing */
    TEXT throttled[48];     /* the causes, spaced; "none"; empty if unknown */
    GAUGE used_bytes, total_bytes, own_bytes;
    GAUGE borrowable_bytes; /* the part of an APU's unused memory that is the machine's too */
    GAUGE peak_own_bytes;   /* it outlasts the engine, and the times when the GPU is not read */
    GAUGE clock_hz, temperature_mc;
    GAUGE bandwidth; /* of its memory, in bytes a second, by the driver's figures */

    /* Each total comes with what it covers, which leaves out the time when there was no reading. */
    COUNTER busy_ns, busy_span_ns;
    COUNTER own_busy_ns, own_span_ns;
    COUNTER energy_uj, energy_span_ns, energy_tokens;
};
