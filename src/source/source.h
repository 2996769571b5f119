/* Where snapshots come from: this machine, a recording or another machine. */
#pragma once

#include <stdbool.h>

#include "model/control.h"
#include "model/snapshot.h"
#include "util/error.h"

enum source_result {
    SOURCE_NOTHING,  /* wait for `fd` or `deadline_ns`, and poll again */
    SOURCE_SNAPSHOT, /* the snapshot is filled and sorted */
    SOURCE_REWOUND,  /* the series starts again from its beginning */
    SOURCE_END,      /* there will be no more */
    SOURCE_FAILED,   /* nor here, for the reason in the error */
};

struct source;

struct source_class {
    /* Does the work that is due. It may be called at any time, and waits for nothing but
     * an engine that it is putting the hook into or joining. */
    enum source_result (*poll)(struct source *source, struct snapshot *snapshot,
                               struct error *error);
    void (*control)(struct source *source, struct control control);
    /* New output of the launched command, raw. Needed with `can.log`. */
    size_t (*read_log)(struct source *source, char *bytes, size_t size);
    /* Ends the launched command, and waits for its last output. No poll follows. May be null. */
    void (*finish)(struct source *source);
    /* Finishes and frees the source, and returns the launched command's exit status, or 0. */
    int (*close)(struct source *source);
};

struct source {
    const struct source_class *class;
    struct abilities can;
    int fd;                     /* poll again when this is readable; -1 for none */
    uint64_t deadline_ns;       /* or at this time on clock_now(); NEVER for none */
    pid_t command;              /* that it has launched, or 0 */
    int terminal;               /* the command's, to write keys to; only with `can.type` */
    uint64_t position_ns;       /* of a replay's latest interval */
    bool is_live;               /* a replay is at the end of a history that is being written */
    bool catching_up;           /* a seek is under way, so do not draw */
    char status[64];            /* for the header: the place in a replay, or the remote host */
    char warning[MESSAGE_SIZE]; /* to be told once: whoever tells it empties it */
};
