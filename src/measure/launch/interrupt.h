/* Gets a SIGINT of ours to a launched command exactly once. One that was sent to our process group
 * has reached it already, and nothing in a signal tells that from one sent to us alone. So a
 * witness sleeps in the group, with the signal blocked. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Returns its pid, or 0. SIGINT must be blocked. */
pid_t witness_start(void);
void witness_end(pid_t witness);

/* False if the command was started deaf to SIGINT, as a script's background job is, and still is.
 */
bool interrupt_pass_on(pid_t command, pid_t witness);
