#include "output/http.h"

#include <arpa/inet.h>
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "output/stream.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/list.h"
#include "util/text.h"
#include "util/thread.h"

enum { MOST_CLIENTS = 32, MOST_REQUEST_BYTES = 8192, TICK_US = 250000 };

/* libevent's own time limit starts again at each byte, and it has no limit on connections. */
#define ASKING_NS (2 * NS_PER_S)
#define READING_NS (10 * NS_PER_S) /* as long as Prometheus waits */

/* However often we are asked, the page is made and kept only so often. */
#define FRESH_NS (250 * NS_PER_MS)

/* A page, shared by the server and the clients that are still reading it. */
struct body {
    struct memory_stream draft;
    unsigned users;
    uint64_t made_ns;
};

struct client {
    struct bufferevent *stream; /* we hold a reference; null for a free place */
    uint64_t deadline_ns;
};

struct http_server {
    void (*print)(FILE *out, void *context);
    void *context;
    struct event_base *events;
    struct evhttp *http;
    struct evconnlistener *listener; /* http's */
    struct event *stop;
    int stop_fd;
    pthread_t thread;
    bool is_running;
    struct body *body;
    struct client clients[MOST_CLIENTS];
};

bool http_address_parse(struct http_address *address, const char *text)
{
    const char *colon = strrchr(text, ':'), *digits = colon ? colon + 1 : text;
    unsigned long port = strtoul(digits, NULL, 10);
    char host[INET6_ADDRSTRLEN + 2] = "127.0.0.1";
    size_t length = colon ? (size_t)(colon - text) : strlen(host);
    if (digits[strspn(digits, "0123456789")] || !port || port > UINT16_MAX || length >= sizeof host)
        return false;
    if (colon && !(text_starts_with(text, "localhost:") && length == strlen("localhost")))
        text_clean(host, sizeof host, text, length);
    *address = (struct http_address){ 0 };
    TEXT_FORMAT(address->text, "%s:%lu", host, port);
    if (host[0] == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
        return inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
    }
    address->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
    return inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
}

static void release_body(const void *bytes, size_t size, void *context)
{
    struct body *body = context;
    (void)bytes, (void)size;
    if (--body->users)
        return;
    free(body->draft.bytes);
    free(body);
}

static void forget_body(struct http_server *server)
{
    if (server->body)
        release_body(NULL, 0, server->body);
    server->body = NULL;
}

static struct body *fresh_body(struct http_server *server)
{
    if (server->body && clock_now() - server->body->made_ns < FRESH_NS)
        return server->body;
    forget_body(server);
    struct body *body = server->body = xcalloc(1, sizeof *body);
    memory_stream_open(&body->draft);
    server->print(body->draft.out, server->context);
    memory_stream_close(&body->draft);
    body->users = 1;
    body->made_ns = clock_now();
    return body;
}

static void send_page(struct http_server *server, struct evhttp_request *request)
{
    struct bufferevent *stream =
        evhttp_connection_get_bufferevent(evhttp_request_get_connection(request));
    for (struct client *client = server->clients; client < server->clients + MOST_CLIENTS; client++)
        if (client->stream == stream)
            client->deadline_ns = clock_now() + READING_NS;
    if (evhttp_request_get_command(request) == EVHTTP_REQ_GET) {
        struct body *body = fresh_body(server);
        body->users +=
            evbuffer_add_reference(evhttp_request_get_output_buffer(request), body->draft.bytes,
                                   body->draft.size, release_body, body) == 0;
    }
    evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

static void answer(struct evhttp_request *request, void *context)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    /* One request a connection, so that one deadline covers it. libevent goes by the client's. */
    evhttp_remove_header(evhttp_request_get_input_headers(request), "Connection");
    evhttp_add_header(headers, "Connection", "close");
    evhttp_add_header(headers, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    if (path && strcmp(path, "/metrics") == 0)
        send_page(context, request);
    else
        evhttp_send_reply(request, HTTP_NOTFOUND, "Not Found", NULL);
}

/* libevent takes a stream's callbacks away when it is done with it. */
static bool is_done(const struct client *client)
{
    bufferevent_event_cb on_event;
    bufferevent_getcb(client->stream, NULL, NULL, &on_event, NULL);
    return !on_event;
}

static void drop(struct client *client)
{
    if (!client->stream)
        return;
    bufferevent_trigger_event(client->stream, BEV_EVENT_READING | BEV_EVENT_TIMEOUT, 0);
    bufferevent_decref(client->stream);
    *client = (struct client){ 0 };
}

/* When there is no room, the client whose time is nearest its end gives way. */
static struct bufferevent *admit(struct event_base *events, void *context)
{
    struct http_server *server = context;
    struct client *place = server->clients;
    for (struct client *client = place; client < server->clients + MOST_CLIENTS; client++)
        place = client->deadline_ns < place->deadline_ns ? client : place;
    drop(place);
    place->stream = xcheck(bufferevent_socket_new(events, -1, BEV_OPT_CLOSE_ON_FREE));
    place->deadline_ns = clock_now() + ASKING_NS;
    bufferevent_incref(place->stream);
    bufferevent_setwatermark(place->stream, EV_READ, 0, (size_t)2 * MOST_REQUEST_BYTES);
    /* One at each turn of the loop, so that it is heard before a crowd can push it out. */
    evconnlistener_disable(server->listener);
    return place->stream;
}

/* With no descriptor to spare, accept fails again at once. */
static void rest(struct evconnlistener *listener, void *context)
{
    (void)listener, (void)context;
    usleep(TICK_US);
}

static void stop(evutil_socket_t fd, short what, void *events)
{
    (void)fd, (void)what;
    event_base_loopbreak(events);
}

static void wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
}

static void *serve(void *context)
{
    struct http_server *server = context;
    struct event *tick = xcheck(evtimer_new(server->events, wake, NULL));
    while (event_base_loop(server->events, EVLOOP_ONCE) == 0 &&
           !event_base_got_break(server->events)) {
        uint64_t now = clock_now();
        if (server->body && now - server->body->made_ns >= FRESH_NS)
            forget_body(server);
        bool is_busy = server->body;
        for (struct client *at = server->clients; at < server->clients + MOST_CLIENTS; at++) {
            if (at->stream && (is_done(at) || now >= at->deadline_ns))
                drop(at);
            is_busy |= at->stream != NULL;
        }
        if (is_busy)
            evtimer_add(tick, &(struct timeval){ .tv_usec = TICK_US });
        evconnlistener_enable(server->listener);
    }
    event_free(tick);
    return NULL;
}

/* What a client did wrong is not for our standard error, and our own failures are told below. */
static void ignore_log(int severity, const char *message)
{
    (void)severity, (void)message;
}

static bool listen_at(struct http_server *server, const struct http_address *address)
{
    server->listener = evconnlistener_new_bind(
        server->events, NULL, NULL,
        LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE, SOMAXCONN, &address->any,
        address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6);
    if (!server->listener)
        return false;
    evconnlistener_set_error_cb(server->listener, rest);
    server->http = xcheck(evhttp_new(server->events));
    xcheck(evhttp_bind_listener(server->http, server->listener));
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(server->http, MOST_REQUEST_BYTES);
    evhttp_set_max_body_size(server->http, 0);
    evhttp_set_bevcb(server->http, admit, server);
    evhttp_set_gencb(server->http, answer, server);
    return true;
}

static bool start(struct http_server *server)
{
    if ((server->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return false;
    server->stop =
        xcheck(event_new(server->events, server->stop_fd, EV_READ, stop, server->events));
    return server->is_running =
               event_add(server->stop, NULL) == 0 && thread_start(&server->thread, serve, server);
}

struct http_server *http_open(const struct http_address *address,
                              void (*print)(FILE *out, void *context), void *context,
                              struct error *error)
{
    struct http_server *server = xcalloc(1, sizeof *server);
    *server = (struct http_server){ .print = print, .context = context, .stop_fd = -1 };
    event_set_log_callback(ignore_log);
    if ((server->events = event_base_new()) && listen_at(server, address) && start(server))
        return server;
    const char *hint = errno == EADDRINUSE      ? "; choose another port"
                       : errno == EACCES        ? "; choose a port above 1023"
                       : errno == EADDRNOTAVAIL ? "; this machine has no such address"
                                                : "";
    fail(error, "cannot listen on %s: %s%s", address->text, strerror(errno), hint);
    http_close(server);
    return NULL;
}

void http_close(struct http_server *server)
{
    if (server->is_running && eventfd_write(server->stop_fd, 1) == 0)
        pthread_join(server->thread, NULL);
    for (struct client *client = server->clients; client < server->clients + MOST_CLIENTS; client++)
        drop(client);
    if (server->http)
        evhttp_free(server->http);
    if (server->stop)
        event_free(server->stop);
    if (server->events)
        event_base_free(server->events);
    forget_body(server);
    file_close(&server->stop_fd);
    free(server);
}
