/* Keeps a history: adds snapshots, starts a new file every so often, and deletes the oldest. */
#pragma once

#include "history/history.h"

struct keep {
    uint64_t age_ns, bytes;
};

#define DEFAULT_KEEP ((struct keep){ 7 * 86400 * UINT64_C(1000000000), 1000000000 })
enum { LEAST_KEPT_BYTES = 1000000 };

struct history_writer;

/* It borrows the history, which is from history_open_to_write or history_in_memory. */
struct history_writer *history_writer_open(struct history *history, struct keep keep);

/* Takes each snapshot of each engine, with its findings in it: see findings_record. Positions
 * follow a replay's or, where its own is UNKNOWN, the boot clock. When writing
 * starts to fail, and when it works again, `news` says so. It goes on either way. */
void history_writer_add(struct history_writer *writer, const struct snapshot *snapshot,
                        struct error *news);

/* False if something could not be written. */
bool history_writer_close(struct history_writer *writer, struct error *error);
