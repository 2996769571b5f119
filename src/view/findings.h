/* What the screen and the reports say of a finding, besides its own text. */
#pragma once

#include "findings/findings.h"
#include "view/format.h"

/* "since 2026-01-31 14:02:11 UTC, up for 12.0s", or "cleared at ...". */
struct cell finding_times(const struct finding *finding, bool is_local);
