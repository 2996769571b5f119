/* A history at a glance: its load, its findings, its engines' starts and exits, and where we are.
 */
#pragma once

#include "model/history.h"
#include "tui/paint.h"

enum { STRIP_ROWS = 3 }; /* it can do with one less */

struct position_span {
    uint64_t from_ns, to_ns;
};

/* Zeroed, it knows nothing yet. The lists are borrowed. */
struct strip {
    const stretch_list *stretches;
    const past_request_list *slowest; /* of its span */
    bool is_complete;                 /* both lists are */
    uint64_t position_ns;             /* of the moment on the screen */

    int zoom;         /* 0: the whole history */
    uint64_t from_ns; /* of a zoomed one */
    struct rect plot; /* as last drawn */
};

/* The positions that it shows. */
struct position_span strip_span(const struct strip *strip);

/* A zoomed one stays where it is while it has the moment, and otherwise centres it. */
void strip_set_position(struct strip *strip, uint64_t position_ns);

/* In round the moment, or with a negative direction out. False if it can go no further. */
bool strip_zoom(struct strip *strip, int direction);

/* UNKNOWN if nothing was recorded. In a gap it goes by the clock after it. */
uint64_t strip_wall_at(const struct strip *strip, uint64_t position_ns);

/* The latest position with that time, as a clock may have been set back. If there is none, it gives
 * the nearest times that were recorded, with 0 or UINT64_MAX where there is none on that side. */
bool strip_find_time(const struct strip *strip, uint64_t wall_ns, uint64_t *position_ns,
                     struct wall_span *nearest);

/* What a click in that column of the plot means: its first recorded moment, if it has any. */
uint64_t strip_position_at(const struct strip *strip, int x);

void strip_draw(struct strip *strip, struct rect rect);
