/* Finds the port that an engine's clients talk to, and looks at their connections and processes as
 * often as that stays cheap. */
#pragma once

#include "measure/instrument.h"
#include "measure/requests/requests.h"

enum { RECENT_CLIENTS = 4 };

/* Zeroed, it has not looked. */
struct clients {
    struct listener listener;
    connection_list connections;
    uint64_t searched_ns, next_ns;
    struct process front;                   /* pid 0: none */
    uint64_t others_cpu_ns, others_seen_ns; /* of its other children */
    pid_t recent[RECENT_CLIENTS];           /* processes that have been clients */
    uint64_t next_naming_ns;
};

/* Until it has been found, and then has the instrument observe it. A `parent` that is not 0 takes
 * the requests for the engine, as `ollama serve` does. */
void clients_find_port(struct clients *clients, const struct process *process, pid_t parent,
                       bool is_urgent, struct instrument *instrument,
                       struct request_tracker *tracker);

/* Takes a RECORD_SENDER. */
void clients_take_sender(struct request_tracker *tracker, const struct record *record);

/* `now_ns` is a time up to which the records have been taken. */
void clients_look(struct clients *clients, pid_t engine, struct request_tracker *tracker,
                  uint64_t now_ns, bool is_report);
void clients_close(struct clients *clients);
