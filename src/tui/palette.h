/* What each colour means, on any terminal. Nothing is told by colour alone. */
#pragma once

#include <stdbool.h>

#include "model/buckets.h"

enum { BANDS = 4 }; /* of a phase's time: its three costliest ops, and the rest */

enum style {
    STYLE_PLAIN,
    STYLE_STRONG,
    STYLE_DIM,
    STYLE_FRAME,
    STYLE_TRACK, /* the empty part of a bar */
    STYLE_WARNING,
    STYLE_CHANGE, /* against the baseline */
    STYLE_BUSY,
    STYLE_BLOCKED,
    STYLE_MEMORY,
    STYLE_CURSOR,
    STYLE_BADGE,
    STYLE_BANDS,
    STYLE_DECODE = STYLE_BANDS + PHASE_DECODE * BANDS,
    STYLE_PREFILL = STYLE_BANDS + PHASE_PREFILL * BANDS,
    STYLES = STYLE_BANDS + PHASES * BANDS,
};

/* A phase is a hue, and its bands are shades of that. */
enum style style_of_phase(enum phase phase);
enum style style_of_band(enum phase phase, int band);

void palette_setup(bool color);
bool palette_has_shades(void);

/* Curses' attributes. The background is the colour of `behind`, unless that is STYLE_PLAIN. */
unsigned palette_attributes(enum style style, enum style behind);
