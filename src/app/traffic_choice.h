/* Turns --load into traffic. */
#pragma once

#include "app/options.h"
#include "load/traffic.h"

/* Reads the recording, or the span of the history, that --load names. Returns the exit status, and
 * has complained unless that is 0. Free the list of requests in either case. */
int traffic_read(const struct options *options, struct traffic *traffic);
