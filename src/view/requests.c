#include "view/requests.h"

#include "util/clock.h"
#include "view/tables.h"

/* clang-format off */
static const struct column request_columns[] = {
    FIGURE(request_row, id, request.id, "REQUEST", UNIT_ID, 7, 0, 0, "numbered as they begin"),
    COLUMN(request_row, state, "STATE", UNIT_TEXT, 7, 1, 0, "prefill, decode or done"),
    FIGURE(request_row, queue_ms, request.queue_ns, "QUEUE", UNIT_MILLIS, 7, 1,
           COLUMN_ESTIMATE | COLUMN_OPTIONAL,
           "the wait before its first step, judged from its client's connection"),
    FIGURE(request_row, cached_tokens, request.cached_tokens, "CACHED", UNIT_COUNT, 6, 3,
           COLUMN_SCALED,
           "prompt tokens that were in the cache already"),
    FIGURE(request_row, prompt_tokens, request.prompt_tokens, "PROMPT", UNIT_COUNT, 6, 2,
           COLUMN_SCALED,
           "prompt tokens processed so far"),
    FIGURE(request_row, first_token_ms, request.first_token_ns, "FIRST", UNIT_MILLIS, 7, 1,
           COLUMN_SCALED,
           "from its first step to its first token; its client waited for QUEUE too"),
    FIGURE(request_row, decode_tokens, request.decode_tokens, "TOKENS", UNIT_COUNT, 6, 2,
           COLUMN_SCALED,
           "tokens generated after the first"),
    COLUMN(request_row, decode_per_s, "TOK/s", UNIT_NUMBER, 6, 0, COLUMN_SCALED,
           "the rate that its client gets, by the wall clock"),
    FIGURE(request_row, worst_gap_ms, request.worst_gap_ns, "GAP", UNIT_MILLIS, 7, 4, COLUMN_SCALED,
           "its longest wait from one token to the next"),
    DATA_FIGURE(request_row, context_tokens, request.context_tokens, UNIT_COUNT,
           "the tokens in its context"),
    DATA_FIGURE(request_row, context_size, request.context_size, UNIT_COUNT,
           "the most that fit there"),
    COLUMN(request_row, context_pct, "CONTEXT", UNIT_PERCENT, 7, 5, COLUMN_SCALED,
           "how full its context is"),
    DATA_FIGURE(request_row, drafted, request.drafted, UNIT_COUNT,
           "drafted tokens that the model checked"),
    DATA_FIGURE(request_row, accepted, request.accepted, UNIT_COUNT, "those that it kept"),
    COLUMN(request_row, drafts, "DRAFTED", UNIT_COUNT, 7, 7,
           COLUMN_SHOWN | COLUMN_OPTIONAL | COLUMN_SCALED, "drafted tokens that the model checked"),
    COLUMN(request_row, accepted_pct, "KEPT", UNIT_PERCENT, 6, 6, COLUMN_OPTIONAL | COLUMN_SCALED,
           "the share of drafted tokens that were accepted"),
    COLUMN(request_row, freshness, NULL, UNIT_NUMBER, 0, 0, COLUMN_SHOWN, NULL),
    DATA_COLUMN(request_row, estimated, UNIT_FLAG, "seen in part, or maybe confused with another"),
    { 0 },
};
/* clang-format on */

static struct request_row row_of(const struct request *request)
{
    static const char *const states[] = {
        [REQUEST_PREFILL] = "prefill",
        [REQUEST_DECODE] = "decode",
        [REQUEST_DONE] = "done",
    };
    double id = figure(request->id), drafted = figure(request->drafted);
    return (struct request_row){
        .state = request->state < COUNT_OF(states) ? states[request->state] : NULL,
        .decode_per_s =
            ratio(figure(request->decode_tokens), figure(request->decode_ns) / NS_PER_S),
        .context_pct = 100 * ratio(figure(request->context_tokens), figure(request->context_size)),
        .accepted_pct = 100 * ratio(figure(request->accepted), drafted),
        .drafts = drafted > 0 ? drafted : NAN,
        .freshness = request->state == REQUEST_DONE ? -ratio(1, id) : id,
        .estimated = figure(request->estimated) > 0,
        .request = *request,
    };
}

static void fill_requests(struct table *table, const struct scope *scope)
{
    FOR_EACH (request, scope->delta->requests)
        if ((request->state != REQUEST_DONE || request->ended) &&
            (!scope->request || scope->request == request->id))
            *(struct request_row *)table_add(table) = row_of(request);
}

const struct table_class requests_table = {
    .key = "requests",
    .panel = "request",
    .name_key = "id",
    .row_size = sizeof(struct request_row),
    .columns = request_columns,
    .heading = "Requests",
    .fill = fill_requests,
};
