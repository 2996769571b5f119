/* The engines that the screen knows of, and which of them the panels are about. */
#pragma once

#include "tui/feed.h"
#include "view/engines.h"

struct engine_list {
    LIST_OF(struct feed) feeds; /* by engine index; never empty */
    size_t shown;
    bool is_chosen;  /* by the user; otherwise the busiest is shown */
    uint64_t now_ns; /* the time of the latest snapshot, since 1970 */
};

/* As feed_take. With `may_move`, another engine may be shown from here on. */
void engine_list_take(struct engine_list *list, const struct lifetime *lifetime,
                      const struct findings *findings, bool may_move);

/* After a move to a time before the shown engine's first snapshot, shows another. True if so. */
bool engine_list_leave_empty(struct engine_list *list);

/* Leaves it as if zeroed. */
void engine_list_free(struct engine_list *list);

/* Whether that index has a row: its engine is there or has just gone, or it stands for a device. */
bool engine_list_has_row(const struct engine_list *list, size_t engine_index);

/* Returns the index of the row that is shown. */
size_t engine_list_fill(const struct engine_list *list, struct table *table);
