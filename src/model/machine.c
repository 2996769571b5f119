#include "model/machine.h"

const struct field machine_fields[] = {
    GAUGE(machine, usable_cpus),
    { 0 },
};

const struct field reading_fields[] = {
    KEY_TEXT(reading, name),
    GAUGE_TEXT(reading, unit),
    GAUGE(reading, level),
    COUNTER(reading, count),
    { 0 },
};

const struct field event_fields[] = {
    KEY_TEXT(event, name),
    COUNTER(event, count),
    { 0 },
};

const struct field function_fields[] = {
    KEY_TEXT(function, name),
    KEY_TEXT(function, library),
    COUNTER(function, samples),
    { 0 },
};

const struct field thread_profile_fields[] = {
    KEY(thread_profile, tid),
    COUNTER(thread_profile, samples),
    COUNTER(thread_profile, spinning),
    COUNTER(thread_profile, instructions),
    COUNTER(thread_profile, cycles),
    COUNTER(thread_profile, cache_misses),
    { 0 },
};
