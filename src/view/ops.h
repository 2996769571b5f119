/* Where op time goes: by op, by layer, by role, by weight type and by tensor. */
#pragma once

#include "view/table.h"

extern const struct table_class ops_table, layers_table, roles_table, types_table, tensors_table;

/* The same by device. It has rows only where a GPU has ops. */
extern const struct table_class split_table;

/* That table for one phase, in a line. Empty if it has no rows. */
void split_describe(const struct scope *scope, char *text, size_t size);

/* Whether its figures come from --gpu-ops. */
bool device_is_waited_for(const struct scope *scope, const char *device);

/* Whether it is one of those six, whose rows each belong to a phase. */
bool table_has_phases(const struct table_class *class);

/* As filter_matches, and it also knows an op by its usual names: matmul, softmax, attention. */
bool op_matches(const char *filter, const char *op);

/* Null unless the scope's filter hides every op and role, and then it names some that there are. */
const char *ops_filter_check(const struct scope *scope);

/* Null if `key` is a column that --sort takes, and otherwise a list of those that are. */
const char *ops_sort_keys_check(const char *key);
