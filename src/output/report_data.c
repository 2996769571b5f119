#include "output/report_data.h"

#include <string.h>

#include "model/limit.h"
#include "model/rates.h"

double level_mean(const struct level *level)
{
    return ratio(level->sum, level->weight);
}

static void merge_level(struct level *to, const struct level *from)
{
    if (!(to->weight > 0))
        *to = *from;
    else if (from->weight > 0)
        *to = (struct level){ to->sum + from->sum, to->weight + from->weight,
                              fmin(to->least, from->least), fmax(to->most, from->most) };
}

static void merge_point(struct point *to, const struct point *later)
{
    to->end_ns = later->end_ns;
    to->end_wall_ns = later->end_wall_ns;
    for (size_t i = 0; i < SERIES; i++)
        merge_level(&to->levels[i], &later->levels[i]);
    to->lanes_up |= later->lanes_up;
}

/* A rate is weighted by the time that it is over, so that a mean is the rate of the whole. */
static struct level level_of(double value, double weight_ns)
{
    return isfinite(value) && weight_ns > 0
               ? (struct level){ value * weight_ns, weight_ns, value, value }
               : (struct level){ 0 };
}

static struct point point_of(const struct snapshot *interval, double start_ns)
{
    const struct tokens *tokens = &interval->tokens;
    double span_ns = fmax(figure(interval->run.elapsed_ns), 0);
    double decode_ns = figure(tokens->decode_ns);
    return (struct point){
        .end_ns = start_ns + span_ns,
        .end_wall_ns = figure(interval->run.wall_ns),
        .levels = {
            [SERIES_DECODE] = level_of(rate_decode_per_s(interval), decode_ns),
            [SERIES_LIMIT] = level_of(limit_of(interval, PHASE_DECODE).per_s, decode_ns),
            [SERIES_PREFILL] = level_of(rate_prefill_per_s(interval), figure(tokens->prefill_ns)),
            [SERIES_GRAPHS] = level_of(rate_graphs_per_s(interval), rate_busy_ns(interval)),
            [SERIES_WAITING] = level_of(figure(tokens->waiting), span_ns),
        },
    };
}

static void mark_findings(struct report_engine *engine, struct point *point,
                          const struct finding_list *now)
{
    for (size_t i = 0; i < now->count; i++) {
        size_t lane = 0;
        while (lane < MAX_FINDINGS - 1 && engine->finding_ids[lane] &&
               engine->finding_ids[lane] != now->at[i].id)
            lane++;
        engine->finding_ids[lane] = now->at[i].id;
        point->lanes_up |= 1u << lane;
    }
}

/* It joins the last point if both end in the same part of the axis. */
static void place_point(struct report_engine *engine, const struct point *point)
{
    struct point *last = engine->points.count ? &engine->points.at[engine->points.count - 1] : NULL;
    double width_ns = engine->width_ns;
    if (last && width_ns > 0 && ceil(last->end_ns / width_ns) == ceil(point->end_ns / width_ns))
        merge_point(last, point);
    else
        *LIST_ADD(engine->points) = *point;
}

/* By time and not by their number, since an idle engine's interval may be a minute. */
static void widen_points(struct report_engine *engine)
{
    size_t count = engine->points.count;
    double end_ns = engine->points.at[REPORT_POINTS - 1].end_ns;
    engine->width_ns =
        engine->width_ns > 0 ? 2 * engine->width_ns : fmax(2 * end_ns / REPORT_POINTS, 1);
    engine->points.count = 0;
    for (size_t i = 0; i < count; i++) {
        const struct point point = engine->points.at[i];
        place_point(engine, &point);
    }
}

static void add_interval(struct report_engine *engine, const struct snapshot *interval,
                         const struct findings *findings)
{
    size_t count = engine->points.count;
    struct point point = point_of(interval, count ? engine->points.at[count - 1].end_ns : 0);
    mark_findings(engine, &point, &findings->now);
    place_point(engine, &point);
    while (engine->points.count > REPORT_POINTS)
        widen_points(engine);
}

static void remove_engine(struct report_data *data, struct report_engine *engine)
{
    snapshot_free(&engine->total);
    LIST_FREE(engine->points);
    size_t later = (size_t)(data->engines.at + --data->engines.count - engine);
    memmove(engine, engine + 1, later * sizeof *engine);
}

static double work_ns(const struct report_engine *engine)
{
    return engine->total.run.engine[0] ? fmax(rate_busy_ns(&engine->total), 0) : -1;
}

static void make_room(struct report_data *data)
{
    struct report_engine *least = NULL;
    FOR_EACH (engine, data->engines)
        if (engine->is_over && (!least || work_ns(engine) < work_ns(least)))
            least = engine;
    if (least && data->engines.count >= REPORT_ENGINES) {
        data->left_out += least->total.run.engine[0] != '\0';
        remove_engine(data, least);
    }
}

static struct report_engine *find_engine(const struct report_data *data,
                                         const struct lifetime *lifetime)
{
    FOR_EACH (engine, data->engines)
        if (!engine->is_over &&
            run_engine_index(&engine->total.run) == run_engine_index(&lifetime->latest.run))
            return engine;
    return NULL;
}

void report_data_take_total(struct report_data *data, const struct lifetime *lifetime)
{
    struct report_engine *engine = find_engine(data, lifetime);
    if (!engine || !lifetime->intervals)
        return;
    lifetime_total(lifetime, &engine->total);
    slowest_restore(&engine->slowest, &engine->total);
}

void report_data_take(struct report_data *data, const struct lifetime *lifetime,
                      const struct findings *findings)
{
    struct report_engine *engine = find_engine(data, lifetime);
    if (engine && lifetime->event == LIFETIME_END) {
        report_data_take_total(data, lifetime);
        engine->is_over = true;
    }
    if (lifetime->event != LIFETIME_INTERVAL)
        return;
    if (!engine) {
        make_room(data);
        engine = LIST_ADD(data->engines);
        *engine = (struct report_engine){ .total.run = lifetime->latest.run,
                                          .began_wall_ns = lifetime->first.run.wall_ns };
    }
    slowest_take(&engine->slowest, &lifetime->interval);
    engine->findings = findings->ever;
    add_interval(engine, &lifetime->interval, findings);
}

void report_data_free(struct report_data *data)
{
    while (data->engines.count)
        remove_engine(data, &data->engines.at[data->engines.count - 1]);
    LIST_FREE(data->engines);
    *data = (struct report_data){ 0 };
}
