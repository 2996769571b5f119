#include "view/requests.h"

#include <inttypes.h>
#include <string.h>

#include "util/clock.h"
#include "util/text.h"
#include "view/format.h"
#include "view/tables.h"

#define SHOWN_TEXT(member, title, width, rank, flags, help)                                        \
    COLUMN(request_row, member, title, UNIT_TEXT, width, rank, COLUMN_SHOWN | (flags), help)
#define TIME(key, member, help) DATA_FIGURE(request_row, key, request.member, UNIT_MILLIS, help)

enum { ORIGIN_COLUMNS = 7 };

/* clang-format off */
static const struct column columns[] = {
    COLUMN(past_request_row, key, NULL, UNIT_TEXT, 0, 0, COLUMN_SHOWN, NULL), /* for table_find */
    COLUMN(past_request_row, date, "ARRIVED", UNIT_TEXT, 19, 0, COLUMN_SHOWN,
           "when it arrived or, if that was not seen, when it began"),
    FIGURE(past_request_row, host, origin.host, "HOST", UNIT_TEXT, 8, 5, COLUMN_OPTIONAL,
           "its engine's machine"),
    FIGURE(past_request_row, model, origin.model, "MODEL", UNIT_TEXT, 12, 4, COLUMN_OPTIONAL,
           "its engine's model"),
    DATA_FIGURE(past_request_row, pid, origin.pid, UNIT_ID, "its engine's process"),
    DATA_COLUMN(past_request_row, ended, UNIT_TEXT, "the end of its last interval, in UTC"),
    COLUMN(past_request_row, seen_ms, "SEEN", UNIT_MILLIS, 7, 1, COLUMN_OPTIONAL,
           "the part of its time that was seen, if its arrival was not"),

    /* The table of a delta has those from here on. */
    [ORIGIN_COLUMNS] =
    FIGURE(request_row, id, request.id, "REQUEST", UNIT_ID, 7, 0, 0, "numbered as they arrive"),
    DATA_COLUMN(request_row, state, UNIT_TEXT, "waiting, prefill, decode, sending or done"),
    DATA_COLUMN(request_row, outcome, UNIT_TEXT, "finished, cancelled or lost"),
    DATA_FIGURE(request_row, client, request.client, UNIT_TEXT, "its address"),
    DATA_FIGURE(request_row, client_process, request.client_process, UNIT_TEXT, "its program"),
    DATA_COLUMN(request_row, arrived, UNIT_TEXT, "in UTC"),
    SHOWN_TEXT(who, "CLIENT", 9, 2, COLUMN_OPTIONAL, "its address, or a local client's program"),
    SHOWN_TEXT(at, "AT", 8, 6, COLUMN_OPTIONAL,
               "when it arrived or, if that was not seen, when it began"),
    FIGURE(request_row, total_ms, request.total_ns, "TOTAL", UNIT_MILLIS, 7, 0,
           COLUMN_SEEN | COLUMN_SCALED, "from its arrival to the end of its answer, or to now"),
    SHOWN_TEXT(cause, "TIME WENT TO", 9, 0, COLUMN_OPTIONAL | COLUMN_BAR | COLUMN_PARTS,
               "the largest part of its time, or the request that it waited behind"),
    SHOWN_TEXT(status, "STATE", 9, 0, COLUMN_SPILLS,
               "waiting, prefill or how far that has come, decode, sending, done, cancelled or lost"),
    FIGURE(request_row, ttft_ms, request.ttft_ns, "TTFT", UNIT_MILLIS, 7, 3,
           COLUMN_SEEN | COLUMN_SCALED, "the time to first token, from its arrival"),
    COLUMN(request_row, decode_per_s, "TOK/s", UNIT_NUMBER, 5, 3, COLUMN_SCALED,
           "the rate that its client gets, by the wall clock"),
    FIGURE(request_row, cached_tokens, request.cached_tokens, "CACHED", UNIT_COUNT, 6, 8,
           COLUMN_SCALED,
           "prompt tokens that were in the cache already"),
    FIGURE(request_row, prompt_tokens, request.prompt_tokens, "PROMPT", UNIT_COUNT, 6, 7,
           COLUMN_SCALED,
           "prompt tokens processed so far"),
    COLUMN(request_row, dropped, "CUT", UNIT_COUNT, 5, 4,
           COLUMN_SHOWN | COLUMN_OPTIONAL | COLUMN_SCALED,
           "prompt tokens that were truncated, so that the model never saw them"),
    FIGURE(request_row, decode_tokens, request.decode_tokens, "TOKENS", UNIT_COUNT, 6, 7,
           COLUMN_SCALED,
           "tokens generated after the first"),
    FIGURE(request_row, queue_ms, request.queue_ns, "QUEUE", UNIT_MILLIS, 7, 9,
           COLUMN_OPTIONAL | COLUMN_SCALED | COLUMN_UNSEEN,
           "its wait for a slot, or for a step under way"),
    FIGURE(request_row, first_token_ms, request.first_token_ns, "FIRST", UNIT_MILLIS, 7, 9,
           COLUMN_SCALED,
           "from its first step to its first token"),
    FIGURE(request_row, worst_gap_ms, request.worst_gap_ns, "GAP", UNIT_MILLIS, 7, 8, COLUMN_SCALED,
           "its longest wait from one token to the next"),
    TIME(load_ms, load_ns, "the model was being loaded or woken"),
    TIME(front_ms, front_ns, "work before the model"),
    TIME(shared_ms, shared_ns, "the steps went to other requests' prompts"),
    TIME(encode_ms, encode_ns, "its images or sound"),
    TIME(prefill_ms, prefill_ns, "its prompt"),
    TIME(decode_ms, answer_ns, "its answer"),
    TIME(other_ms, other_ns, "anything else"),
    DATA_COLUMN(request_row, largest_part, UNIT_TEXT, "of the eight"),
    DATA_FIGURE(request_row, behind, request.behind, UNIT_ID, "the one that held it up longest"),
    TIME(model_ms, model_ns, "its share of the model's steps"),
    TIME(pause_ms, pause_ns, "for which the engine idled since its client's last answer"),
    TIME(unread_ms, unread_ns, "for which its answer waited for its client"),
    DATA_FIGURE(request_row, sent_tokens, request.sent_tokens, UNIT_COUNT, "of its whole prompt"),
    DATA_FIGURE(request_row, truncated_tokens, request.truncated_tokens, UNIT_COUNT,
           "those that the model never saw"),
    DATA_COLUMN(request_row, progress_pct, UNIT_PERCENT, "how much of its prompt has been read"),
    TIME(eta_ms, eta_ns, "until its prompt is read: an estimate"),
    DATA_FIGURE(request_row, context_tokens, request.context_tokens, UNIT_COUNT,
           "the tokens in its context"),
    DATA_FIGURE(request_row, context_size, request.context_size, UNIT_COUNT,
           "the most that fit there"),
    COLUMN(request_row, context_pct, "CONTEXT", UNIT_PERCENT, 7, 10, COLUMN_SCALED,
           "how full its context is"),
    DATA_FIGURE(request_row, drafted, request.drafted, UNIT_COUNT,
           "drafted tokens that the model checked"),
    DATA_FIGURE(request_row, accepted, request.accepted, UNIT_COUNT, "those that it kept"),
    COLUMN(request_row, drafts, "DRAFTED", UNIT_COUNT, 7, 10,
           COLUMN_SHOWN | COLUMN_OPTIONAL | COLUMN_SCALED, "drafted tokens that the model checked"),
    COLUMN(request_row, accepted_pct, "KEPT", UNIT_PERCENT, 6, 7, COLUMN_OPTIONAL | COLUMN_SCALED,
           "the share of drafted tokens that were accepted"),
    COLUMN(request_row, freshness, NULL, UNIT_NUMBER, 0, 0, COLUMN_SHOWN, NULL),
    COLUMN(request_row, unseen, NULL, UNIT_FLAG, 0, 0, COLUMN_SHOWN, NULL),
    DATA_COLUMN(request_row, estimated, UNIT_FLAG, "seen in part, or maybe confused with another"),
    { 0 },
};
/* clang-format on */

/* A long address keeps its end, in which those of one network differ. */
static void name_client(struct request_row *row)
{
    const char *address = row->request.client, *process = row->request.client_process;
    size_t length = strlen(address);
    bool says_little = strcmp(address, "127.0.0.1") == 0 ||
                       (address_is_local(address) && !text_starts_with(address, "127."));
    if (process[0] && says_little)
        TEXT_SET(row->who, process);
    else if (length < sizeof row->who)
        TEXT_SET(row->who, address);
    else
        TEXT_FORMAT(row->who, "%.4s..%s", address, address + length - 9);
}

static void name_cause(struct request_row *row)
{
    const struct request *request = &row->request;
    enum time_part part = request_largest_part(request);
    /* A queue that is the only part known need not be the largest. */
    if (part == TIME_PARTS || (row->unseen && request->prefill_ns == UNKNOWN))
        return;
    row->largest_part = time_part_names[part];
    if ((part == TIME_QUEUE || part == TIME_SHARED) && request->behind != UNKNOWN)
        TEXT_FORMAT(row->cause, "behind %s", format_short(figure(request->behind), UNIT_ID).text);
    else
        TEXT_SET(row->cause, row->largest_part);
}

static void name_status(struct request_row *row)
{
    const struct request *request = &row->request;
    bool has_failed = row->outcome && request->outcome != OUTCOME_FINISHED;
    TEXT_SET(row->status, has_failed ? row->outcome : row->state ? row->state : "");
    if (has_failed || request->state != REQUEST_PREFILL || !(row->progress_pct < 100))
        return;
    double tokens = figure(request->sent_tokens) - or_zero(request->truncated_tokens);
    TEXT_FORMAT(row->status, "%.0f%% of %s", floor(row->progress_pct),
                format_short(tokens, UNIT_COUNT).text);
    if (request->eta_ns != UNKNOWN)
        TEXT_FORMAT(row->status, "%s, ~%.0fs left", row->status,
                    ceil(figure(request->eta_ns) / NS_PER_S));
}

/* Those under way go by the longest that their clients have had to wait for a token. */
static double freshness_of(const struct request *request)
{
    if (request->state == REQUEST_DONE)
        return -ratio(1, figure(request->id));
    if (request->outcome == OUTCOME_CANCELLED) /* the engine has yet to let go, but nobody waits */
        return 0;
    double first_ns = request->first_token_ns == UNKNOWN
                          ? request_seen_ns(request)
                          : fmax(figure(request->ttft_ns), figure(request->first_token_ns));
    double seconds = fmax(first_ns, or_zero(request->worst_gap_ns)) / NS_PER_S;
    return (request->state == REQUEST_WAITING) + seconds / (1 + seconds);
}

static void fill_row(struct request_row *row, const struct request *request)
{
    static const char *const states[] = {
        [REQUEST_WAITING] = "waiting", [REQUEST_PREFILL] = "prefill", [REQUEST_DECODE] = "decode",
        [REQUEST_SENDING] = "sending", [REQUEST_DONE] = "done",
    };
    double drafted = figure(request->drafted), truncated = figure(request->truncated_tokens);
    *row = (struct request_row){
        .request = *request,
        .state = request->state < COUNT_OF(states) ? states[request->state] : NULL,
        .outcome = request->outcome < OUTCOMES ? outcome_names[request->outcome] : NULL,
        .decode_per_s =
            ratio(figure(request->decode_tokens), figure(request->decode_ns) / NS_PER_S),
        .context_pct = 100 * ratio(figure(request->context_tokens), figure(request->context_size)),
        .accepted_pct = 100 * ratio(figure(request->accepted), drafted),
        .progress_pct = request_progress_pct(request),
        .estimated = figure(request->estimated) > 0,
        .drafts = drafted > 0 ? drafted : NAN,
        .dropped = truncated > 0 ? truncated : NAN,
        .freshness = freshness_of(request),
        .unseen = request->total_ns == UNKNOWN,
    };
    TEXT_SET(row->arrived, format_time(row->unseen ? UNKNOWN : request->wall_ns).text);
    name_client(row);
    name_cause(row);
    name_status(row);
}

static void fill_requests(struct table *table, const struct scope *scope)
{
    bool has_dates = false;
    FOR_EACH (request, scope->delta->requests) {
        if ((request->state != REQUEST_DONE || request->ended) &&
            (!scope->request || scope->request == request->id)) {
            fill_row(table_add(table), request);
            has_dates = has_dates || scope_needs_date(scope, request->wall_ns);
        }
    }
    for (size_t i = 0; i < table->rows.count; i++) {
        struct request_row *row = table_row(table, i);
        TEXT_SET(row->at, (has_dates ? format_date : format_clock)(row->request.wall_ns,
                                                                   scope->is_local_time)
                              .text);
    }
}

const struct table_class requests_table = {
    .key = "requests",
    .panel = "request",
    .name_key = "id",
    .row_size = sizeof(struct request_row),
    .columns = columns + ORIGIN_COLUMNS,
    .heading = "Requests",
    .fill = fill_requests,
};

void past_requests_fill(struct table *table, const past_request_list *requests)
{
    table->rows.count = 0;
    FOR_EACH (past, *requests) {
        struct past_request_row *row = table_add(table);
        fill_row(&row->row, &past->request);
        row->origin = past->origin;
        row->seen_ms = row->row.unseen ? request_seen_ns(&past->request) / NS_PER_MS : NAN;
        TEXT_SET(row->ended, format_time(past->origin.end_wall_ns).text);
        TEXT_SET(row->date, format_date(past->request.wall_ns, true).text);
        TEXT_FORMAT(row->key, "%" PRIu64 " %" PRIu64 " %" PRIu64, past->origin.position_ns,
                    past->origin.engine_index, past->request.id);
    }
}

const struct table_class past_requests_table = {
    .key = "requests",
    .panel = "request",
    .name_key = "id",
    .row_size = sizeof(struct past_request_row),
    .columns = columns,
    .heading = "Slowest requests",
};
