/* Where each snapshot of a session goes: the recording, the history, and Prometheus's file and
 * server. */
#pragma once

#include "app/options.h"
#include "findings/findings.h"
#include "model/lifetime.h"

struct saving;

struct saving *saving_open(const struct options *options, struct error *error);

/* False if a file cannot be written. `error` tells of that once, and the other file goes on.
 * The history goes on trying, and `error` may have news of it in either case. */
bool saving_take(struct saving *saving, const struct lifetime *lifetime,
                 const struct findings *findings, struct error *error);

/* False once it has complained that the history lacks its last intervals. */
bool saving_close(struct saving *saving);
