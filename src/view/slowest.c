#include "view/slowest.h"

static double total_ns(const struct request *request)
{
    return figure(request->total_ns);
}

static double ttft_ns(const struct request *request)
{
    return figure(request->ttft_ns);
}

static double token_ns(const struct request *request)
{
    return ratio(figure(request->decode_ns), figure(request->decode_tokens));
}

static void offer(struct request *places, size_t count, const struct request *request,
                  double (*measure)(const struct request *))
{
    struct request *least = places;
    for (struct request *place = places; place < places + count; place++)
        least = measure(place) < measure(least) ? place : least;
    if (measure(request) > fmax(measure(least), 0))
        *least = *request;
}

void slowest_take(struct slowest *slowest, const struct snapshot *interval)
{
    FOR_EACH (request, interval->requests) {
        if (request->ended != 1 || request->total_ns == UNKNOWN)
            continue;
        offer(slowest->at, SLOWEST_REQUESTS, request, total_ns);
        offer(slowest->at + SLOWEST_REQUESTS, 1, request, ttft_ns);
        offer(slowest->at + SLOWEST_REQUESTS + 1, 1, request, token_ns);
    }
}

void slowest_restore(const struct slowest *slowest, struct snapshot *total)
{
    for (size_t i = 0; i < COUNT_OF(slowest->at); i++) {
        bool is_lost = slowest->at[i].ended;
        FOR_EACH (request, total->requests)
            is_lost &= request->id != slowest->at[i].id;
        if (is_lost)
            *LIST_ADD(total->requests) = slowest->at[i];
    }
    snapshot_sort(total);
}
