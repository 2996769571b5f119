#include "view/paces.h"

#include <stdlib.h>

#include "model/schema.h"

enum { OLD, NEW };
enum { MOST_PACES = 4096 };

/* A disturbance only ever slows a step, so the quicker intervals tell most about the engine. */
#define QUANTILE 0.25

/* These three are standard deviations of the logarithm of a pace. A run of few steps is taken to
 * scatter by the first, as if two more steps had shown that. */
#define USUAL_SCATTER 0.08
#define USUAL_WEIGHT 2.0
#define OUTLIER 0.25 /* one that lies further out has not moved the quantile any more */
#define DRIFT 0.02   /* of a whole run, which nothing within it reveals */

/* Steps are matched by the first of these that covers enough of both runs. */
static const struct matching {
    bool by_size, by_depth;
} matchings[] = { { true, true }, { true, false }, { false, true }, { false, false } };

/* One run may be a small part of the other, but must not meet it only in a stray step. */
#define ENOUGH_OF_ONE 0.5
#define ENOUGH_OF_BOTH 0.05
#define NEARLY_ALL 0.8

void paces_add(struct paces *paces, struct pace pace)
{
    if (!(pace.ns > 0 && pace.tokens > 0 && isfinite(pace.ns)))
        return;
    paces->random = paces->random * 6364136223846793005U + 1442695040888963407U;
    uint64_t place = (paces->random >> 24) % ++paces->seen;
    if (paces->kept.count < MOST_PACES)
        *LIST_ADD(paces->kept) = pace;
    else if (place < MOST_PACES)
        paces->kept.at[place] = pace;
}

void paces_free(struct paces *paces)
{
    LIST_FREE(paces->kept);
}

struct group {
    uint64_t size, depth;
    double ns, tokens, intervals;
};

struct grouped_run {
    LIST_OF(struct group) groups;
    double tokens;
    double variance; /* of the logarithm of one pace */
};

static int compare_paces(const void *left, const void *right)
{
    const struct pace *a = left, *b = right;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    if (a->depth != b->depth)
        return a->depth < b->depth ? -1 : 1;
    return (a->ns > b->ns) - (a->ns < b->ns);
}

/* Of sorted paces, each of which counts for its tokens. */
static double quantile_ns(const struct pace *paces, size_t count, double tokens_below)
{
    size_t i = 0;
    while (i + 1 < count && (tokens_below -= paces[i].tokens) > 0)
        i++;
    return paces[i].ns;
}

/* Returns the sum of the squares of the paces' scatter. */
static double add_group(struct grouped_run *run, const struct pace *paces, size_t count)
{
    double tokens = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        tokens += paces[i].tokens;
    double median_ns = quantile_ns(paces, count, tokens / 2);
    for (size_t i = 0; i < count; i++)
        squares += pow(MIN(fabs(log(paces[i].ns / median_ns)), OUTLIER), 2);
    *LIST_ADD(run->groups) =
        (struct group){ paces->size, paces->depth, quantile_ns(paces, count, QUANTILE * tokens),
                        tokens, (double)count };
    run->tokens += tokens;
    return squares;
}

/* The warm-up counts only if there is nothing else. */
static struct grouped_run group_run(const struct paces *all)
{
    LIST_OF(struct pace) used = { 0 };
    FOR_EACH (pace, all->kept)
        if (!pace->is_warm_up || all->kept.count == 1)
            *LIST_ADD(used) = *pace;
    if (used.count)
        qsort(used.at, used.count, sizeof *used.at, compare_paces);
    struct grouped_run run = { 0 };
    double squares = USUAL_WEIGHT * USUAL_SCATTER * USUAL_SCATTER;
    for (size_t first = 0, end = 0; first < used.count; first = end) {
        while (end < used.count && used.at[end].size == used.at[first].size &&
               used.at[end].depth == used.at[first].depth)
            end++;
        squares += add_group(&run, used.at + first, end - first);
    }
    run.variance = squares / (USUAL_WEIGHT + (double)(used.count - run.groups.count));
    LIST_FREE(used);
    return run;
}

/* The groups of both runs that a matching takes to be alike. */
struct cell_of_groups {
    uint64_t size, depth;
    struct side {
        double tokens, ns;
        double squares; /* of each group's ns, over its intervals */
    } sides[2];
};

typedef LIST_OF(struct cell_of_groups) cell_list;

static struct cell_of_groups *cell_for(cell_list *cells, uint64_t size, uint64_t depth)
{
    FOR_EACH (cell, *cells)
        if (cell->size == size && cell->depth == depth)
            return cell;
    struct cell_of_groups *cell = LIST_ADD(*cells);
    *cell = (struct cell_of_groups){ .size = size, .depth = depth };
    return cell;
}

/* Both runs are timed on one mix of work: in each cell, as many tokens as both have. */
static struct pace_change match(const struct grouped_run runs[2], const struct matching *matching,
                                double *most_matched)
{
    cell_list cells = { 0 };
    for (int i = OLD; i <= NEW; i++) {
        FOR_EACH (group, runs[i].groups) {
            struct side *side = &cell_for(&cells, matching->by_size ? group->size : 0,
                                          matching->by_depth ? group->depth : 0)
                                     ->sides[i];
            side->tokens += group->tokens;
            side->ns += group->ns * group->tokens;
            side->squares += pow(group->ns * group->tokens, 2) / group->intervals;
        }
    }
    struct side sums[2] = { 0 };
    FOR_EACH (cell, cells) {
        double tokens = MIN(cell->sides[OLD].tokens, cell->sides[NEW].tokens);
        for (int i = OLD; tokens > 0 && i <= NEW; i++) {
            double weight = tokens / cell->sides[i].tokens;
            sums[i].tokens += cell->sides[i].tokens;
            sums[i].ns += weight * cell->sides[i].ns;
            sums[i].squares += weight * weight * cell->sides[i].squares;
        }
    }
    LIST_FREE(cells);
    double variance = 0, shares[2];
    for (int i = OLD; i <= NEW; i++) {
        variance += DRIFT * DRIFT + runs[i].variance * ratio(sums[i].squares, pow(sums[i].ns, 2));
        shares[i] = ratio(sums[i].tokens, runs[i].tokens);
    }
    *most_matched = MAX(shares[OLD], shares[NEW]);
    return (struct pace_change){ ratio(sums[NEW].ns, sums[OLD].ns), exp(2 * sqrt(variance)),
                                 MIN(shares[OLD], shares[NEW]), matching->by_size,
                                 matching->by_depth };
}

struct pace_change paces_compare(const struct paces *old, const struct paces *new,
                                 bool sizes_were_changed)
{
    struct grouped_run runs[2] = { group_run(old), group_run(new) };
    struct pace_change found = { NAN, NAN, NAN, false, false };
    for (size_t i = 0; isnan(found.slowdown) && i < COUNT_OF(matchings); i++) {
        double most_matched;
        struct pace_change change = match(runs, &matchings[i], &most_matched);
        double enough = sizes_were_changed && matchings[i].by_size ? NEARLY_ALL : ENOUGH_OF_BOTH;
        if (most_matched >= ENOUGH_OF_ONE && change.matched >= enough)
            found = change;
    }
    LIST_FREE(runs[OLD].groups);
    LIST_FREE(runs[NEW].groups);
    return found;
}
