/* Which device to reach, and what to ask of it. */
#pragma once

#include "source/settings.h"

struct remote_settings {
    const char *ssh;    /* the host, or null for adb */
    const char *adb;    /* the serial, or "" for adb's own choice */
    const char *run_as; /* an Android package, or null */
    struct measure_settings measure;
    bool list_targets, check; /* in place of measuring */
    bool is_unattended;       /* the login runs in the background, and may ask for nothing */
};
