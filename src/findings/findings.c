/* Turns the rules' verdicts, one a second, into a list that does not flicker. */
#include "findings/findings.h"

#include <string.h>

#include "findings/rules.h"
#include "util/clock.h"
#include "util/text.h"

/* Each is a little short of whole seconds, as intervals vary a little. */
#define RAISE_NS (2.6 * NS_PER_S)
#define CLEAR_NS (2.6 * NS_PER_S)
/* A finding whose rule has had nothing to go by for this long is dropped. */
#define UNSURE_TIMEOUT_NS (15.0 * NS_PER_S)

#define KEEP_FACTOR 0.7     /* of its threshold, which keeps a finding up */
#define OVERTAKE_FACTOR 1.1 /* by which a finding must win more than another to pass it */

#define LIST_RULE(name) &name##_rule,
static const struct rule *const rules[] = { ALL_RULES(LIST_RULE) };
_Static_assert(COUNT_OF(rules) + WAIT_CAUSES == MAX_FINDINGS, "each rule has a place in a list");
_Static_assert(sizeof(struct remedy) <= REMEDY_FIGURES * sizeof(GAUGE), "a history can keep it");

static struct finding *find(struct finding_list *list, const char *id)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i].id == id)
            return &list->at[i];
    return NULL;
}

/* `factor` keeps two that are close from swapping places all the time. */
static bool goes_before(const struct finding *one, const struct finding *other, double factor)
{
    if (one->is_up != other->is_up)
        return one->is_up;
    if (!one->is_up)
        return one->cleared_wall_ns > other->cleared_wall_ns;
    if (one->is_urgent != other->is_urgent)
        return one->is_urgent;
    if (one->is_symptom != other->is_symptom)
        return other->is_symptom;
    return (100 - fmax(one->cost_pct, 0)) * factor < 100 - fmax(other->cost_pct, 0);
}

static void reorder(struct finding_list *list, double factor)
{
    for (size_t i = 1; i < list->count; i++) {
        struct finding moving = list->at[i];
        size_t place = i;
        for (; place && goes_before(&moving, &list->at[place - 1], factor); place--)
            list->at[place] = list->at[place - 1];
        list->at[place] = moving;
    }
}

static void put(struct finding_list *list, struct finding finding, uint64_t wall_ns)
{
    struct finding *place = find(list, finding.id);
    bool was_up = place && place->is_up;
    finding.is_up = true;
    finding.raised_wall_ns = was_up ? place->raised_wall_ns : wall_ns;
    finding.cleared_wall_ns = place ? place->cleared_wall_ns : UNKNOWN;
    finding.up_ns = place ? place->up_ns : 0;
    *(place ? place : &list->at[list->count++]) = finding;
    if (!was_up)
        reorder(list, 1);
}

static double threshold_scale(struct findings *findings, const char *id)
{
    const struct finding *known = find(&findings->ever, id);
    return known && known->is_up ? KEEP_FACTOR : 1;
}

/* Takes a verdict that stands for `span_ns`. */
static void settle(struct findings *findings, struct finding_timer *timer, enum pace pace,
                   enum verdict verdict, const struct finding *finding, double span_ns)
{
    const struct evidence *evidence = &findings->evidence;
    struct finding *known = find(&findings->ever, finding->id);
    bool is_up = known && known->is_up, is_prompt = pace == EVENT || pace == INSTANT;
    if (verdict == PRESENT) {
        *timer = (struct finding_timer){ .present_ns = timer->present_ns + span_ns };
        if (is_up || pace != LASTING || timer->present_ns >= RAISE_NS)
            put(&findings->ever, *finding, evidence->delta->run.wall_ns);
        return;
    }
    timer->absent_ns += verdict == UNSURE ? span_ns * CLEAR_NS / UNSURE_TIMEOUT_NS : span_ns;
    bool is_over = timer->absent_ns >= CLEAR_NS || (is_prompt && verdict == ABSENT);
    /* A cause that shows whenever a server has a request adds up over the pauses between them. */
    if (is_over || verdict == ABSENT)
        timer->present_ns = 0;
    else if (verdict == UNSURE && timer->present_ns > 0)
        timer->present_ns += span_ns;
    if (is_over && is_up) {
        known->is_up = false;
        known->cleared_wall_ns = evidence->delta->run.wall_ns;
    }
}

static void apply_rules(struct findings *findings, const struct snapshot *interval)
{
    const struct evidence *evidence = &findings->evidence;
    double interval_ns = or_zero(interval->run.elapsed_ns);
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        const struct rule *rule = rules[i];
        bool is_by_period = rule->pace == LASTING || rule->pace == EVENT;
        if (is_by_period && !evidence_is_full(evidence) &&
            !(rule->pace == EVENT && interval->run.state == RUN_EXITED))
            continue;
        struct finding finding = { .id = rule->id, .explanation = rule->explanation };
        enum verdict verdict =
            rule->pace == LASTING && !evidence_of_work(evidence)
                ? IDLE
                : rule->judge(evidence, threshold_scale(findings, rule->id), &finding);
        settle(findings, &findings->timers[i], rule->pace, verdict, &finding,
               is_by_period ? evidence->elapsed_ns : interval_ns);
    }
    const struct account account = account_of(evidence);
    for (enum wait_cause cause = 0; cause < WAIT_CAUSES; cause++) {
        const struct wait_rule *rule = &wait_rules[cause];
        struct finding finding = { .id = rule->id, .explanation = rule->explanation };
        enum verdict verdict =
            judge_wait(evidence, &account, cause, threshold_scale(findings, rule->id), &finding);
        settle(findings, &findings->timers[COUNT_OF(rules) + cause], RECENT, verdict, &finding,
               interval_ns);
    }
}

static void count_clients(struct findings *findings, const struct snapshot *interval)
{
    double clients = or_zero(interval->tokens.waiting);
    FOR_EACH (request, interval->requests)
        clients += request->state == REQUEST_PREFILL || request->state == REQUEST_DECODE;
    findings->most_clients = MAX(findings->most_clients, remedy_count(clients));
    FOR_EACH (finding, findings->ever)
        finding->remedy.clients = findings->most_clients;
}

static void judge_interval(struct findings *findings, const struct snapshot *interval)
{
    evidence_add(&findings->evidence, interval);
    apply_rules(findings, interval);
    count_clients(findings, interval);
    if (evidence_is_full(&findings->evidence))
        evidence_close_period(&findings->evidence);
    reorder(&findings->ever, OVERTAKE_FACTOR);
}

/* Its id is null if this release has no such rule. */
static struct finding from_record(const struct recorded_finding *row)
{
    struct finding finding = { .cost_pct = figure(row->cost_millipct) / 1000,
                               .gain_pct = figure(row->gain_millipct) / 1000,
                               .is_symptom = row->is_symptom == 1,
                               .is_urgent = row->is_urgent == 1 };
    TEXT_SET(finding.text, row->text);
    memcpy(&finding.remedy, row->remedy, sizeof finding.remedy);
    for (size_t i = 0; i < MAX_FINDINGS; i++) {
        const struct wait_rule *wait = i < WAIT_CAUSES ? &wait_rules[i] : NULL;
        const char *id = wait ? wait->id : rules[i - WAIT_CAUSES]->id;
        if (strcmp(id, row->id) == 0) {
            finding.id = id;
            finding.explanation = wait ? wait->explanation : rules[i - WAIT_CAUSES]->explanation;
        }
    }
    return finding;
}

static void take_recorded(struct finding_list *ever, const struct snapshot *interval)
{
    struct finding_list up = { .count = 0 };
    for (uint64_t rank = 0; rank < interval->findings.count && rank < 2 * MAX_FINDINGS; rank++) {
        FOR_EACH (row, interval->findings) {
            struct finding finding = row->rank == rank ? from_record(row) : (struct finding){ 0 };
            if (!finding.id || find(&up, finding.id))
                continue;
            put(ever, finding, row->raised_wall_ns);
            up.at[up.count++] = *find(ever, finding.id);
        }
    }
    FOR_EACH (known, *ever) {
        if (known->is_up && !find(&up, known->id)) {
            known->is_up = false;
            known->cleared_wall_ns = interval->run.wall_ns;
        }
    }
    reorder(ever, 1);
    memcpy(ever->at, up.at, up.count * sizeof *up.at);
}

static uint64_t thousandths(double pct)
{
    return pct >= 0 ? (uint64_t)llround(1000 * pct) : UNKNOWN;
}

void findings_record(const struct findings *findings, struct snapshot *snapshot)
{
    snapshot->stamp.is_judged = 1;
    snapshot->findings.count = 0;
    FOR_EACH (finding, findings->now) {
        struct recorded_finding *row = LIST_ADD(snapshot->findings);
        *row = (struct recorded_finding){ .rank = (uint64_t)(finding - findings->now.at),
                                          .cost_millipct = thousandths(finding->cost_pct),
                                          .gain_millipct = thousandths(finding->gain_pct),
                                          .is_symptom = finding->is_symptom,
                                          .is_urgent = finding->is_urgent,
                                          .raised_wall_ns = finding->raised_wall_ns };
        TEXT_SET(row->id, finding->id);
        TEXT_SET(row->text, finding->text);
        memcpy(row->remedy, &finding->remedy, sizeof finding->remedy);
    }
    snapshot_sort(snapshot);
}

void findings_free(struct findings *findings)
{
    evidence_free(&findings->evidence);
    *findings = (struct findings){ 0 };
}

void findings_update(struct findings *findings, const struct snapshot *interval)
{
    if (interval->run.generation != findings->generation)
        findings_free(findings);
    findings->generation = interval->run.generation;
    findings->now.count = 0;
    if (interval->run.state == RUN_WAITING)
        return;
    if (interval->stamp.is_judged == 1)
        take_recorded(&findings->ever, interval);
    else
        judge_interval(findings, interval);
    for (struct finding *finding = findings->ever.at;
         finding < findings->ever.at + findings->ever.count && finding->is_up; finding++) {
        finding->up_ns += fmax(figure(interval->run.elapsed_ns), 0);
        findings->now.at[findings->now.count++] = *finding;
    }
}
