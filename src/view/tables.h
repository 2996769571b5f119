/* The tables of a delta. Their rows point into it, so it must outlast them. */
#pragma once

#include "findings/findings.h"
#include "model/snapshot.h"
#include "view/limit.h"
#include "view/memory.h"
#include "view/ops.h"
#include "view/requests.h"
#include "view/table.h"

/* Which rows are wanted. A member left at zero rules nothing out. */
struct scope {
    const struct snapshot *delta;
    const struct finding_list *findings, *past_findings; /* the second, for those that cleared */
    bool one_phase;
    enum phase phase;
    const char *filter;                       /* as -f takes it */
    const char *op, *role, *device, *syscall; /* exact names */
    uint64_t tid, request;
    bool one_layer;
    uint64_t layer;
    bool is_local_time; /* for the times of day that people see; otherwise UTC */
};

/* These four have exactly one row. */
extern const struct table_class report_table, target_table, overhead_table, tokens_table;

extern const struct table_class findings_table, cleared_findings_table, steps_table, routers_table,
    experts_table, threads_table, syscalls_table, thread_syscalls_table, functions_table,
    device_table, events_table, gpus_table, targets_table;

/* Those that a report has, in its order. Both lists end with a null. */
extern const struct table_class *const summary_tables[];
extern const struct table_class *const detail_tables[];

/* Replaces the rows, and puts them in their usual order. */
void table_fill(struct table *table, const struct scope *scope);

/* Why a table has no rows, or null if there is nothing to explain. */
const char *table_why_empty(const struct table_class *class, const struct scope *scope);

bool scope_has_phase(const struct scope *scope, uint64_t phase);

/* The length of the delta in seconds, which rates are over. */
double scope_seconds(const struct scope *scope);

/* Whether people need its date beside a time of day: the delta has several days, or another. */
bool scope_needs_date(const struct scope *scope, uint64_t wall_ns);

/* "running", "exited" and so on. */
const char *run_state_name(const struct run *run);

struct reason {
    const char *key; /* what is missing: "ops" */
    const char *text;
};

enum { REASONS = 8 };

/* Each of the run's *_why texts, empty or not. */
void run_reasons(const struct run *run, struct reason reasons[REASONS]);

/* Whether reasons[index] has a text that no earlier one has. */
bool reason_is_new(const struct reason reasons[REASONS], size_t index);
