/* Turns the rules' verdicts, one a second, into a list that does not flicker. */
#include "findings/findings.h"

#include <string.h>

#include "findings/rules.h"
#include "util/clock.h"

/* Each is a little short of whole seconds, as intervals vary a little. */
#define RAISE_NS (2.6 * NS_PER_S)
#define CLEAR_NS (2.6 * NS_PER_S)
/* A finding whose rule has had nothing to go by for this long is dropped. */
#define DOUBT_NS (15.0 * NS_PER_S)

#define KEEP_FACTOR 0.7 /* of its threshold, which keeps a finding up */
#define OVERTAKE_PCT 5  /* by which a finding must cost more than another to pass it */

static struct finding *find(struct finding_list *list, const char *id)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i].id == id)
            return &list->at[i];
    return NULL;
}

static void put(struct finding_list *list, const struct finding *finding)
{
    struct finding *place = find(list, finding->id);
    bool is_new = !place;
    if (is_new)
        place = &list->at[list->count++];
    *place = *finding;
    for (; is_new && place > list->at && place[-1].cost_pct < finding->cost_pct; place--) {
        place[0] = place[-1];
        place[-1] = *finding;
    }
}

static void drop(struct finding_list *list, struct finding *finding)
{
    list->count--;
    memmove(finding, finding + 1, (size_t)(list->at + list->count - finding) * sizeof *finding);
}

static void reorder(struct finding_list *list)
{
    for (size_t i = 1; i < list->count; i++) {
        struct finding moving = list->at[i];
        size_t place = i;
        for (; place && list->at[place - 1].cost_pct + OVERTAKE_PCT < moving.cost_pct; place--)
            list->at[place] = list->at[place - 1];
        list->at[place] = moving;
    }
}

static void apply(struct findings *findings, const struct rule *rule, struct finding_timer *timer)
{
    const struct evidence *evidence = &findings->evidence;
    struct finding *raised = find(&findings->now, rule->id);
    struct finding finding = { .id = rule->id, .explanation = rule->explanation };
    enum verdict verdict = rule->pace != INSTANT && !evidence_of_work(evidence)
                               ? IDLE
                               : rule->judge(evidence, raised ? KEEP_FACTOR : 1, &finding);
    double span_ns = evidence->period.elapsed_ns;
    if (verdict == PRESENT) {
        *timer = (struct finding_timer){ .present_ns = timer->present_ns + span_ns };
        if (raised || rule->pace != LASTING || timer->present_ns >= RAISE_NS) {
            put(&findings->now, &finding);
            put(&findings->ever, &finding);
        }
        return;
    }
    timer->absent_ns += verdict == UNSURE ? span_ns * CLEAR_NS / DOUBT_NS : span_ns;
    bool is_over = timer->absent_ns >= CLEAR_NS || (rule->pace == INSTANT && verdict == ABSENT);
    /* A cause that shows whenever a server has a request adds up over the pauses between them. */
    if (is_over || verdict == ABSENT)
        timer->present_ns = 0;
    else if (verdict == UNSURE && timer->present_ns > 0)
        timer->present_ns += span_ns;
    if (is_over && raised)
        drop(&findings->now, raised);
}

void findings_update(struct findings *findings, const struct snapshot *interval)
{
    if (interval->run.generation != findings->generation)
        *findings = (struct findings){ .generation = interval->run.generation };
    if (interval->run.state == RUN_WAITING) {
        findings->now.count = 0;
        return;
    }
    evidence_add(&findings->evidence, interval);
    bool is_full = evidence_is_full(&findings->evidence);
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (is_full || rules[i].pace == INSTANT)
            apply(findings, &rules[i], &findings->timers[i]);
    if (is_full)
        evidence_close_period(&findings->evidence);
    reorder(&findings->now);
    reorder(&findings->ever);
}
