/* The user's own ssh or adb, with a shell on the device at its other end. */
#pragma once

#include "source/remote/protocol.h"
#include "source/settings.h"
#include "util/error.h"

struct transport {
    const char *program; /* "ssh" or "adb" */
    char device[48];     /* for people */
    pid_t pid;
    int to, from, errors; /* its three standard streams; none of them blocks */
    struct inbox inbox;
    char said[2048]; /* the end of what came on `errors` */
};

bool transport_start(struct transport *transport, const struct remote_settings *settings,
                     struct error *error);

/* Reads what is waiting on `errors`, and keeps the end of it. Returns how many bytes. */
size_t transport_read_errors(struct transport *transport, char *bytes, size_t size);

/* Says why no connection came about, and what to do. Returns false. */
bool transport_explain(const struct transport *transport, struct error *error);

/* Hangs up, and ends the program if it lingers. */
void transport_close(struct transport *transport);
