/* When the op probes may go in, and for how long. It has no clock, so it is tested with any. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What went by since the last account, in nanoseconds. */
struct usage {
    double wall, busy; /* busy: the engine's time in steps */
    double fixed;      /* the probes that count steps */
    double monitor;    /* our CPU time, but for opening and closing windows */
    double windows;    /* op probes, and the CPU time to put them in and out */
};

struct budget {
    double fraction; /* of the engine's time */
    double credit_ns;
    double income;       /* lately, for each nanosecond of wall time */
    double step_cost_ns; /* of tracing one step */
    double waste_ns;     /* of a window, apart from its traced steps */
    double jitter;       /* so that windows keep time with nothing that the engine does */
    uint64_t random;
};

void budget_start(struct budget *budget, double percent, uint64_t seed);
void budget_account(struct budget *budget, const struct usage *usage);

/* A window has closed. */
void budget_learn(struct budget *budget, double step_cost_ns, double waste_ns);

/* How long until the next window may open; 0 for now. Probes in an idle engine cost nothing, and
 * they catch the prompt that wakes it. */
uint64_t budget_wait_ns(const struct budget *budget, bool idle);

/* What a window may still spend on steps that begin from now on. */
double budget_allowance_ns(const struct budget *budget);
