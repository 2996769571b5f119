/* Looks at an engine's clients, as often as that stays cheap. */
#pragma once

#include "measure/requests/requests.h"

/* Zeroed, it has not looked. */
struct clients {
    struct listener listener;
    connection_list connections;
    uint64_t next_ns;
};

/* A `parent` that is not 0 takes the requests for the engine, as `ollama serve` does. */
void clients_look(struct clients *clients, const struct process *process, pid_t parent,
                  struct request_tracker *tracker, bool is_report);
void clients_close(struct clients *clients);
