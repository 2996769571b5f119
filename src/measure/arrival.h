/* An engine's state, and for one that started while we watched, how long its model took to load and
 * whether the probes were in before its first step. It has no clock, so a test can feed it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum engine_state {
    ENGINE_NO_GGML,  /* a wrapper, or a program that has yet to load it */
    ENGINE_NO_MODEL, /* a front, such as `ollama serve`, or one that has yet to open its model */
    ENGINE_LOADING,
    ENGINE_LOADED, /* it has come to rest, with no step so far */
    ENGINE_STEPPED,
    ENGINE_EXITED,
    ENGINE_REPLACED, /* it ran another program, after steps that must not be added to that one's */
};

struct sighting {
    uint64_t now_ns, cpu_ns, major_faults;
    bool has_ggml, has_model, is_model_mapped, is_probed, has_steps;
    bool is_held; /* by the load stop, as it was each time before */
    bool waits_for_disk, has_exited, has_execed;
};

struct arrival {
    enum engine_state state;
    uint64_t clear_ns; /* when it was last known to have no ggml; 0 if it had before we came */
    uint64_t probed_ns, first_step_ns;
    bool was_mapped, is_in_time;
    struct sighting last;
    uint64_t begin_ns, active_ns, end_ns; /* of loading */
};

void arrival_start(struct arrival *arrival, uint64_t clear_ns);

/* The only place where the state changes. */
void arrival_see(struct arrival *arrival, const struct sighting *now);
void arrival_see_step(struct arrival *arrival, uint64_t start_ns);

/* Whether it may have had steps before the probes were in. */
bool arrival_is_late(const struct arrival *arrival);

bool arrival_is_loading(const struct arrival *arrival);

/* Until its first step, or until it came to rest with a model. Or UNKNOWN. */
uint64_t arrival_load_ns(const struct arrival *arrival);
