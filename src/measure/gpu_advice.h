/* When a GPU's work is one row, the one thing to do to get its ops. */
#pragma once

#include "measure/instrument.h"
#include "model/snapshot.h"

/* Goes by the snapshot's ops, and sets its gpu_ops_why. */
void gpu_advise(const struct engine *engine, const struct instrument *instrument,
                struct snapshot *snapshot);
