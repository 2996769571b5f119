/* Turns the times that the user typed into a span of a history. A function that returns an int
 * gives the exit status, and has complained unless that is 0. */
#pragma once

#include "app/options.h"
#include "history/history.h"

/* Null once it has complained. */
struct history *span_open_history(const char *path, bool is_reread);

/* Whether the text names whole days or is FROM..TO, as an operand of --diff may. If it nearly does,
 * `why_not` has the cause, and is otherwise empty. */
bool span_is_named_by(const char *text, struct error *why_not);

/* `text` is null or names a span, to whose day the words then apply. If there is neither, the
 * span is ALL_TIME; else the history must be one that can be reread. */
int span_choose(struct history *history, const char *text, struct time_words words,
                struct past *past);

/* "2026-12-28 14:00:00..15:00:00", which reads back. Empty for ALL_TIME. */
void span_name(struct wall_span span, char name[MESSAGE_SIZE]);
