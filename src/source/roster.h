/* The engines that the live source watches, each in a place, and what they have to share: our CPU
 * time, and the instruments, which take so long to load that one is kept ready for the next. */
#pragma once

#include <pthread.h>

#include "source/live_engine.h"

enum { MOST_ENGINES = 64 };

/* The snapshot that a place has yet to give. That of a vacant one is a baseline too. */
enum owed { OWES_NOTHING, OWES_BASELINE, OWES_REPORT, OWES_LAST };

struct place {
    struct live_engine *engine; /* null: vacant */
    enum owed owed;
    enum watch_news news;
    bool is_in_round; /* what it owes is its part of an interval that ends for all */
    pid_t next_pid;   /* to watch here, once the present one has had its last snapshot */
    bool injects;     /* the user has asked for that one to get the hook */
};

struct roster {
    const struct live_settings *settings;
    struct place all[MOST_ENGINES];
    struct {
        struct place *at;
        size_t count;
    } places;       /* as many as were ever in use */
    size_t watched; /* of them, now */
    struct wishes wishes;
    int64_t timeline_of; /* as CONTROL_TIMELINE has it */
    int64_t focus;       /* the place that the user looks at */
    uint64_t generation;

    LIST_OF(struct live_engine *) spares;
    uint64_t needed_ns; /* when one was last taken or given back */
    pthread_t loader;
    bool is_loading, cannot_load;
    uint64_t loader_cpu_ns;

    uint64_t cpu_ns, shared_ns; /* our CPU time when it was last shared out, and when that was */
    double unshared_ns;
};

/* Returns the first spare, which alone can be preloaded into a command, or null. Close the roster
 * in either case. */
const struct live_engine *roster_open(struct roster *roster, const struct live_settings *settings,
                                      struct error *error);
void roster_close(struct roster *roster);

/* Null if that process is not watched, or with a `pid` of 0, if no place is vacant. */
struct place *roster_find(struct roster *roster, pid_t pid);

bool roster_watch(struct roster *roster, struct place *place, struct newcomer newcomer,
                  plain_files *plain, struct error *error);
void roster_unwatch(struct roster *roster, struct place *place);

/* Has a spare loaded in the background if one is wanted, and closes those that no longer are. */
void roster_tend_spares(struct roster *roster, bool is_wanted);

/* Charges our CPU time since the last call: to each engine what went into it, and the rest in equal
 * parts. Nobody is charged unless it `counts`, nor for getting ready for another engine. */
void roster_share_cpu(struct roster *roster, bool counts);

void roster_control(struct roster *roster, struct control control);
