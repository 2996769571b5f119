/* Signals that are read from a descriptor, so that nothing is interrupted half done. */
#pragma once

#include <signal.h>

/* Blocks SIGINT, SIGTERM, SIGQUIT and, unless it came ignored, SIGHUP, and ignores SIGPIPE. Returns
 * a signalfd for the first four. */
int signals_catch_endings(void);

/* `how` is SIG_BLOCK or SIG_UNBLOCK. Returns a set of that one signal. */
sigset_t signals_mask(int signal, int how);
