/* The engines that the live source watches, each in an entry, and what they have to share: our CPU
 * time, and the instruments, which take so long to load that one is kept ready for the next. */
#pragma once

#include <pthread.h>

#include "source/live_engine.h"

enum { MOST_ENGINES = 64 };

/* The snapshot that an entry has yet to give. That of a vacant one is a baseline too. */
enum pending { PENDING_NONE, PENDING_BASELINE, PENDING_REPORT, PENDING_LAST };

struct engine_entry {
    struct live_engine *engine; /* null: vacant */
    enum pending pending;
    bool is_in_round; /* what is pending is its part of an interval that ends for all */
    pid_t next_pid;   /* to watch here, once the present one has had its last snapshot */
    bool injects;     /* the user has asked for that one to get the hook */
};

struct engine_table {
    const struct live_settings *settings;
    struct engine_entry all[MOST_ENGINES];
    struct {
        struct engine_entry *at;
        size_t count;
    } entries;      /* as many as were ever in use */
    size_t room;    /* for so many engines: 1 for only the busiest */
    size_t watched; /* of them, now */
    struct features features;
    int64_t timeline_of; /* as CONTROL_TIMELINE has it */
    int64_t focus;       /* the index of the selected engine */
    uint64_t generation;

    LIST_OF(struct live_engine *) spares;
    uint64_t needed_ns; /* when one was last taken or given back */
    pthread_t loader;
    bool is_loading, cannot_load;
    uint64_t loader_cpu_ns;

    uint64_t cpu_ns, shared_ns; /* our CPU time when it was last shared out, and when that was */
    double unshared_ns;
};

/* Returns the first spare, which alone can be preloaded into a command, or null. Close the table
 * in either case. */
const struct live_engine *engine_table_open(struct engine_table *table,
                                            const struct live_settings *settings,
                                            struct error *error);
void engine_table_close(struct engine_table *table);

/* Null if that process is not watched, or with a `pid` of 0, if there is no room. */
struct engine_entry *engine_table_find(struct engine_table *table, pid_t pid);

bool engine_table_watch(struct engine_table *table, struct engine_entry *entry,
                        struct newcomer newcomer, plain_files *plain, struct error *error);
void engine_table_unwatch(struct engine_table *table, struct engine_entry *entry);

/* Has a spare loaded in the background if one is wanted, and closes those that no longer are. */
void engine_table_update_spares(struct engine_table *table, bool is_wanted);

/* Splits our CPU time since the last call equally among the engines. Nobody is charged unless it
 * `counts`, nor for getting ready for another engine. */
void engine_table_share_cpu(struct engine_table *table, bool counts);

void engine_table_control(struct engine_table *table, struct control control);
