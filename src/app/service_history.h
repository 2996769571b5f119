/* The service's history, from which a member of its group gets the screen without rights to
 * measure. */
#pragma once

#include "app/options.h"

#define HOW_TO_JOIN "sudo usermod -aG ggmltop $USER, and log in again"

/* Null unless it can be read and is being written. */
struct history *service_history_open(void);

/* True if it can be read and is being written. Either way, `verdict` tells the user of it. */
bool service_history_try(struct error *verdict);

/* Turns the options of a screen into a replay of that history, if it can serve them. Returns a hint
 * for someone whom only the group's membership keeps from that, or null. If they then `follow`, the
 * caller closes their history. */
const char *service_history_choose(struct options *options);
