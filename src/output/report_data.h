/* What the HTML report keeps of a session: each engine's totals, findings and speed over time. Its
 * size does not grow with the length of the run. Zeroed, it has seen nothing. */
#pragma once

#include "findings/findings.h"
#include "model/lifetime.h"
#include "view/slowest.h"

enum { REPORT_POINTS = 240, REPORT_ENGINES = 32 };

enum series { SERIES_DECODE, SERIES_LIMIT, SERIES_PREFILL, SERIES_GRAPHS, SERIES_WAITING, SERIES };

/* One figure over some intervals. With no weight, none of them had it. */
struct level {
    double sum, weight;
    double least, most;
};

struct point {
    double end_ns; /* since the engine's first snapshot */
    double end_wall_ns;
    struct level levels[SERIES];
    uint32_t lanes_up; /* a bit for each of `finding_ids` that was up */
};
_Static_assert(MAX_FINDINGS <= 32, "each finding has a bit");

/* One engine that has had an interval. */
struct report_engine {
    struct snapshot total; /* with the slowest requests */
    struct slowest slowest;
    uint64_t began_wall_ns;
    struct finding_list findings; /* all that were ever up */
    const char *finding_ids[MAX_FINDINGS];
    LIST_OF(struct point) points; /* when it is full, neighbours merge and the width doubles */
    double width_ns;              /* of a point, or 0 while each is one interval */
    bool is_over;
};

struct report_data {
    LIST_OF(struct report_engine) engines; /* in the order in which they came */
    uint64_t left_out; /* past REPORT_ENGINES, those that are over and did least make room */
};

/* Takes the lifetime's latest event. */
void report_data_take(struct report_data *data, const struct lifetime *lifetime,
                      const struct findings *findings);

/* An engine's total is taken when it ends. For a page before that, call this with each lifetime. */
void report_data_take_total(struct report_data *data, const struct lifetime *lifetime);

/* Leaves it as if zeroed. */
void report_data_free(struct report_data *data);

/* NAN if there is none. */
double level_mean(const struct level *level);
