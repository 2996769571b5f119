#include "load/load.h"

#include <event2/http.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "load/greeting.h"
#include "util/clock.h"
#include "util/text.h"

#define SEARCH_PAUSE_NS (50 * NS_PER_MS)
#define GREETING_PAUSE_NS (100 * NS_PER_MS)

enum {
    SEARCH_SHARE = 100, /* looking at /proc takes at most one part in so many of a core */
    CHECK_SHARE = 1000, /* and of one that the server is using */
    SPARE_TOKENS = 4,   /* a server stops short of the end of its context */
    USUAL_CONTEXT = 2048,
    MOST_BROKEN_GREETINGS = 50,
};

/* A request that is open. */
struct exchange {
    struct load *load;
    struct call call;
    struct turn turn;
    size_t answer; /* its index in the status */
    bool is_whole;
    json_object *refusal; /* an error within the stream */
};

struct load {
    struct load_status status;
    pid_t command;
    uint64_t held_ns, latest_ns;
    uint64_t due_ns,
        check_ns; /* of the next thing to do, and to see if the port is still its own */
    struct event *timer;
    struct endpoint endpoint;

    enum question question;
    struct call greeting;
    struct service service;

    struct load_plan plan;
    struct script *script;
    LIST_OF(struct exchange *) open;
    unsigned failures_in_a_row;
};

static void wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
}

static void ignore_log(int severity, const char *message)
{
    (void)severity, (void)message;
}

struct load *load_open(pid_t command)
{
    struct load *load = xcalloc(1, sizeof *load);
    signal(SIGPIPE, SIG_IGN);
    event_set_log_callback(ignore_log);
    load->command = command;
    load->endpoint.server.process.dir = -1;
    load->endpoint.events = xcheck(event_base_new());
    load->timer = xcheck(evtimer_new(load->endpoint.events, wake, NULL));
    return load;
}

const struct load_status *load_status(const struct load *load)
{
    return &load->status;
}

void load_set_held(struct load *load, uint64_t held_ns)
{
    load->held_ns = held_ns;
}

uint64_t load_now(struct load *load)
{
    uint64_t now = clock_now();
    return load->latest_ns = MAX(load->latest_ns, now - MIN(load->held_ns, now));
}

uint64_t load_chat_tokens(const struct load *load, unsigned users)
{
    const struct server_settings *given = &load->endpoint.settings;
    const struct service *service = &load->service;
    if (service->protocol != PROTOCOL_LLAMA) /* a word may be more than one token */
        return (given->context ? given->context / MAX(given->slots, 1) : USUAL_CONTEXT) / 2;
    bool is_shared = given->shares_cache || given->slots != service->slots;
    uint64_t tokens = service->context / (is_shared ? MAX(MIN(users, service->slots), 1) : 1);
    return MAX(tokens, SPARE_TOKENS + 1) - SPARE_TOKENS;
}

static void close_exchange(struct exchange *exchange)
{
    call_close(&exchange->call);
    json_object_put(exchange->refusal);
    free(exchange);
}

void load_stop(struct load *load)
{
    FOR_EACH (exchange, load->open)
        close_exchange(*exchange);
    LIST_FREE(load->open);
    script_close(load->script);
    load->script = NULL;
    if (load->status.stage == LOAD_SENDING)
        load->status.stage = LOAD_IDLE;
}

void load_start(struct load *load, struct load_plan plan)
{
    load_stop(load);
    if (load->status.stage != LOAD_IDLE)
        return;
    if (!plan.chat_tokens)
        plan.chat_tokens = load_chat_tokens(load, plan.traffic ? plan.traffic->users : 1);
    load->plan = plan;
    load->script = script_open(plan, &load->service.words, load_now(load));
    load->status.stage = LOAD_SENDING;
    load->status.answers.count = load->status.failures = load->failures_in_a_row = 0;
    load->status.sent = load->status.answered = load->due_ns = 0;
    load->status.why[0] = '\0';
}

void load_close(struct load *load)
{
    if (!load)
        return;
    load_stop(load);
    call_close(&load->greeting);
    event_free(load->timer);
    event_base_free(load->endpoint.events);
    process_close(&load->endpoint.server.process);
    token_list_free(&load->service.words);
    LIST_FREE(load->status.answers);
    free(load);
}

static void give_up(struct load *load, const struct error *error)
{
    load_stop(load);
    call_close(&load->greeting);
    TEXT_SET(load->status.why, error->text);
    load->status.stage = LOAD_FAILED;
}

static uint64_t cpu_now(void)
{
    return clock_read(CLOCK_THREAD_CPUTIME_ID);
}

/* Whether a request would reach the command and no one else. If not, it has given up. */
static bool may_send(struct load *load)
{
    struct error error;
    bool may =
        server_is_there(&load->endpoint.server) || fail(&error, "the server has closed its port");
    load->status.is_gone = !may;
    if (may && load_now(load) >= load->check_ns) {
        uint64_t began = cpu_now();
        may = server_is_alone(&load->endpoint.server, load->command, &error);
        load->check_ns = load_now(load) + CHECK_SHARE * (cpu_now() - began);
    }
    if (!may)
        give_up(load, &error);
    return may;
}

static void search(struct load *load)
{
    if (load_now(load) < load->due_ns)
        return;
    struct endpoint *endpoint = &load->endpoint;
    struct error error = { 0 };
    uint64_t began = cpu_now();
    enum server_search result = server_find(&endpoint->server, load->command, &error);
    TEXT_SET(load->status.why, result == SERVER_FOUND ? "" : error.text);
    if (result == SERVER_NONE) {
        load->due_ns = load_now(load) + MAX(SEARCH_PAUSE_NS, SEARCH_SHARE * (cpu_now() - began));
    } else if (result == SERVER_FOUND &&
               server_settings_read(&endpoint->settings, &endpoint->server.process, &error)) {
        load->status.stage = LOAD_WAITING;
        load->status.port = endpoint->server.port;
    } else {
        give_up(load, &error);
    }
}

static void take_greeting(struct load *load)
{
    struct error error;
    enum question next =
        greeting_take(load->question, &load->greeting, &load->endpoint, &load->service, &error);
    load->failures_in_a_row = load->greeting.status ? 0 : load->failures_in_a_row + 1;
    call_close(&load->greeting);
    load->due_ns = next == load->question ? load_now(load) + GREETING_PAUSE_NS : 0;
    load->question = next;
    if (next == GREETING_DONE) {
        load->status.stage = LOAD_IDLE;
        load->status.context = load->service.context;
        TEXT_SET(load->status.model, load->service.model);
    } else if (next == GREETING_FAILED) {
        give_up(load, &error);
    } else if (load->failures_in_a_row == MOST_BROKEN_GREETINGS) {
        fail(&error, "port %u does not answer in plain HTTP", load->status.port);
        give_up(load, &error);
    }
}

static void greet(struct load *load)
{
    while (load->status.stage == LOAD_WAITING) {
        if (load->greeting.connection && load->greeting.has_ended) {
            take_greeting(load);
        } else if (load_now(load) >= load->due_ns && may_send(load)) {
            greeting_ask(load->question, &load->greeting, &load->endpoint);
            load->due_ns = NEVER;
        } else {
            break;
        }
    }
}

static void take_event(void *context, json_object *event)
{
    struct exchange *exchange = context;
    struct load *load = exchange->load;
    struct answer *answer = &load->status.answers.at[exchange->answer];
    uint32_t wanted = exchange->turn.answer_tokens;
    const struct progress progress = protocol_read(&load->service, event, exchange->turn.text,
                                                   wanted - MIN(answer->tokens, wanted));
    uint32_t tokens = MAX(answer->tokens + progress.tokens, MIN(progress.total, wanted));
    if (tokens > answer->tokens) {
        answer->tokens = tokens;
        answer->latest_ns = load_now(load);
        answer->first_ns = answer->first_ns ? answer->first_ns : answer->latest_ns;
    }
    exchange->is_whole |= progress.is_last;
    if (progress.is_error && !exchange->refusal)
        exchange->refusal = json_object_get(event);
}

static void send_turn(struct load *load, const struct turn *turn)
{
    struct exchange *exchange = *LIST_ADD(load->open) = xcalloc(1, sizeof *exchange);
    *exchange = (struct exchange){
        .load = load,
        .call = { .take = take_event, .context = exchange, .client = turn->client },
        .turn = *turn,
        .answer = load->status.answers.count,
    };
    struct evbuffer *body = xcheck(evbuffer_new());
    protocol_write(&load->service, turn, body);
    *LIST_ADD(load->status.answers) = (struct answer){ .id = turn->id, .sent_ns = load_now(load) };
    load->status.sent++;
    call_start(&exchange->call, &load->endpoint, protocol_path(&load->service), body);
    evbuffer_free(body);
}

static void forget_answer(struct load *load, size_t index)
{
    struct answer *answers = load->status.answers.at;
    memmove(answers + index, answers + index + 1,
            (--load->status.answers.count - index) * sizeof *answers);
    FOR_EACH (other, load->open)
        (*other)->answer -= (*other)->answer > index;
}

static void end_exchange(struct load *load, struct exchange *exchange)
{
    struct answer *answer = &load->status.answers.at[exchange->answer];
    answer->ended_ns = load_now(load);
    answer->has_failed = !exchange->is_whole || exchange->refusal;
    if (answer->has_failed) {
        struct error error;
        if (!exchange->refusal)
            exchange->refusal = call_json(&exchange->call);
        protocol_explain(&error, exchange->call.status, exchange->refusal,
                         load->endpoint.settings.key, exchange->turn.text);
        TEXT_SET(load->status.why, error.text);
    }
    load->status.failures += answer->has_failed;
    load->status.answered += !answer->has_failed;
    load->failures_in_a_row = answer->has_failed ? load->failures_in_a_row + 1 : 0;
    script_end_turn(load->script, &exchange->turn, answer->ended_ns, answer->has_failed);
    if (!load->plan.keeps_answers)
        forget_answer(load, exchange->answer);
    close_exchange(exchange);
    load->due_ns = 0;
}

/* A server that has answered before may only find some requests too long. */
static bool is_hopeless(const struct load *load)
{
    unsigned users = load->plan.traffic ? load->plan.traffic->users : 0;
    if (script_is_over(load->script))
        return load->status.failures && !load->status.answered;
    return load->failures_in_a_row >= (users ? users + 2 : 8) * (load->status.answered ? 8 : 1);
}

static void send_requests(struct load *load)
{
    for (size_t i = 0; i < load->open.count;) {
        struct exchange *exchange = load->open.at[i];
        if (!exchange->call.has_ended) {
            i++;
            continue;
        }
        load->open.at[i] = load->open.at[--load->open.count];
        end_exchange(load, exchange);
    }
    if (is_hopeless(load)) {
        struct error error;
        fail(&error, "%s", load->status.why);
        load->status.is_gone = !server_is_there(&load->endpoint.server);
        give_up(load, &error);
    } else if (script_is_over(load->script)) {
        load_stop(load);
    } else if (load_now(load) >= load->due_ns) {
        struct turn turn;
        while (script_next(load->script, load_now(load), &turn, &load->due_ns) && may_send(load))
            send_turn(load, &turn);
        FOR_EACH (exchange, load->open)
            load->due_ns = (*exchange)->call.has_ended ? 0 : load->due_ns;
    }
}

/* Returns how long nothing is due. */
static uint64_t advance(struct load *load)
{
    static void (*const work[LOAD_FAILED + 1])(struct load *) = {
        [LOAD_NO_SERVER] = search,
        [LOAD_WAITING] = greet,
        [LOAD_SENDING] = send_requests,
    };
    if (!work[load->status.stage])
        return NEVER;
    work[load->status.stage](load);
    return load->due_ns - MIN(load_now(load), load->due_ns);
}

void load_run(struct load *load, uint64_t most_ns)
{
    const enum load_stage stage = load->status.stage;
    const uint64_t began = clock_now();
    for (bool is_last = false;;) {
        uint64_t idle_ns = advance(load), spent_ns = clock_now() - began;
        if (is_last || load->status.stage != stage)
            return;
        is_last = spent_ns >= most_ns;
        uint64_t wait_us =
            is_last ? 0 : MIN(MIN(idle_ns, most_ns - spent_ns), NS_PER_S) / NS_PER_US;
        evtimer_add(load->timer, (&(struct timeval){ (time_t)(wait_us / 1000000),
                                                     (suseconds_t)(wait_us % 1000000) }));
        event_base_loop(load->endpoint.events, is_last ? EVLOOP_NONBLOCK : EVLOOP_ONCE);
    }
}
