/* Samples where a process's threads run, those that start later too. */
#pragma once

#include "target/process.h"

struct sample {
    uint64_t address;
    uint32_t tid;
    bool in_kernel;
};

typedef LIST_OF(struct sample) sample_list;

struct sampler;

/* Its buffers last `interval_ns`. Kernel code is sampled too where that is allowed. */
struct sampler *sampler_open(const struct process *process, uint64_t interval_ns,
                             struct error *error);

/* Replaces `samples` with those taken since the last call. */
void sampler_drain(struct sampler *sampler, sample_list *samples);

void sampler_close(struct sampler *sampler);
