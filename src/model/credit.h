/* The overhead budget, for the probes and the hook alike. The engine's time in steps earns credit,
 * timing its ops spends it, and ops are timed only while there is some. */
#pragma once

#include <sys/param.h>

/* Costs are estimates, so aim below the budget. */
#define CREDIT_AIM 0.75
/* Steps are counted whatever it costs. If that alone takes the budget, still time a few ops. */
#define CREDIT_LEAST_SHARE 0.1

/* What happened since the last time. */
struct credit_change {
    double budget_ns; /* the budget's share of the time in steps */
    double fixed_ns;  /* what watching cost without timing any op */
    double timing_ns; /* and what timing ops added */
};

/* At most `most_ns` can be saved up. */
static inline double credit_after(double credit_ns, struct credit_change change, double most_ns)
{
    double earned_ns =
        MAX(CREDIT_AIM * change.budget_ns - change.fixed_ns, CREDIT_LEAST_SHARE * change.budget_ns);
    return MIN(credit_ns + earned_ns - change.timing_ns, most_ns);
}
