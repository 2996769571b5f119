#include "source/fleet.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "source/remote/remote.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

struct device {
    struct source *source;
    char name[sizeof((struct run *)0)->host];
    const char *link; /* what its engines report while it has no figures to give, or null */
    int fd;           /* that is in our epoll set */
    bool has_ended, has_reported; /* the second: since the last interval that ended for all */
};

/* Maps one of our engine indexes to one of a device. */
struct fleet_engine {
    struct device *device;
    size_t own_index;
    uint64_t generation;
    bool is_present, has_link_news;
};

struct fleet {
    struct source source;
    LIST_OF(struct device) devices;
    LIST_OF(struct fleet_engine) entries;
    size_t turn, focus;
    bool has_failed;
};

static struct fleet_engine *entry_for(struct fleet *fleet, struct device *device, size_t own_index)
{
    FOR_EACH (entry, fleet->entries)
        if (entry->device == device && entry->own_index == own_index)
            return entry;
    if (fleet->entries.count == MOST_ENGINE_INDEXES)
        return NULL;
    *LIST_ADD(fleet->entries) = (struct fleet_engine){ device, own_index, .generation = UNKNOWN };
    return &fleet->entries.at[fleet->entries.count - 1];
}

static bool is_any_present(const struct fleet *fleet)
{
    FOR_EACH (entry, fleet->entries)
        if (entry->is_present)
            return true;
    return false;
}

/* An interval is over when every device that has an engine has reported, or one has twice. */
static bool ends_interval(struct fleet *fleet, struct device *reporter)
{
    bool is_second = reporter->has_reported, is_awaited = false;
    reporter->has_reported = true;
    FOR_EACH (entry, fleet->entries)
        is_awaited |= entry->is_present && !entry->device->has_reported;
    if (is_awaited && !is_second)
        return false;
    FOR_EACH (device, fleet->devices)
        device->has_reported = is_awaited && device == reporter;
    return true;
}

static void adopt(struct fleet *fleet, struct fleet_engine *entry, struct run *run)
{
    bool is_report = run->state != RUN_WAITING && run->generation == entry->generation;
    entry->generation = run->generation;
    entry->is_present = run_is_present(run);
    run->engine_index = (uint64_t)(entry - fleet->entries.at);
    TEXT_SET(run->host, entry->device->name);
    run->is_partial = is_report ? run->is_partial == 1 || !ends_interval(fleet, entry->device)
                                : is_any_present(fleet);
}

static bool tell_of_link(struct fleet *fleet, struct snapshot *snapshot)
{
    FOR_EACH (entry, fleet->entries) {
        if (!entry->has_link_news)
            continue;
        entry->has_link_news = false;
        snapshot_clear(snapshot);
        snapshot->run.elapsed_ns = clock_now();
        snapshot->run.wall_ns = clock_read(CLOCK_REALTIME);
        snapshot->run.state = RUN_WAITING;
        TEXT_SET(snapshot->run.link, entry->device->link);
        adopt(fleet, entry, &snapshot->run);
        return true;
    }
    return false;
}

static void follow_descriptor(struct fleet *fleet, struct device *device)
{
    int fd = device->has_ended ? -1 : device->source->fd;
    if (fd != device->fd && device->fd >= 0)
        epoll_ctl(fleet->source.fd, EPOLL_CTL_DEL, device->fd, NULL);
    if (fd != device->fd && fd >= 0)
        epoll_ctl(fleet->source.fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN });
    device->fd = fd;
}

static void give_up(struct fleet *fleet, struct device *device, const struct error *error)
{
    TEXT_SET(device->source->warning, error->text);
    device->link = "lost";
    fleet->has_failed = true;
    FOR_EACH (entry, fleet->entries)
        entry->has_link_news |= entry->device == device && (entry->is_present || !entry->own_index);
}

static bool poll_device(struct fleet *fleet, struct device *device, struct snapshot *snapshot)
{
    struct error error;
    enum source_result result = device->source->class->poll(device->source, snapshot, &error);
    device->has_ended = result == SOURCE_END || result == SOURCE_FAILED;
    follow_descriptor(fleet, device);
    if (result == SOURCE_FAILED)
        give_up(fleet, device, &error);
    if (result != SOURCE_SNAPSHOT)
        return false;
    struct fleet_engine *entry = entry_for(fleet, device, run_engine_index(&snapshot->run));
    if (entry)
        adopt(fleet, entry, &snapshot->run);
    else
        TEXT_FORMAT(device->source->warning, "%s: only %d engines are shown in all", device->name,
                    MOST_ENGINE_INDEXES);
    return entry;
}

/* Returns whether any device has more to say. */
static bool settle(struct fleet *fleet)
{
    struct source *source = &fleet->source;
    bool goes_on = false;
    source->deadline_ns = NEVER;
    source->status[0] = '\0';
    FOR_EACH (device, fleet->devices) {
        struct source *own = device->source;
        if (own->warning[0] && !source->warning[0]) {
            TEXT_SET(source->warning, own->warning);
            own->warning[0] = '\0';
        }
        if (!device->has_ended)
            source->deadline_ns = MIN(source->deadline_ns, own->deadline_ns);
        if (own->warning[0])
            source->deadline_ns = 0;
        if (!device->has_ended && strcmp(own->status, device->name) != 0)
            TEXT_SET(source->status, own->status);
        goes_on |= !device->has_ended || own->warning[0];
    }
    if (!source->status[0])
        TEXT_FORMAT(source->status, "%zu devices", fleet->devices.count);
    return goes_on;
}

static enum source_result poll_fleet(struct source *source, struct snapshot *snapshot,
                                     struct error *error)
{
    struct fleet *fleet = (struct fleet *)source;
    bool has_snapshot = tell_of_link(fleet, snapshot);
    (void)error; /* one device's failure is a warning, and the exit status */
    for (size_t i = 0; i < fleet->devices.count && !has_snapshot; i++) {
        struct device *device = &fleet->devices.at[fleet->turn++ % fleet->devices.count];
        if (!device->has_ended && !device->source->warning[0])
            has_snapshot = poll_device(fleet, device, snapshot) || tell_of_link(fleet, snapshot);
    }
    bool goes_on = settle(fleet);
    return has_snapshot ? SOURCE_SNAPSHOT : goes_on ? SOURCE_NOTHING : SOURCE_END;
}

static void control_fleet(struct source *source, struct control control)
{
    struct fleet *fleet = (struct fleet *)source;
    if (control.kind == CONTROL_FOCUS && (uint64_t)control.value < fleet->entries.count)
        fleet->focus = (size_t)control.value;
    const struct fleet_engine *focus = &fleet->entries.at[fleet->focus];
    bool names_process = control.kind == CONTROL_PICK || control.kind == CONTROL_INJECT;
    FOR_EACH (device, fleet->devices) {
        if (control.kind == CONTROL_FOCUS)
            control.value = device == focus->device ? (int64_t)focus->own_index : -1;
        if (!device->has_ended && (!names_process || device == focus->device))
            device->source->class->control(device->source, control);
    }
    source->deadline_ns = 0;
}

static size_t read_log(struct source *source, char *bytes, size_t size)
{
    FOR_EACH (device, ((struct fleet *)source)->devices) {
        size_t got = device->source->class->read_log(device->source, bytes, size);
        if (got)
            return got;
    }
    return 0;
}

static void finish_fleet(struct source *source)
{
    control_fleet(source, (struct control){ .kind = CONTROL_STOP });
    FOR_EACH (device, ((struct fleet *)source)->devices)
        device->source->class->finish(device->source);
}

static int close_fleet(struct source *source)
{
    struct fleet *fleet = (struct fleet *)source;
    int status = 0;
    FOR_EACH (device, fleet->devices) {
        int own = device->source->class->close(device->source);
        status = status ? status : own;
    }
    status = status ? status : fleet->has_failed;
    file_close(&source->fd);
    LIST_FREE(fleet->devices);
    LIST_FREE(fleet->entries);
    free(fleet);
    return status;
}

struct source *fleet_open(const struct remote_settings *settings, size_t count, struct error *error)
{
    static const struct source_class class = {
        .poll = poll_fleet,
        .control = control_fleet,
        .read_log = read_log,
        .finish = finish_fleet,
        .close = close_fleet,
    };
    struct fleet *fleet = xcalloc(1, sizeof *fleet);
    fleet->source = (struct source){ .class = &class, .fd = epoll_create1(EPOLL_CLOEXEC) };
    for (size_t i = 0; i < count; i++) {
        struct source *source = remote_open(&settings[i], error);
        if (!source) {
            close_fleet(&fleet->source);
            return NULL;
        }
        struct device *device = LIST_ADD(fleet->devices);
        *device = (struct device){ .source = source, .link = "connecting", .fd = -1 };
        TEXT_SET(device->name, source->status);
        fleet->source.can = source->can;
    }
    FOR_EACH (device, fleet->devices)
        *LIST_ADD(fleet->entries) = (struct fleet_engine){ device, .has_link_news = true };
    control_fleet(&fleet->source, (struct control){ CONTROL_FOCUS, 0 });
    return &fleet->source;
}
