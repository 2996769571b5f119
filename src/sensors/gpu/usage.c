#include "sensors/gpu/usage.h"

#include <string.h>

#include "util/clock.h"
#include "util/text.h"

enum { MAX_ROWS = 64 };

/* Null if there is none. */
static struct drm_client *find_client(const client_list *clients, const struct drm_client *like)
{
    FOR_EACH (client, *clients)
        if (client->id == like->id && strcmp(client->device, like->device) == 0 &&
            strcmp(client->driver, like->driver) == 0)
            return client;
    return NULL;
}

/* Several descriptors may stand for one client. */
static void read_clients(struct drm_usage *usage)
{
    FOR_EACH (fd, usage->infos) {
        char text[4096];
        struct drm_client client;
        if (sensor_text(*fd, text, sizeof text) && drm_parse(text, &client) &&
            !find_client(&usage->clients, &client))
            *LIST_ADD(usage->clients) = client;
    }
}

/* A driver's totals may dip for a moment, and then the larger value stands. */
static double advance(uint64_t *now, uint64_t before)
{
    uint64_t growth = sensor_growth(&before, *now);
    *now = before;
    return (double)growth;
}

static uint64_t busy_since(struct drm_unit *unit, const struct drm_unit *before, uint64_t span_ns)
{
    double ns = advance(&unit->busy_ns, before->busy_ns);
    double cycles = advance(&unit->cycles, before->cycles);
    double total_cycles = advance(&unit->total_cycles, before->total_cycles);
    if (unit->busy_ns == UNKNOWN)
        ns = unit->total_cycles != UNKNOWN ? ratio(cycles, total_cycles) * (double)span_ns
                                           : ratio(cycles, figure(unit->top_hz)) * NS_PER_S;
    ns = ratio(ns, figure(unit->capacity));
    return ns > 0 ? (uint64_t)fmin(ns, (double)span_ns) : 0;
}

static void add_to_row(struct drm_usage *usage, const struct drm_client *client, const char *part,
                       bool is_busy, uint64_t amount)
{
    struct reading blank = { .level = is_busy ? UNKNOWN : 0, .count = is_busy ? 0 : UNKNOWN };
    TEXT_FORMAT(blank.name, "%s %s%s%s %s", client->driver, client->device,
                client->device[0] ? " " : "", part, is_busy ? "busy" : "resident");
    TEXT_SET(blank.unit, is_busy ? "ns" : "bytes");
    struct reading *found = NULL;
    FOR_EACH (row, usage->rows)
        if (strcmp(row->name, blank.name) == 0)
            found = row;
    /* Drivers list many parts that an engine never uses. */
    if (!found && amount && usage->rows.count < MAX_ROWS) {
        found = LIST_ADD(usage->rows);
        *found = blank;
    }
    if (found && strcmp(found->unit, blank.unit) == 0)
        *(is_busy ? &found->count : &found->level) += amount;
}

static void add_known(double *sum, double value)
{
    if (!isnan(value))
        *sum = fmax(*sum, 0) + value;
}

static void account(struct drm_usage *usage, struct drm_client *client, struct drm_client *earlier,
                    uint64_t span_ns, struct drm_share *share)
{
    double busiest = NAN;
    for (struct drm_unit *unit = client->units; unit < client->units + client->count; unit++) {
        const struct drm_unit *before = earlier ? drm_unit(earlier, unit->name) : NULL;
        uint64_t busy_ns = before ? busy_since(unit, before, span_ns) : 0;
        if (before)
            add_to_row(usage, client, unit->name, true, busy_ns);
        if (unit->busy_ns != UNKNOWN || unit->cycles != UNKNOWN)
            busiest = fmax(busiest, before ? ratio((double)busy_ns, (double)span_ns) : 0);
        if (unit->resident_bytes != UNKNOWN)
            add_to_row(usage, client, unit->name, false, unit->resident_bytes);
        add_known(&share->bytes, figure(unit->resident_bytes));
    }
    add_known(&share->busy, busiest);
}

struct drm_share drm_usage_read(struct drm_usage *usage, uint64_t now_ns)
{
    struct drm_share share = { NAN, NAN };
    client_list earlier = usage->clients;
    usage->clients = (client_list){ 0 };
    read_clients(usage);
    FOR_EACH (row, usage->rows)
        if (row->level != UNKNOWN)
            row->level = 0;
    FOR_EACH (client, usage->clients)
        account(usage, client, find_client(&earlier, client), now_ns - usage->last_ns, &share);
    LIST_FREE(earlier);
    usage->last_ns = now_ns;
    if (share.busy > 1)
        share.busy = 1;
    return share;
}

/* Two devices that are not on PCI may have rows of one name. */
void drm_usage_add_readings(const struct drm_usage *usage, struct snapshot *snapshot)
{
    FOR_EACH (row, usage->rows) {
        if (row->level != UNKNOWN && !usage->clients.count)
            continue;
        struct reading *same = NULL;
        FOR_EACH (other, snapshot->readings)
            if (strcmp(other->name, row->name) == 0)
                same = other;
        if (!same)
            *LIST_ADD(snapshot->readings) = *row;
        else if (row->level == UNKNOWN)
            same->count += row->count;
        else
            same->level += row->level;
    }
}

void drm_usage_free(struct drm_usage *usage)
{
    sensor_close_all(&usage->infos);
    LIST_FREE(usage->clients);
    LIST_FREE(usage->rows);
}
