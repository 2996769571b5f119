/* What a recording holds, in brief: its load, its marks and its slowest requests. A history's file
 * ends with that, in frames that other readers skip. For any other it is gathered by reading. */
#pragma once

#include <sys/types.h>

#include "model/snapshot.h"
#include "recording/frame.h"
