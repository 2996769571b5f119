/* From a shell on the device to a static ggmltop that watches what the settings say. */
#pragma once

#include "source/remote/transport.h"

/* It blocks for as long as a login takes, or until `cancel` is readable. */
bool handshake(struct transport *transport, const struct remote_settings *settings, int cancel,
               struct error *error);
