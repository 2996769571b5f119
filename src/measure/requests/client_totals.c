#include "measure/requests/client_totals.h"

#include <string.h>

#include "util/text.h"

enum { MOST_CLIENTS = 256 };

static bool is_clients(const struct client *client, const struct request *request)
{
    return strcmp(client->address, request->client) == 0 &&
           strcmp(client->process, request->client_process) == 0;
}

struct client_total *client_totals_find(client_totals *totals, const struct request *request)
{
    FOR_EACH (total, *totals)
        if (is_clients(&total->client, request) || total == totals->at + MOST_CLIENTS)
            return total;
    bool has_room = totals->count < MOST_CLIENTS;
    struct client_total *total = LIST_ADD(*totals);
    TEXT_SET(total->client.address, has_room ? request->client : OTHER_CLIENTS);
    TEXT_SET(total->client.process, has_room ? request->client_process : "");
    return total;
}

void client_totals_add(client_totals *totals, const struct request *request)
{
    if (!request->client[0])
        return;
    struct client *client = &client_totals_find(totals, request)->client;
    if (!request->ended) {
        client->open++;
        return;
    }
    client->requests++;
    client->cancelled += request->outcome == OUTCOME_CANCELLED;
    client->prompt_tokens += (uint64_t)or_zero(request->prompt_tokens);
    client->decode_tokens += (uint64_t)or_zero(request->decode_tokens);
    client->model_ns += request->model_ns;
}

void client_totals_add_holdup(client_totals *totals, const struct request *waiter,
                              const struct request *holder, uint64_t ns)
{
    if (!waiter->ended || !waiter->client[0] || !holder->client[0] ||
        is_clients(&client_totals_find(totals, waiter)->client, holder))
        return;
    client_totals_find(totals, waiter)->client.waited_ns += ns;
    client_totals_find(totals, holder)->client.caused_ns += ns;
}
