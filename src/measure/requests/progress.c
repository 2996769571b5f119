#include "measure/requests/progress.h"

#include "measure/requests/footprint.h"

/* Several heads read each byte of the cache, and less efficiently than the weights are read. */
#define FIRST_GROWTH 4.0
/* A graph's time varies by a twentieth, and the usual growth may be off by half. */
#define USUAL_WEIGHT (512 * (0.05 * 0.05) / (0.5 * 0.5))
#define FADING_NS 10e9 /* so that the short prompts of the past, at their shallow depths, fade */
#define UNSURVEYED_X 0.0001 /* for each token of depth */

enum { PIECES = 16 };

static double x_at(const struct survey *survey, uint64_t depth)
{
    if (!survey->weight_bytes)
        return UNSURVEYED_X * (double)depth;
    return (footprint_cache_bytes(survey, (uint32_t)depth) - (double)survey->state_bytes) /
           ((double)survey->weight_bytes + (double)survey->used_expert_bytes);
}

void progress_add(struct progress *progress, const struct survey *survey, uint64_t depth,
                  uint64_t tokens, double token_ns)
{
    double weight = (double)tokens, x = x_at(survey, depth);
    progress->tokens += weight;
    progress->x += weight * x;
    progress->y += weight * token_ns;
    progress->xx += weight * x * x;
    progress->xy += weight * x * token_ns;
}

void progress_add_ops(struct prompt_growth *growth, const struct survey *survey, uint64_t depth,
                      uint64_t attention_ns, uint64_t others_ns)
{
    /* Until there is a survey, x has another scale. */
    if (!survey->weight_bytes)
        return;
    double kept = exp(-(double)(attention_ns + others_ns) / FADING_NS);
    growth->attention_ns = kept * growth->attention_ns + (double)attention_ns;
    growth->others_xns = kept * growth->others_xns + (double)others_ns * x_at(survey, depth);
}

/* That of earlier prompts counts for less as this one goes on. */
static double fit_growth(const struct progress *progress, double usual)
{
    usual = usual > 0 ? usual : FIRST_GROWTH;
    double x = progress->x / progress->tokens, y = progress->y / progress->tokens;
    /* Slopes are relative to the mean time here, so that they stay below 1 / x. */
    double usual_slope = usual / (1 + usual * x), weight = USUAL_WEIGHT / pow(usual_slope, 2);
    double slope = ((progress->xy - progress->x * y) / y + weight * usual_slope) /
                   (progress->xx - progress->x * x + weight);
    slope = fmin(fmax(slope, usual_slope / 8), ratio(0.99, x));
    return isfinite(slope) && isfinite(x) ? slope / (1 - slope * x) : usual;
}

void progress_end(const struct progress *progress, struct prompt_growth *growth)
{
    growth->fitted = fit_growth(progress, growth->fitted);
}

double progress_left_ns(const struct progress *progress, const struct survey *survey,
                        const struct prompt_growth *known, uint64_t depth, uint64_t end)
{
    double growth = ratio(known->attention_ns, known->others_xns), x = 0;
    if (!(growth > 0))
        growth = fit_growth(progress, known->fitted);
    for (uint64_t piece = 0; piece < PIECES; piece++)
        x += x_at(survey, depth + (end - depth) * (2 * piece + 1) / 2 / PIECES) / PIECES;
    return (double)(end - depth) * (1 + growth * x) *
           ratio(progress->y, progress->tokens + growth * progress->x);
}
