/* Keeps a long timeline in a nameless file, at little cost, until there is time to format it. */
#pragma once

#include "output/timeline.h"

struct spool;

/* Beside `path`. Null and errno if it fails. */
struct spool *spool_open(const char *path);

/* Sets errno if it fails. What was added before can still be played. */
bool spool_add(struct spool *spool, const struct timeline_event *event);

/* Gives the writer all that was added, once. False and errno if some of it was lost. */
bool spool_play(struct spool *spool, struct timeline_writer *writer);

void spool_close(struct spool *spool);
