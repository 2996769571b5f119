/* Reads a time as people type it: 14:05, yesterday 2pm, last tuesday, ISO 8601, 2h ago. It is local
 * time unless it names a zone. */
#pragma once

#include <stdint.h>

#include "util/error.h"

/* By the wall clock. A time that leaves out its day or its year is the latest such time that is not
 * after now or, if the recording ended more than a day ago, not after its end. */
struct when_context {
    uint64_t now_ns;
    uint64_t end_ns;   /* of the recording, or 0 */
    uint64_t after_ns; /* unless 0, such a time is instead the first one after this */
};

struct when {
    uint64_t ns;
    uint64_t end_ns; /* of a whole day; else the same */
    bool is_clock;   /* it names no day */
};

/* The error quotes the text, and gives the cause or the forms that work. */
bool when_read(const char *text, struct when_context context, struct when *when,
               struct error *error);
