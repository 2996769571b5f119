/* A session's HTML report: the file of --report, and the copies that the screen's key saves. */
#pragma once

#include "app/options.h"
#include "findings/findings.h"
#include "model/lifetime.h"

struct report_file;

struct report_file *report_file_open(const struct options *options, struct error *error);

void report_file_take(struct report_file *report, const struct lifetime *lifetime,
                      const struct findings *findings);

/* Brings an engine's total up to date, as a copy needs. */
void report_file_take_total(struct report_file *report, const struct lifetime *lifetime);

/* Forgets all that it has taken. */
void report_file_rewind(struct report_file *report);

/* The report so far, under a new name. `message` tells how it went. */
void report_file_save_copy(const struct report_file *report, struct error *message);

/* Writes the file, and is false once it has complained that it could not. Where nothing was
 * measured, it says so only if the run `went_well`, as a failure has a message of its own. */
bool report_file_close(struct report_file *report, bool went_well);
