/* Gives each request its row from its arrival on, and settles it once its client's wait is over. */
#pragma once

#include "measure/requests/requests.h"

/* `now_ns` is a time up to which the records have been taken. */
void accounts_settle(struct request_tracker *tracker, uint64_t now_ns);

/* Settles, and fills the snapshot's tokens, requests, clients and waits. With `is_last` it settles
 * all. */
void accounts_report(struct request_tracker *tracker, uint64_t now_ns, bool is_last,
                     struct snapshot *snapshot);

/* Whether any request has ended and is not settled. */
bool accounts_are_due(const struct request_tracker *tracker);

/* Whether any request or exchange is under way. */
bool accounts_are_open(const struct request_tracker *tracker);
