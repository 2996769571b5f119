#include "model/request.h"

#include <string.h>

#include "util/clock.h"
#include "util/text.h"

const char *const time_part_names[TIME_PARTS] = { "load",   "front",   "queue",  "shared",
                                                  "encode", "prefill", "decode", "other" };
const char *const outcome_names[OUTCOMES] = { "finished", "cancelled", "lost" };

#define PART_OFFSET(type, part) (offsetof(struct type, load_ns) + (part) * sizeof(uint64_t))
_Static_assert(PART_OFFSET(request, TIME_OTHER) == offsetof(struct request, other_ns) &&
                   PART_OFFSET(waits, TIME_OTHER) == offsetof(struct waits, other_ns),
               "a member for each part");

uint64_t request_part(const struct request *request, enum time_part part)
{
    return *(const uint64_t *)((const char *)request + PART_OFFSET(request, part));
}

void request_set_part(struct request *request, enum time_part part, uint64_t ns)
{
    *(uint64_t *)((char *)request + PART_OFFSET(request, part)) = ns;
}

uint64_t waits_part(const struct waits *waits, enum time_part part)
{
    return *(const uint64_t *)((const char *)waits + PART_OFFSET(waits, part));
}

enum time_part request_largest_part(const struct request *request)
{
    enum time_part largest = TIME_PARTS;
    double most = 0;
    for (enum time_part part = 0; part < TIME_PARTS; part++) {
        if (figure(request_part(request, part)) > most) {
            most = figure(request_part(request, part));
            largest = part;
        }
    }
    return largest;
}

double request_seen_ns(const struct request *request)
{
    double ns = 0;
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        ns += or_zero(request_part(request, part));
    return ns;
}

uint64_t request_length_ns(const struct request *request)
{
    return request->total_ns == UNKNOWN ? (uint64_t)fmin(request_seen_ns(request), 0x1p62)
                                        : request->total_ns;
}

double request_progress_pct(const struct request *request)
{
    if (request->first_token_ns != UNKNOWN || request->state == REQUEST_DECODE)
        return 100;
    return 100 * ratio(figure(request->cached_tokens) + figure(request->prompt_tokens),
                       figure(request->sent_tokens) - figure(request->truncated_tokens));
}

bool request_is_running(const struct request *request)
{
    return request->state == REQUEST_PREFILL || request->state == REQUEST_DECODE;
}

static void count_wait(struct histogram *histogram, uint64_t *sum_ns, uint64_t ns)
{
    if (ns == UNKNOWN)
        return;
    histogram->counts[bucket_of(ns / NS_PER_US)]++;
    *sum_ns += ns;
}

void waits_add(struct waits *waits, const struct request *request)
{
    if (request->total_ns == UNKNOWN)
        return;
    waits->count++;
    count_wait(&waits->total, &waits->total_ns, request->total_ns);
    count_wait(&waits->ttft, &waits->ttft_ns, request->ttft_ns);
    if (figure(request->decode_tokens) > 0)
        count_wait(&waits->token, &waits->token_ns, request->decode_ns / request->decode_tokens);
    for (enum time_part part = 0; part < TIME_PARTS; part++)
        *(uint64_t *)((char *)waits + PART_OFFSET(waits, part)) +=
            (uint64_t)or_zero(request_part(request, part));
    if (request->outcome == OUTCOME_CANCELLED) {
        waits->cancelled++;
        waits->wasted_ns += (uint64_t)or_zero(request->model_ns);
    }
    waits->truncated_tokens += (uint64_t)or_zero(request->truncated_tokens);
}

double wait_quantile_ns(const struct histogram *histogram, double fraction)
{
    return histogram_quantile_ns(histogram, fraction) * NS_PER_US;
}

bool address_is_local(const char *address)
{
    return text_starts_with(address, "127.") || strcmp(address, "::1") == 0 ||
           strcmp(address, UNIX_CLIENT) == 0;
}
