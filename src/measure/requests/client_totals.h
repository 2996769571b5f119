/* What each client has asked of the engine, and what that did to the others. */
#pragma once

#include "model/request.h"
#include "util/list.h"

struct client_total {
    struct client client;
    uint64_t last_end_ns; /* of its latest wait */
};

typedef LIST_OF(struct client_total) client_totals;

/* The row of the request's client. Past a limit, newcomers share one. Rows may move. */
struct client_total *client_totals_find(client_totals *totals, const struct request *request);

/* One that has not ended counts only as open. */
void client_totals_add(client_totals *totals, const struct request *request);

/* One request has waited so long behind the other. */
void client_totals_add_holdup(client_totals *totals, const struct request *waiter,
                              const struct request *holder, uint64_t ns);
