/* The memory's bandwidth and the cores' peaks for some CPUs: measured once, and kept in a file. */
#pragma once

#include "sensors/memory_test.h"

/* For the CPUs that we may use, and it waits for the result. `again`: even if one is remembered. */
enum test_outcome bandwidth_measure(bool again, struct speeds *speeds);
