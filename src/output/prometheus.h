/* The text format of Prometheus, for node_exporter's textfile collector. */
#pragma once

#include "model/history.h"
#include "view/findings.h"

/* Replaces `path` in one step. With an empty history it only proves that it can. */
bool prometheus_write(const char *path, const struct history *history,
                      const struct findings *findings, struct error *error);
