/* The links that put the BPF programs into a process. Closing them, or our death, takes them out.
 */
#pragma once

#include "measure/probes/programs.h"
#include "target/engine.h"

typedef LIST_OF(int) link_list;

/* Probes the library's sites of the given kinds, and appends the links. */
bool links_open(const struct probes *probes, pid_t pid, int fd, const struct library *library,
                unsigned kinds, link_list *links, struct error *error);

/* Empties the list. The links close in the background, since each takes up to a quarter second. */
void links_close(link_list *links);
bool links_are_closing(void);

/* For two seconds at most. */
void links_await_closing(void);
