/* The name by which people ask for a model, where a front has one for it. */
#pragma once

#include "target/process.h"

#define ROUTER_VARIABLE "LLAMA_SERVER_ROUTER_PORT="

/* What `ollama list` or llama-server's router calls the model whose file is `path`, from /proc/PID.
 * Several names of one file are joined by commas. False if it has none. */
bool model_name_find(const struct process *process, const char *path, char *name, size_t size);
