/* For -L: a source of one snapshot, which has only the inference processes of this machine. */
#pragma once

#include "source/source.h"

struct source *listing_open(void);
