/* One run of the monitor: a source, and everything that each of its snapshots goes to. A process
 * may have any number of them, one after the other. */
#pragma once

#include <poll.h>

#include "app/options.h"
#include "findings/session_engine.h"
#include "source/source.h"

enum session_event {
    SESSION_REPORT,   /* the engine's lifetime.interval is a new interval */
    SESSION_BASELINE, /* a snapshot that ends no interval: a new engine, waiting, or -L's list */
    SESSION_REWOUND,  /* the source starts again, and the lifetimes are empty */
    SESSION_MESSAGE,  /* `message` is to be told */
    SESSION_READY,    /* the caller's descriptor has events, or a signal such as SIGWINCH came */
    SESSION_TIMEOUT,  /* the caller's deadline has passed */
    SESSION_END,      /* the source has no more; told once, and waiting may go on */
    SESSION_QUIT,     /* leave: a signal or -n has stopped the source, after its last report */
};

struct session {
    const struct options *options;
    struct source *source;
    struct history *history; /* that the source replays, or null */
    session_engine_list engines;
    struct session_engine *engine;     /* the one that the last event was about */
    struct lifetime_consumer consumer; /* the mode's own, set once the session is open */
    char message[MESSAGE_SIZE];
    bool failed; /* a message has told why, and the exit status will be 1 */

    struct snapshot incoming;
    struct saving *saving;
    struct timeline_capture *capture;
    struct report_file *report;
    struct load_thread *load; /* or null */
    struct error pending;
    uint64_t reports, looked_ns;
    uint64_t remind_ns;  /* when to say that we wait for an interrupted command */
    int signals, stops;  /* ready when we are asked to end, and at Ctrl-Z */
    int64_t timeline_of; /* as the source was last told */
    bool counted_out, interrupted, stopping, ended, end_told, has_load_news, load_failed;
};

/* Opens the files first and the source last, so that no command starts if a file is unwritable.
 * From here on SIGINT, SIGTERM, SIGHUP, SIGQUIT and SIGTSTP are blocked, and SIGPIPE is ignored.
 * With a null `error`, it complains of a failure itself. */
bool session_open(struct session *session, const struct options *options, struct error *error);

/* Runs the source until something happens. `extra` may be null, and `deadline_ns` NEVER. */
enum session_event session_wait(struct session *session, struct pollfd *extra,
                                uint64_t deadline_ns);

/* Prints the messages until the end, the deadline or `*enough`, which may be null. Returns the last
 * event. */
enum session_event session_run(struct session *session, uint64_t deadline_ns, const bool *enough);

void session_control(struct session *session, struct control control);

/* For when `stops` is ready. Returns once the process has been stopped and continued. */
void session_suspend(struct session *session);

/* Saves a timeline of an engine's next few steps, and tells of it in messages. */
void session_save_timeline(struct session *session, const struct session_engine *engine);

/* Saves the HTML report so far under a new name, and tells of it in a message. */
void session_save_report(struct session *session);

/* Ends a launched command, or waits for one that has had a Ctrl-C. Its log can be read afterwards,
 * and nothing else is left to do but session_close, which calls this too. */
void session_finish(struct session *session);

/* Returns the exit status. It may complain, so give the terminal back first. */
int session_close(struct session *session);
