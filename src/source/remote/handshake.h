/* From a shell on the device to a static ggmltop that watches what the settings say. */
#pragma once

#include "source/remote/transport.h"

/* It blocks for as long as a login takes, or until a signal asks us to leave. */
bool handshake(struct transport *transport, const struct remote_settings *settings,
               struct error *error);
