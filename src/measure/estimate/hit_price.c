#include "measure/estimate/hit_price.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "util/list.h"

/* How much one step differs from the next at least, which a few samples may not yet show. */
#define STEP_NOISE 0.05
/* Tracing also slows the long ops themselves a little, which no number of samples tells from the
 * price. Taken for it, that would come out of the short ops. */
#define STEP_BIAS 0.04
/* How far the price of a hit strays from its estimate. */
#define PRICE_DOUBT 0.25

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare);
    return (values[count / 2] + values[(count - 1) / 2]) / 2;
}

/* How far to move from a price towards what comparing steps gave, with that random error. */
static double trust(double price_ns, double op_ns, double error_ns)
{
    double doubt = PRICE_DOUBT * price_ns, bias = STEP_BIAS * op_ns;
    return doubt * doubt / (doubt * doubt + bias * bias + error_ns * error_ns);
}

double hit_price_learn(struct hit_price *price, double sample_ns, double op_ns)
{
    price->samples[price->count++ % HIT_SAMPLES] = sample_ns;
    size_t count = MIN(price->count, HIT_SAMPLES);

    /* Medians, because one preempted step outweighs hundreds of probes. */
    double values[HIT_SAMPLES];
    memcpy(values, price->samples, sizeof values);
    double measured = median(values, count);
    for (size_t i = 0; i < count; i++)
        values[i] = fabs(values[i] - measured);
    /* The standard error of a median is 1.86 median deviations over the root of the count. */
    double deviation = MAX(1.86 * median(values, count), STEP_NOISE * op_ns);
    double weight = trust(price->guess_ns, op_ns, deviation / sqrt((double)count));
    double estimate = price->guess_ns + (measured - price->guess_ns) * weight;
    /* The fewer the samples, the likelier that they are all of preempted steps. */
    return CLAMP(estimate, price->guess_ns / 2, price->guess_ns * (1 + (double)count / 4));
}

struct price_check hit_price_check(double price_ns, double traced_op_ns, double plain_op_ns)
{
    double excess = traced_op_ns - plain_op_ns, noise = STEP_NOISE * plain_op_ns;
    if (!(fabs(excess) < 3 * hypot(PRICE_DOUBT * price_ns, noise)))
        return (struct price_check){ .disturbed = true };
    return (struct price_check){ .excess_ns = excess * trust(price_ns, plain_op_ns, noise) };
}

/* Fitted to what scripts/bench measures at --overhead 100, where steps cannot be compared. */
double hit_price_when_cold(const struct hit_price *price, double op_ns)
{
    const double half_cold_ns = 80000;
    return price->guess_ns * (1 + op_ns / (op_ns + half_cold_ns));
}

/* The first factor is fitted to scripts/bench on the thin shape, and the second to the kernel's own
 * timing of the program (bpf_stats_enabled) on all three. */
double hit_price_once_a_step(double calibrated_ns, double step_ns)
{
    const double half_cold_ns = 16e6;
    return calibrated_ns * 2 * (1 + 2 * step_ns / (step_ns + half_cold_ns));
}
