/* Charges the time of each call to the requests in it, and keeps the log of the engine's activity.
 */
#pragma once

#include "measure/requests/requests.h"

/* The context's call ends, before its sequences hear of that. */
void call_time_end(struct request_tracker *tracker, struct context *context, uint64_t now_ns);

/* As if that call ended now, but for the given copies. */
void call_time_charge(const struct request_tracker *tracker, const struct context *context,
                      const struct sequence *sequence, uint64_t now_ns, struct request *request,
                      struct account *account);

/* Charges what the engine did for others, since the request was last charged. */
void call_time_catch_up(const struct activity_log *log, uint64_t until_ns, struct request *request,
                        struct account *account);

/* Logs the call, load or copy that is under way. */
void call_time_log_open(const struct request_tracker *tracker, uint64_t now_ns,
                        struct activity_log *log);
