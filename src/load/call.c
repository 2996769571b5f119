#include "load/call.h"

#include <event2/bufferevent.h>
#include <event2/http.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

enum {
    MOST_HEADER_BYTES = 64 << 10,
    MOST_JSON_BYTES = 16 << 20,
    MOST_STREAM_BYTES = 256 << 20,
    CLIENT_ADDRESSES = 250,
    NO_TIMEOUT_S = 1 << 30, /* the server may be stopped for any length of time */
};

json_object *json_at(json_object *object, const char *pointer, json_type type)
{
    json_object *found;
    bool is_there = object && pointer && json_pointer_get(object, pointer, &found) == 0;
    return is_there && json_object_is_type(found, type) ? found : NULL;
}

uint64_t json_count_at(json_object *object, const char *pointer)
{
    int64_t count = json_object_get_int64(json_at(object, pointer, json_type_int));
    return count > 0 && count <= INT32_MAX ? (uint64_t)count : 0;
}

/* Server-sent events and bare lines alike. Old llama-servers name an event "error". */
static void take_line(struct call *call, const char *line, size_t length)
{
    const char *start = length < MOST_JSON_BYTES ? strchr(line, '{') : NULL;
    json_object *event = start ? json_tokener_parse(start) : NULL;
    if (event && text_starts_with(line, "error:")) {
        json_object *cause = event;
        json_object_object_add(event = xcheck(json_object_new_object()), "error", cause);
    }
    if (event)
        call->take(call->context, event);
    json_object_put(event);
}

static void take_part(struct evhttp_request *request, void *context)
{
    struct call *call = context;
    evbuffer_add_buffer(call->received, evhttp_request_get_input_buffer(request));
    if (!call->take || evhttp_request_get_response_code(request) != HTTP_OK)
        return;
    size_t length;
    for (char *line; (line = evbuffer_readln(call->received, &length, EVBUFFER_EOL_LF)); free(line))
        take_line(call, line, length);
}

static void take_end(struct evhttp_request *request, void *context)
{
    struct call *call = context;
    evbuffer_add(call->received, "\n", 1);
    if (request)
        take_part(request, call);
    call->status = request ? evhttp_request_get_response_code(request) : 0;
    call->has_ended = true;
}

static struct evhttp_request *make_request(struct call *call, const struct endpoint *endpoint,
                                           struct evbuffer *body)
{
    struct evhttp_request *request = xcheck(evhttp_request_new(take_end, call));
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    char text[sizeof endpoint->settings.key + 8];
    evhttp_request_set_chunked_cb(request, take_part);
    snprintf(text, sizeof text, "%s:%u", endpoint->server.is_ipv6 ? "[::1]" : "127.0.0.1",
             endpoint->server.port);
    evhttp_add_header(headers, "Host", text);
    /* An idle connection would keep one of llama-server's few threads. */
    evhttp_add_header(headers, "Connection", "close");
    snprintf(text, sizeof text, "Bearer %s", endpoint->settings.key);
    if (endpoint->settings.key[0])
        evhttp_add_header(headers, "Authorization", text);
    if (body) {
        evhttp_add_header(headers, "Content-Type", "application/json");
        evbuffer_add_buffer(evhttp_request_get_output_buffer(request), body);
    }
    return request;
}

/* libevent binds through getaddrinfo, which refuses IPv4 on a machine whose network has none. */
static bool can_bind(const char *address)
{
    const struct evutil_addrinfo hints = { .ai_flags = EVUTIL_AI_PASSIVE | EVUTIL_AI_ADDRCONFIG,
                                           .ai_socktype = SOCK_STREAM };
    struct evutil_addrinfo *found;
    if (evutil_getaddrinfo(address, "0", &hints, &found) != 0)
        return false;
    evutil_freeaddrinfo(found);
    return true;
}

void call_start(struct call *call, const struct endpoint *endpoint, const char *path,
                struct evbuffer *body)
{
    const struct server *server = &endpoint->server;
    call->has_ended = false;
    call->status = 0;
    call->received = xcheck(evbuffer_new());
    call->connection = xcheck(evhttp_connection_base_new(
        endpoint->events, NULL, server->is_ipv6 ? "::1" : "127.0.0.1", (uint16_t)server->port));
    evhttp_connection_set_timeout(call->connection, NO_TIMEOUT_S);
    evhttp_connection_set_max_headers_size(call->connection, MOST_HEADER_BYTES);
    evhttp_connection_set_max_body_size(call->connection,
                                        call->take ? MOST_STREAM_BYTES : MOST_JSON_BYTES);
    char address[16];
    snprintf(address, sizeof address, "127.0.0.%u", 2 + (call->client - 1) % CLIENT_ADDRESSES);
    if (call->client && !server->is_ipv6 && can_bind(address))
        evhttp_connection_set_local_address(call->connection, address);
    char *uri = xasprintf("%s%s", endpoint->settings.prefix, path);
    if (evhttp_make_request(call->connection, make_request(call, endpoint, body),
                            body ? EVHTTP_REQ_POST : EVHTTP_REQ_GET, uri) != 0)
        call->has_ended = true;
    free(uri);
    int fd = bufferevent_getfd(evhttp_connection_get_bufferevent(call->connection));
    if (fd >= 0) {
        fcntl(fd, F_SETFD, FD_CLOEXEC);
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    }
}

json_object *call_json(const struct call *call)
{
    if (evbuffer_get_length(call->received) > MOST_JSON_BYTES ||
        evbuffer_add(call->received, "", 1) != 0)
        return NULL;
    return json_tokener_parse(xcheck(evbuffer_pullup(call->received, -1)));
}

void call_close(struct call *call)
{
    if (!call->connection)
        return;
    evhttp_connection_free(call->connection);
    evbuffer_free(call->received);
    call->connection = NULL;
}
