#include "app/traffic_choice.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "app/run_list.h"
#include "app/session.h"
#include "app/span.h"
#include "load/parents.h"
#include "util/clock.h"

enum { MOST_REQUESTS = 100000, MOST_TOKENS = 1 << 20, MOST_CLIENTS = 250, NOTABLE_SHARE = 50 };

struct model_requests {
    struct run run;
    LIST_OF(struct seen_request) seen;
};

struct collector {
    LIST_OF(struct model_requests) models;
    LIST_OF(struct client) clients;
    size_t count;
    bool is_too_large;
};

static struct model_requests *model_of(struct collector *collector, const struct run *run)
{
    FOR_EACH (model, collector->models)
        if (is_same_model(&model->run, run, true))
            return model;
    struct model_requests *model = LIST_ADD(collector->models);
    model->run = *run;
    return model;
}

static uint32_t client_of(struct collector *collector, const struct request *request)
{
    uint32_t number = 0;
    FOR_EACH (client, collector->clients) {
        if (number + 1 == MOST_CLIENTS || (strcmp(client->address, request->client) == 0 &&
                                           strcmp(client->process, request->client_process) == 0))
            return number;
        number++;
    }
    struct client *client = LIST_ADD(collector->clients);
    memcpy(client->address, request->client, sizeof client->address);
    memcpy(client->process, request->client_process, sizeof client->process);
    return number;
}

static void take_request(struct collector *collector, const struct run *run,
                         const struct request *request)
{
    /* It had no step, or began before the recording. */
    if (request->prompt_tokens == UNKNOWN || request->cached_tokens == UNKNOWN ||
        !request->prompt_tokens || request->wall_ns == UNKNOWN || collector->is_too_large)
        return;
    double prompt = figure(request->cached_tokens) + figure(request->prompt_tokens);
    double answer = or_zero(request->decode_tokens) + 1; /* the prompt's step gives the first */
    collector->is_too_large = ++collector->count > MOST_REQUESTS || prompt + answer > MOST_TOKENS ||
                              collector->models.count > MOST_ENGINE_INDEXES;
    if (collector->is_too_large)
        return;
    uint64_t start_ns = MIN(request->arrived_ns, request->began_ns);
    double shared = fmax(figure(request->cached_tokens), or_zero(request->same_until));
    struct model_requests *model = model_of(collector, run);
    *LIST_ADD(model->seen) = (struct seen_request){
        .arrived_ns = request->wall_ns,
        .began_ns = request->wall_ns + request->began_ns - start_ns,
        .ended_ns = request->wall_ns + request->latest_ns - start_ns,
        .prompt_tokens = (uint32_t)prompt,
        .answer_tokens = (uint32_t)answer,
        .shared_tokens = (uint32_t)fmin(shared, prompt),
        .client = client_of(collector, request),
    };
}

/* Each request once: as it ends, or as far as it had come when the recording did. */
static void take_lifetime(void *context, const struct lifetime *lifetime)
{
    if (lifetime->event == LIFETIME_INTERVAL) {
        FOR_EACH (request, lifetime->interval.requests)
            if (request->ended == 1)
                take_request(context, &lifetime->latest.run, request);
    } else if (lifetime->event == LIFETIME_END) {
        FOR_EACH (request, lifetime->latest.requests)
            if (request->ended != 1)
                take_request(context, &lifetime->latest.run, request);
    }
}

static bool collect(struct collector *collector, const struct past *past)
{
    const struct options options = { .replay = past->history->name,
                                     .past = *past,
                                     .format = FORMAT_NONE };
    struct session session;
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    if (!session_open(&session, &options, NULL))
        return false;
    session.consumer = (struct lifetime_consumer){ take_lifetime, collector };
    enum session_event event = session_run(&session, NEVER, &collector->is_too_large);
    int status = session_close(&session);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    return status == EXIT_SUCCESS && event != SESSION_QUIT;
}

static bool plan(const struct collector *collector, const char *name, struct traffic *traffic)
{
    if (collector->is_too_large) {
        complain("--load takes at most %d requests, of %d tokens each, and %s has more: choose a "
                 "span with --from and --to",
                 MOST_REQUESTS, MOST_TOKENS, name);
        return false;
    }
    if (!collector->count) {
        complain("%s has no requests for --load to send: the engine was idle, or not probed", name);
        return false;
    }
    const struct model_requests *busiest = collector->models.at;
    FOR_EACH (model, collector->models)
        busiest = model->seen.count > busiest->seen.count ? model : busiest;
    if (collector->models.count > 1)
        complain("%s has %zu models: --load sends the %zu requests of the busiest, %s", name,
                 collector->models.count, busiest->seen.count, run_title(&busiest->run));
    uint64_t anew = parents_choose(busiest->seen.at, busiest->seen.count, traffic), read = 0;
    FOR_EACH (request, busiest->seen)
        read += request->prompt_tokens - request->shared_tokens;
    if (anew > read / NOTABLE_SHARE)
        complain("%" PRIu64 " tokens were cached before %s begins, and will be read anew", anew,
                 name);
    return true;
}

int traffic_read(const struct options *options, struct traffic *traffic)
{
    const struct load_choice *load = &options->load;
    struct history *history = span_open_history(load->recording, load->span.from || load->span.to);
    struct collector collector = { 0 };
    struct past past;
    *traffic = (struct traffic){ 0 };
    int status = history ? span_choose(history, NULL, load->span, &past) : EXIT_FAILURE;
    if (status == EXIT_SUCCESS &&
        !(collect(&collector, &past) && plan(&collector, history->name, traffic)))
        status = EXIT_FAILURE;
    FOR_EACH (model, collector.models)
        LIST_FREE(model->seen);
    LIST_FREE(collector.models);
    LIST_FREE(collector.clients);
    history_close(history);
    return status;
}
