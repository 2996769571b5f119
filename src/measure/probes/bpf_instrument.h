/* The BPF instrument. A thread of its own moves the op probes in and out within the budget, so
 * that a screen or pipe that holds us up cannot leave them in. */
#pragma once

#include "measure/instrument.h"

struct instrument *bpf_instrument_open(double overhead_pct, bool long_timeline,
                                       struct error *error);
