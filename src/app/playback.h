/* Takes the screen through time. If the session replays, that steers its source. If it measures, it
 * goes on, and the past is a second source: a replay of the service's history or of one in memory.
 */
#pragma once

#include "app/session.h"
#include "tui/ui.h"

struct playback;

/* It borrows both. */
struct playback *playback_open(struct session *session, struct ui *ui);
void playback_close(struct playback *playback);

/* Takes each event of the session's engines. */
void playback_record(struct playback *playback, const struct lifetime *lifetime,
                     const struct findings *findings);

/* Starts the moves that need no search, so that the next key meets their result. */
void playback_move(struct playback *playback);

/* Makes the other moves, plays what is due, and reads for the strip, for some 20 ms
 * each. Returns whether the screen has changed. */
bool playback_work(struct playback *playback);
uint64_t playback_deadline(const struct playback *playback);

/* Whose snapshots the screen shows, and the engines that they make. */
const struct source *playback_source(const struct playback *playback);
const session_engine_list *playback_engines(const struct playback *playback);
