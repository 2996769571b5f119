/* The ways of measuring that --source names, in its order. */
#pragma once

enum instrument_kind {
    INSTRUMENT_AUTO,
    INSTRUMENT_BPF,
    INSTRUMENT_PRELOAD,
    INSTRUMENT_PROCFS,
    INSTRUMENT_INJECT
};
