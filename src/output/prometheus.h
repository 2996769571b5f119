/* The text format of Prometheus. */
#pragma once

#include <stdio.h>

#include "output/ledger.h"

void prometheus_print(FILE *out, const struct ledger *ledger);

/* For node_exporter's textfile collector: replaces `path` in one step. Before the ledger's first
 * snapshot it only proves that it can. */
bool prometheus_write(const char *path, const struct ledger *ledger, struct error *error);
