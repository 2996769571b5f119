/* The text format of Prometheus. */
#pragma once

#include <stdio.h>

#include "output/metric_store.h"

void prometheus_print(FILE *out, const struct metric_store *store);

/* For node_exporter's textfile collector: replaces `path` in one step. Before the store's first
 * snapshot it only proves that it can. */
bool prometheus_write(const char *path, const struct metric_store *store, struct error *error);
