/* One HTTP request to the server, on a connection of its own. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <json-c/json.h>

#include "load/server.h"
#include "load/server_settings.h"

struct endpoint {
    struct event_base *events;
    struct server server;
    struct server_settings settings;
};

struct call {
    /* Set by the caller, or null: takes each JSON line of a good answer as it comes. */
    void (*take)(void *context, json_object *event);
    void *context;
    unsigned client; /* from 1 on, each has an address of its own */

    bool has_ended;
    int status; /* then: HTTP's, or 0 if the answer is not whole */
    struct evhttp_connection *connection;
    struct evbuffer *received;
};

/* A GET if `body` is null, and else it is emptied. The call must not move until call_close. */
void call_start(struct call *call, const struct endpoint *endpoint, const char *path,
                struct evbuffer *body);

/* The answer that has ended, to be put; or null if it is not JSON. */
json_object *call_json(const struct call *call);

/* Hangs up. Not from within `take`. */
void call_close(struct call *call);

/* By a JSON pointer, which may be null. Null if it is not there with that type. */
json_object *json_at(json_object *object, const char *pointer, json_type type);
uint64_t json_count_at(json_object *object, const char *pointer); /* or 0 */
