/* Latency histograms. src/model/buckets.h defines the buckets. */
#pragma once

#include "model/buckets.h"

struct histogram {
    uint64_t counts[BUCKETS];
};

/* The least latency in a bucket. BUCKETS gives the end of the last one. */
uint64_t bucket_start_ns(unsigned bucket);

uint64_t histogram_count(const struct histogram *histogram);

/* The latency that `fraction` of the samples stay under, or NAN if there are none. */
double histogram_quantile_ns(const struct histogram *histogram, double fraction);
