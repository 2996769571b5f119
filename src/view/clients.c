/* Who uses the server. */
#include "view/tables.h"

struct client_row {
    struct client client;
    double share_pct;
};

/* clang-format off */
static const struct column client_columns[] = {
    FIGURE(client_row, client, client.address, "CLIENT", UNIT_TEXT, 9, 0, 0,
           "its address, or unix for a Unix socket"),
    FIGURE(client_row, client_process, client.process, "PROCESS", UNIT_TEXT, 7, 2, COLUMN_OPTIONAL,
           "the program, if it runs on the same machine"),
    FIGURE(client_row, requests, client.requests, "REQUESTS", UNIT_COUNT, 6, 1, 0, "that have ended"),
    FIGURE(client_row, open, client.open, "OPEN", UNIT_COUNT, 4, 5, 0,
           "those that wait or run now; the other figures count them when they end"),
    FIGURE(client_row, cancelled, client.cancelled, "CANCELLED", UNIT_COUNT, 6, 8, 0,
           "those that it gave up on"),
    FIGURE(client_row, prompt_tokens, client.prompt_tokens, "PROMPT", UNIT_COUNT, 6, 6, 0,
           "prompt tokens processed for it"),
    FIGURE(client_row, decode_tokens, client.decode_tokens, "TOKENS", UNIT_COUNT, 6, 6, 0,
           "tokens generated for it"),
    FIGURE(client_row, model_ms, client.model_ns, "MODEL", UNIT_MILLIS, 6, 4, 0,
           "the model's time that went into its requests"),
    COLUMN(client_row, share_pct, "SHARE", UNIT_PERCENT, 5, 0, COLUMN_BAR,
           "of the model's time for all clients"),
    FIGURE(client_row, waited_ms, client.waited_ns, "WAITED", UNIT_MILLIS, 6, 3, 0,
           "how long its requests were held up by other clients"),
    FIGURE(client_row, caused_ms, client.caused_ns, "CAUSED", UNIT_MILLIS, 6, 0, 0,
           "how long it held up the requests of other clients"),
    { 0 },
};
/* clang-format on */

static void fill_clients(struct table *table, const struct scope *scope)
{
    double all_ns = 0;
    FOR_EACH (client, scope->delta->clients)
        all_ns += or_zero(client->model_ns);
    FOR_EACH (client, scope->delta->clients)
        if (client->requests || client->open || client->caused_ns)
            *(struct client_row *)table_add(table) =
                (struct client_row){ *client, 100 * ratio(figure(client->model_ns), all_ns) };
}

const struct table_class clients_table = {
    .key = "clients",
    .panel = "client",
    .name_key = "client",
    .sort_key = "share_pct",
    .row_size = sizeof(struct client_row),
    .columns = client_columns,
    .heading = "Clients",
    .fill = fill_clients,
};
