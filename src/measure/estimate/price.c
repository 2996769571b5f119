#include "measure/estimate/price.h"

#include <string.h>

#include "util/list.h"
#include "util/median.h"

/* No op takes less, so a price that is too high leaves this. */
#define LEAST_OP_NS 10

void price_observe(struct price *price, const struct record *record)
{
    const struct call_record *call = &record->call;
    __typeof__(*price->usual) *usual = &price->usual[MIN(record->bin, BINS - 1)];
    if (usual->tokens != record->tokens)
        usual->count = 0;
    usual->tokens = record->tokens;
    if (call->work_ns && !call->op_hits)
        usual->work_ns[usual->count++ % USUAL_STEPS] = (double)call->work_ns;
    if (!call->work_ns || !call->op_hits || !call->traced || usual->count < USUAL_STEPS)
        return;
    double usual_ns = median(usual->work_ns, USUAL_STEPS);
    /* Clamp it, since preemption inflates a sample. */
    price->compared_ns[price->comparisons++ % COMPARISONS] = CLAMP(
        ((double)call->work_ns - usual_ns) / call->op_hits, price->warm_ns, 2 * price->cold_ns);
    price->op_ns = usual_ns / call->op_hits;
    usual->count = 0;
}

double price_of_hit(const struct price *price)
{
    double compared[COMPARISONS];
    memcpy(compared, price->compared_ns, sizeof compared);
    return price->comparisons ? median(compared, MIN(price->comparisons, COMPARISONS))
                              : (price->warm_ns + price->cold_ns) / 2;
}

/* Where ops are shorter than a hit, the comparison is exact and is all about hits. Where they are
 * long, it is mostly noise and cold caches, which fall on the long ops. */
double price_take_out(const struct price *price, double raw_ns, double calls)
{
    double hit_ns = price->warm_ns;
    if (price->comparisons && hit_ns > 0) {
        double latest_ns = price->compared_ns[(price->comparisons - 1) % COMPARISONS];
        double length = price->op_ns / hit_ns;
        hit_ns += (latest_ns - hit_ns) / (1 + length * length);
    }
    return MAX(raw_ns - hit_ns * calls, MIN(LEAST_OP_NS * calls, raw_ns));
}
