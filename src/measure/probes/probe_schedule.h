/* Which probes are in the engine at each moment. Those on steps stay. Those on ops go in for a
 * window of whole steps, and those on graphs with them, or for good where steps depend on them. */
#pragma once

#include "measure/estimate/hit_price.h"
#include "measure/instrument.h"
#include "measure/probes/budget.h"
#include "measure/probes/links.h"

enum group { GROUP_OPS, GROUP_GRAPHS, GROUP_STEPS, GROUPS };

struct probed_file {
    int fd;
    struct library library; /* only its sites */
    bool mapped, linked[GROUPS];
};

struct windows {
    struct instrument *instrument;
    const struct probes *probes;
    double overhead_pct;

    pid_t pid, last_pid; /* 0: no engine */
    LIST_OF(struct probed_file) files;
    link_list links[GROUPS];
    bool is_in[GROUPS];
    bool has_ops, has_steps;

    struct budget budget;
    struct hit_price price;
    double stepping_ns[SITE_OP]; /* what it adds that a kind of site is single-stepped */
    struct totals accounted, at_opening;
    uint64_t accounted_ns, accounted_cpu_ns, accounted_own_ns;
    uint64_t opening_cpu_ns, window_cpu_ns; /* on all windows, and on the last */
    double price_with_work_ns;              /* of an op hit in a traced step */
    bool has_lesson;                        /* a window has closed, and is not yet learned from */
    bool resting;
};

void windows_start(struct windows *windows, struct instrument *instrument,
                   const struct probes *probes, double overhead_pct);
bool windows_attach(struct windows *windows, const struct process *process,
                    const struct engine *engine, struct error *error);
void windows_release(struct windows *windows);

/* While resting no window is open, since nobody would close it. */
void windows_rest(struct windows *windows, bool resting);

/* Does what is due, and returns how long it may sleep unless the probes wake it. */
uint64_t windows_tend(struct windows *windows);
