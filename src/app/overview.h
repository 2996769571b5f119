/* A span of a history at a glance: its load, its marks and its slowest requests. It reads the
 * files' indexes, and in short turns the files that have none, so it may not be whole yet. */
#pragma once

#include "history/history.h"

struct overview;

/* It borrows the history, which must be one that can be reread. */
struct overview *overview_open(struct history *history, struct wall_span span);
void overview_close(struct overview *overview); /* takes null */

/* Works for some 20 ms at most, and takes in what has been written since. Returns whether it has
 * more to do at once. */
bool overview_work(struct overview *overview);

/* In order, with gaps where nothing was recorded. Good until the next work. */
const stretch_list *overview_stretches(const struct overview *overview);

/* The nearest of the kinds, a bit for each, that is after the position, or with a negative
 * direction before it. */
bool overview_find_mark(struct overview *overview, unsigned kinds, uint64_t position_ns,
                        int direction, struct mark *mark);

/* Starts a search for the slowest requests that ended at these positions or between them. The work
 * does it, and keeps it up to date. More than SLOWEST_LISTED take a reading of every file. */
void overview_seek_slowest(struct overview *overview, uint64_t from_ns, uint64_t to_ns,
                           size_t most);

/* The slowest first. It is exact once there is no more work. */
const past_request_list *overview_slowest(const struct overview *overview);

/* Gives a warning about a damaged file once, or is false. */
bool overview_next_warning(struct overview *overview, struct error *warning);
