/* The text format of Prometheus, for node_exporter's textfile collector. */
#pragma once

#include "findings/findings.h"
#include "model/history.h"

/* Replaces `path` in one step. With an empty history it only proves that it can. */
bool prometheus_write(const char *path, const struct history *history,
                      const struct findings *findings, struct error *error);
