/* Puts a request and its exchange together into the whole of its client's wait. */
#pragma once

#include "measure/requests/matching.h"
#include "measure/requests/requests.h"

/* A request as people see it, but that its id and those of its holders are serial numbers. */
struct whole_wait {
    struct request request;
    struct time_split split;
};

/* Of one that has had a step. `end_ns` is when its wait ended, or now. */
void whole_wait_of_served(const struct request_tracker *tracker, const struct activity_log *log,
                          const struct served *served, uint64_t end_ns, struct whole_wait *wait);

/* Of an exchange that has had none. `is_next`: no other has waited longer. */
void whole_wait_of_waiting(const struct request_tracker *tracker, const struct activity_log *log,
                           const struct exchange *exchange, bool is_next, uint64_t end_ns,
                           struct whole_wait *wait);
