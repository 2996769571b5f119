/* What happened between two snapshots of an engine index, at less cost than subtracting them.
 * `earlier` may be null unless it says otherwise. */
#pragma once

#include "model/snapshot.h"

/* Whether they make an interval, as in model/lifetime.h. */
bool is_same_engine(const struct snapshot *earlier, const struct snapshot *later);

/* These three need both. */
uint64_t elapsed_between(const struct snapshot *earlier, const struct snapshot *later);
bool wall_clock_jumped(const struct snapshot *earlier, const struct snapshot *later);

/* The time in steps or, without probes, on a core. `unfinished_ns` starts at 0, and keeps how much
 * of the step under way has been counted. */
uint64_t busy_between(const struct snapshot *earlier, const struct snapshot *later,
                      double *unfinished_ns);

/* Whether leaving `later` out would lose nothing but the detail of an idle time. */
bool nothing_happened(const struct snapshot *earlier, const struct snapshot *later);

/* Of a row of the later one. With no earlier one, a finding is new and no request has ended. */
bool finding_is_new(const struct snapshot *earlier, const struct recorded_finding *finding);
bool request_ended_since(const struct snapshot *earlier, const struct request *request);

/* Adds a request that ended in `snapshot`. The list may hold up to twice `most`, in no order, until
 * it is trimmed: that leaves the slowest, sorted. */
void past_requests_offer(past_request_list *list, size_t most, const struct snapshot *snapshot,
                         const struct request *request);
void past_requests_trim(past_request_list *list, size_t most);
