/* The rules. Each judges one period, and knows nothing of the list or of its own last verdict. */
#pragma once

#include "findings/findings.h"

enum verdict {
    ABSENT,
    PRESENT, /* the finding's text and cost are filled */
    UNSURE,  /* the engine works, but no step ended or none was traced */
    IDLE,
};

enum pace {
    LASTING, /* raised once it has lasted */
    SUDDEN,  /* raised at once, as one period is proof */
    INSTANT, /* a state, judged at every interval, also an idle one, and cleared at once */
};

/* `bar` scales the thresholds: it is 1, or less for a finding that is up already. */
typedef enum verdict judge(const struct evidence *evidence, double bar, struct finding *finding);

struct rule {
    const char *id;
    judge *judge;
    enum pace pace;
    const char *explanation;
};

extern const struct rule rules[MAX_FINDINGS];

/* machine_rules.c */
judge judge_cpu_quota, judge_oversubscribed, judge_contention, judge_no_simd, judge_paging,
    judge_little_cores, judge_thermal;

/* step_rules.c */
judge judge_outside_model, judge_long_context, judge_prefill_stall, judge_cpu_fallback,
    judge_stalled;

/* Fills the finding: `return found(finding, ...)`. */
PRINTF_LIKE(3)
enum verdict found(struct finding *finding, double cost_pct, const char *format, ...);
