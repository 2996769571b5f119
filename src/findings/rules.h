/* The rules. Each judges one period, and knows nothing of the list or of its own last verdict.
 * A comparison with NAN is false, so each is written to be true only on known figures.
 * No advice may lower a request's context, or name a size that memory is not sure to hold. */
#pragma once

#include "findings/account.h"
#include "findings/findings.h"

#define SHARED_MODEL_BYTES 32e6 /* a smaller model's ops are too short to share */
#define WIDENING 2.6            /* what a cache gains from the smallest type, q4_0, to f16 */

enum verdict {
    ABSENT,
    PRESENT, /* the finding's text and cost are filled */
    UNSURE,  /* the engine works, but no step ended or none was traced */
    IDLE,
};

enum pace {
    LASTING, /* raised once it has lasted */
    EVENT,  /* raised by one period; it outlasts idleness, and one sign to the contrary clears it */
    RECENT, /* of the latest requests: judged at every interval, and kept long enough to be read */
    INSTANT, /* a state, judged at every interval, also an idle one, and cleared at once */
};

/* `threshold_scale` scales the thresholds: it is 1, or less for a finding that is up already. */
typedef enum verdict judge(const struct evidence *evidence, double threshold_scale,
                           struct finding *finding);

struct rule {
    const char *id;
    enum pace pace;
    const char *explanation;
    judge *judge;
};

/* clang-format off */
#define ALL_RULES(EACH)                                                                            \
    /* core_rules.c */                                                                             \
    EACH(cpu_quota) EACH(oversubscribed) EACH(contention) EACH(few_threads) EACH(little_cores)     \
    EACH(thermal)                                                                                  \
    /* setup_rules.c */                                                                            \
    EACH(no_simd) EACH(debug_build) EACH(paging) EACH(gpu_unused) EACH(cpu_fallback)               \
    EACH(slow_attention)                                                                           \
    /* kernel_rules.c */                                                                           \
    EACH(slow_kernels)                                                                             \
    /* step_rules.c */                                                                             \
    EACH(outside_model) EACH(long_context) EACH(small_batch) EACH(bad_draft) EACH(stalled)         \
    /* memory_rules.c */                                                                           \
    EACH(memory_growth)                                                                            \
    /* request_rules.c */                                                                          \
    EACH(prompt_reprocessed) EACH(context_shift) EACH(truncated) EACH(cancelled)
/* clang-format on */

#define DECLARE_RULE(name) extern const struct rule name##_rule;
ALL_RULES(DECLARE_RULE)

/* A rule's entry, which the body of its judge follows. */
#define RULE(name, id, pace, explanation)                                                          \
    static judge judge_##name;                                                                     \
    const struct rule name##_rule = { id, pace, explanation, judge_##name };                       \
    static enum verdict judge_##name(const struct evidence *evidence,                              \
                                     __attribute__((unused)) double threshold_scale,               \
                                     struct finding *finding)

/* The rules that come from the account, at the pace RECENT. */
struct blame;
extern const struct wait_rule {
    const char *id;
    struct least_wait least;
    enum verdict (*mend)(const struct evidence *, const struct blame *, struct finding *);
    const char *explanation;
} wait_rules[WAIT_CAUSES];

enum verdict judge_wait(const struct evidence *evidence, const struct account *account,
                        enum wait_cause cause, double threshold_scale, struct finding *finding);

/* What a cause takes, and what its remedy can win. */
struct loss {
    double cost_pct;     /* of the time: it orders the findings */
    double most_speedup; /* a bound that the run sets, or NAN */
};

/* A measured part of the time, which bounds the gain too. */
static inline struct loss loss_of_part(double pct)
{
    return (struct loss){ pct, ratio(100, 100 - pct) };
}

static inline struct loss loss_unbounded(double cost_pct)
{
    return (struct loss){ cost_pct, NAN };
}

/* Fills the finding: `return found(evidence, finding, ...)`. The text has llama.cpp's settings in
 * braces, which become the words of the engine that is watched. */
PRINTF_LIKE(4)
enum verdict found(const struct evidence *evidence, struct finding *finding, struct loss loss,
                   const char *format, ...);

/* Among words that are spaced, such as run.simd. */
bool has_word(const char *words, const char *word);

bool is_ollama(const struct evidence *evidence);
bool has_one_slot_only(const struct evidence *evidence); /* whatever ollama is told */

/* "420 MB", "1.4 GB". Returns `text`. */
const char *format_bytes(char text[16], double bytes);

/* "90 ms", "1.4 s". The text lasts to the end of the statement. */
struct duration {
    char text[24];
} duration_of(double ns);

/* The share of the time that would be saved by running so many times as fast. */
static inline double cost_of(double speedup)
{
    return 100 * (1 - 1 / speedup);
}

/* For a remedy: 0 unless it is known, and a number that a flag can take. */
static inline uint64_t remedy_count(double count)
{
    return count >= 1 && count <= INT32_MAX ? (uint64_t)count : 0;
}

static inline const char *plural(double count)
{
    return count == 1 ? "" : "s";
}
