#include "model/histogram.h"

#include <math.h>

uint64_t bucket_start_ns(unsigned bucket)
{
    unsigned octave = bucket / BUCKETS_PER_OCTAVE, step = bucket % BUCKETS_PER_OCTAVE;
    uint64_t unit = FIRST_OCTAVE_NS / BUCKETS_PER_OCTAVE;
    return octave ? (BUCKETS_PER_OCTAVE + step) * unit << (octave - 1) : step * unit;
}

uint64_t histogram_count(const struct histogram *histogram)
{
    uint64_t count = 0;
    for (unsigned bucket = 0; bucket < BUCKETS; bucket++)
        count += histogram->counts[bucket];
    return count;
}

double histogram_quantile_ns(const struct histogram *histogram, double fraction)
{
    uint64_t all = histogram_count(histogram);
    double rank = fraction * (double)all;
    for (unsigned bucket = 0; all && bucket < BUCKETS; bucket++) {
        if (!histogram->counts[bucket])
            continue;
        double count = (double)histogram->counts[bucket];
        if (rank <= count) {
            /* Staying in the middle half of the bucket bounds the error at 9.4%. */
            double start = (double)bucket_start_ns(bucket);
            double width = (double)bucket_start_ns(bucket + 1) - start;
            return start + width * (0.25 + 0.5 * rank / count);
        }
        rank -= count;
    }
    return NAN;
}
