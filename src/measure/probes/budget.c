#include "measure/probes/budget.h"

#include "util/clock.h"
#include "util/list.h"

/* Costs are estimates, so aim below the limit. */
#define AIM 0.7
/* If counting steps alone takes the budget, still trace a little, and show what it comes to. */
#define LEAST_SHARE 0.1
#define FIRST_CREDIT_NS (0.4 * NS_PER_S)
#define MOST_CREDIT_NS (1.0 * NS_PER_S)
#define USUAL_GAP_NS (1.0 * NS_PER_S)
#define LONGEST_WAIT_NS (0.5 * NS_PER_S)
#define SHORTEST_WAIT_NS (0.02 * NS_PER_S)

void budget_start(struct budget *budget, double percent, uint64_t seed)
{
    *budget = (struct budget){ .fraction = percent / 100, .jitter = 1, .random = seed | 1 };
    budget->credit_ns = FIRST_CREDIT_NS * budget->fraction;
}

/* A window spends at least twice as much on its steps as it wastes. More and smaller ones would be
 * more current, but each takes CPU time to open and close. */
static double window_price(const struct budget *budget)
{
    double worthwhile = budget->waste_ns + MAX(budget->step_cost_ns, 2 * budget->waste_ns);
    return MAX(worthwhile, budget->income * USUAL_GAP_NS) * budget->jitter;
}

void budget_account(struct budget *budget, const struct usage *usage)
{
    if (usage->wall <= 0)
        return;
    /* A slowdown is a share of the time in steps, so an idle engine earns nothing. */
    double duty = MIN(usage->busy / usage->wall, 1), whole = usage->busy * budget->fraction;
    double income = MAX(AIM * whole - usage->fixed - usage->monitor * duty, LEAST_SHARE * whole);
    double weight = MIN(usage->wall / NS_PER_S, 1);
    budget->income += (income / usage->wall - budget->income) * weight;
    budget->credit_ns = MIN(budget->credit_ns + income - usage->windows,
                            MAX(MOST_CREDIT_NS * budget->fraction * AIM, window_price(budget)));
}

void budget_learn(struct budget *budget, double step_cost_ns, double waste_ns)
{
    double weight = budget->waste_ns > 0 ? 0.25 : 1;
    if (step_cost_ns > 0)
        budget->step_cost_ns += (step_cost_ns - budget->step_cost_ns) * weight;
    budget->waste_ns += (waste_ns - budget->waste_ns) * weight;
    budget->random = budget->random * 6364136223846793005 + 1442695040888963407;
    budget->jitter = 0.5 + (double)(budget->random >> 40) / (1 << 24);
}

uint64_t budget_wait_ns(const struct budget *budget, bool idle)
{
    double price = window_price(budget);
    double missing = (idle ? -price : price) - budget->credit_ns;
    if (missing <= 0)
        return 0;
    double wait = budget->income > 0 ? missing / budget->income : LONGEST_WAIT_NS;
    return (uint64_t)CLAMP(wait, SHORTEST_WAIT_NS, LONGEST_WAIT_NS * (0.5 + budget->jitter / 3));
}

double budget_allowance_ns(const struct budget *budget)
{
    /* The step that crosses the line is traced to its end, and closing has its cost too. */
    return MAX(budget->credit_ns - budget->waste_ns / 2 - budget->step_cost_ns / 2, 0);
}
