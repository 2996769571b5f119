#include "measure/estimate/extrapolate.h"

#include <stdlib.h>

#include "model/buckets.h"
#include "model/schema.h"
#include "util/clock.h"

/* Half of this, and one more sample, is how long a lasting change takes to show. */
#define RECENT_NS (6 * NS_PER_S)
#define MOST_STRETCH 1e6

/* The first row is the time that is in no other. */
enum { OTHER_TIME, FIRST_ROW };

struct estimate_row {
    float *samples; /* POOL_SAMPLES lists of figures */
    double *gathered, totals[];
};

static struct estimate_row *row_at(struct estimate *estimate, size_t index)
{
    while (estimate->rows.count <= index)
        LIST_ADD(estimate->rows);
    struct estimate_row **row = &estimate->rows.at[index];
    if (!*row) {
        *row = xcalloc(1, sizeof **row + 2 * estimate->figures * sizeof(double));
        (*row)->gathered = (*row)->totals + estimate->figures;
        (*row)->samples = xcalloc(POOL_SAMPLES * estimate->figures, sizeof(float));
    }
    return *row;
}

void estimate_count(struct estimate *estimate, size_t index, const double *figures)
{
    struct estimate_row *row = row_at(estimate, FIRST_ROW + index);
    for (size_t i = 0; i < estimate->figures; i++) {
        row->totals[i] += figures[i];
        row->gathered[i] += figures[i];
    }
}

void estimate_end_sample(struct estimate *estimate, double units, double size, double other_ns,
                         uint64_t now_ns)
{
    size_t place = estimate->taken % POOL_SAMPLES;
    row_at(estimate, OTHER_TIME)->gathered[TIME] = MAX(other_ns, 0);
    FOR_EACH (row, estimate->rows) {
        for (size_t i = 0; *row && i < estimate->figures; i++) {
            if (units > 0)
                (*row)->samples[place * estimate->figures + i] = (float)(*row)->gathered[i];
            (*row)->gathered[i] = 0;
        }
    }
    if (units > 0) {
        estimate->samples[place].units = units;
        estimate->samples[place].size = size;
        estimate->samples[place].taken_ns = now_ns;
        estimate->taken++;
    }
}

struct pool {
    size_t count, places[POOL_SAMPLES];
};

static struct pool choose_pool(const struct estimate *estimate, double size, uint64_t now_ns)
{
    struct pool pool = { 0 };
    for (uint64_t age = 1; age <= MIN(estimate->taken, POOL_SAMPLES); age++) {
        size_t place = (estimate->taken - age) % POOL_SAMPLES;
        double its_size = estimate->samples[place].size;
        bool recent = now_ns - estimate->samples[place].taken_ns < RECENT_NS;
        bool fits = estimate->sized_figure || (size <= 2 * its_size && its_size <= 2 * size);
        if ((recent || pool.count < STEADY_SAMPLES) && fits)
            pool.places[pool.count++] = place;
    }
    return pool;
}

static double per_unit(const struct estimate *estimate, const struct estimate_row *row,
                       size_t place, size_t figure)
{
    return row->samples[place * estimate->figures + figure] / estimate->samples[place].units;
}

/* Of two in the middle it takes the quicker, since a disturbance only ever adds time. */
static size_t median_sample(const struct estimate *estimate, const struct estimate_row *row,
                            struct pool pool)
{
    for (size_t i = 1; i < pool.count; i++) {
        size_t place = pool.places[i], j = i;
        double ns = per_unit(estimate, row, place, TIME);
        for (; j && per_unit(estimate, row, pool.places[j - 1], TIME) > ns; j--)
            pool.places[j] = pool.places[j - 1];
        pool.places[j] = place;
    }
    return pool.places[(pool.count - 1) / 2];
}

/* `time_units` is how many of the sample's units would take as long as the steps did. */
static void fill_row(const struct estimate *estimate, struct estimate_row *row, size_t place,
                     struct amount untraced, double time_units)
{
    double stretch = fmin(fmax(time_units / untraced.units, 1 / MOST_STRETCH), MOST_STRETCH);
    long shift = lround(BUCKETS_PER_OCTAVE * log2(stretch));
    double growth = ratio(untraced.size, estimate->samples[place].size);
    size_t first_bucket = estimate->first_bucket ? estimate->first_bucket : estimate->figures;
    for (size_t i = 0; i < first_bucket; i++) {
        bool grows = estimate->sized_figure && i == estimate->sized_figure && growth > 0;
        row->totals[i] += per_unit(estimate, row, place, i) *
                          (i == TIME ? time_units : untraced.units) * (grows ? growth : 1);
    }
    for (size_t i = first_bucket; i < estimate->figures; i++) {
        long bucket = CLAMP((long)(i - first_bucket) + shift, 0, BUCKETS - 1);
        row->totals[first_bucket + (size_t)bucket] +=
            per_unit(estimate, row, place, i) * untraced.units;
    }
}

bool estimate_fill(struct estimate *estimate, struct amount untraced, uint64_t now_ns)
{
    const struct pool pool = choose_pool(estimate, untraced.size, now_ns);
    double whole_ns = 0;
    FOR_EACH (row, estimate->rows)
        if (*row && pool.count)
            whole_ns += per_unit(estimate, *row, median_sample(estimate, *row, pool), TIME);
    if (!(whole_ns > 0))
        return false;
    for (size_t index = FIRST_ROW; index < estimate->rows.count; index++) {
        struct estimate_row *row = estimate->rows.at[index];
        if (row)
            fill_row(estimate, row, median_sample(estimate, row, pool), untraced,
                     MAX(untraced.ns, 0) / whole_ns);
    }
    return true;
}

const double *estimate_totals(const struct estimate *estimate, size_t row)
{
    size_t index = FIRST_ROW + row;
    return index < estimate->rows.count && estimate->rows.at[index]
               ? estimate->rows.at[index]->totals
               : NULL;
}

double estimate_sum(const struct estimate *estimate, size_t figure)
{
    double sum = 0;
    FOR_EACH (row, estimate->rows)
        sum += *row ? (*row)->totals[figure] : 0;
    return sum;
}

uint64_t estimate_round(double total)
{
    return total >= 0 && total < 0x1p63 ? (uint64_t)(total + 0.5) : UNKNOWN;
}

void estimate_free(struct estimate *estimate)
{
    FOR_EACH (row, estimate->rows) {
        if (*row)
            free((*row)->samples);
        free(*row);
    }
    LIST_FREE(estimate->rows);
}
