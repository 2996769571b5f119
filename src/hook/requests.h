/* The hook's side of bpf/account_requests.h. */
#pragma once

#include "hook/host.h"

HIDDEN void note_outside(uint32_t site, int32_t result);
