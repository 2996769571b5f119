/* A load that runs by itself beside a session, and has messages for it. */
#pragma once

#include <sys/types.h>

#include "load/traffic.h"
#include "util/error.h"

enum load_news {
    LOAD_NEWS_NONE,
    LOAD_NEWS_REMARK,
    LOAD_NEWS_DONE,   /* a recording's requests have all ended */
    LOAD_NEWS_FAILED, /* nothing more will be sent */
};

/* What ends it. */
enum load_end { LOAD_END_USER, LOAD_END_COUNT, LOAD_END_COMMAND };

struct load_thread;

/* The traffic must outlast it. */
struct load_thread *load_thread_start(pid_t command, const struct traffic *traffic,
                                      struct error *error);

/* Readable when there is news. */
int load_thread_fd(const struct load_thread *thread);

enum load_news load_thread_next(struct load_thread *thread, struct error *message);

/* Hangs up, and frees it. False if that end leaves the load undone. */
bool load_thread_end(struct load_thread *thread, enum load_end end, struct error *why);
