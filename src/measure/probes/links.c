#include "measure/probes/links.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/thread.h"

/* BPF_LINK_CREATE's argument for uprobe_multi, for which libbpf 1.1 has no call. */
struct multi_request {
    uint32_t program, target, attach_type, flags;
    uint64_t path, offsets, counter_offsets, cookies;
    uint32_t count, multi_flags, pid, padding;
};

typedef LIST_OF(uint64_t) number_list;

#define GROUP_OF(name, group) group,
static const enum site_group groups[SITE_KINDS] = { SITES(GROUP_OF) };

static int link_multi(int program, pid_t pid, const char *path, const number_list *offsets,
                      const number_list *kinds)
{
    struct multi_request request = {
        .program = (uint32_t)program,
        .attach_type = UPROBE_MULTI,
        .path = (uintptr_t)path,
        .offsets = (uintptr_t)offsets->at,
        .cookies = (uintptr_t)kinds->at,
        .count = (uint32_t)offsets->count,
        .pid = (uint32_t)pid,
    };
    return (int)syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof request);
}

/* Not libbpf's call: it falls back to tracefs, where a probe would outlive us if we were killed. */
static int link_perf(int program, pid_t pid, const char *path, uint64_t offset)
{
    char type[16];
    if (file_read(AT_FDCWD, "/sys/bus/event_source/devices/uprobe/type", type, sizeof type) <= 0)
        return -1;
    struct perf_event_attr event = {
        .size = sizeof event,
        .type = (uint32_t)strtoul(type, NULL, 10),
        .uprobe_path = (uintptr_t)path,
        .probe_offset = offset,
    };
    int fd = (int)syscall(SYS_perf_event_open, &event, pid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (fd >= 0 && ioctl(fd, PERF_EVENT_IOC_SET_BPF, program) != 0)
        file_close(&fd);
    return fd;
}

static bool keep(struct links *links, int link, struct error *error)
{
    if (link >= 0) {
        *LIST_ADD(links->open) = link;
        return true;
    }
    if (errno == ENOENT || errno == EOPNOTSUPP)
        return fail(error, "the kernel has no uprobes: it needs CONFIG_UPROBE_EVENTS, and /sys");
    if (errno == EACCES || errno == EPERM)
        return fail(error, "uprobes need CAP_SYS_ADMIN: run ggmltop with sudo");
    return fail(error, "the kernel refused a uprobe: %s", strerror(errno));
}

bool links_open(const struct probes *probes, pid_t pid, int fd, const struct library *library,
                enum site_group group, struct links *links, struct error *error)
{
    /* By descriptor, so that it is the very file that we read, wherever it lies. */
    char path[48];
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", fd);
    number_list offsets = { 0 }, cookies = { 0 };
    bool linked = true;
    FOR_EACH (site, library->sites) {
        if (groups[site->kind] == group) {
            *LIST_ADD(offsets) = site->offset;
            *LIST_ADD(cookies) = site->kind;
        }
    }
    if (probes->link_kind == LINK_MULTI && offsets.count)
        linked = keep(links, link_multi(probes_program(probes, 0), pid, path, &offsets, &cookies),
                      error);
    for (size_t i = 0; probes->link_kind == LINK_PERF && linked && i < offsets.count; i++)
        linked =
            keep(links, link_perf(probes_program(probes, cookies.at[i]), pid, path, offsets.at[i]),
                 error);
    LIST_FREE(offsets);
    LIST_FREE(cookies);
    return linked;
}

static void *close_link(void *link)
{
    close((int)(intptr_t)link);
    return (void *)(uintptr_t)clock_read(CLOCK_THREAD_CPUTIME_ID);
}

void links_close(struct links *links)
{
    FOR_EACH (link, links->open) {
        pthread_t closer;
        if (thread_start(&closer, close_link, (void *)(intptr_t)*link))
            *LIST_ADD(links->closers) = closer;
        else
            close(*link);
    }
    LIST_FREE(links->open);
}

bool links_are_closing(struct links *links, bool wait)
{
    for (void *cpu_ns; links->closers.count; links->closers.count--) {
        pthread_t closer = links->closers.at[links->closers.count - 1];
        if ((wait ? pthread_join(closer, &cpu_ns) : pthread_tryjoin_np(closer, &cpu_ns)) != 0)
            return true;
        links->closing_cpu_ns += (uintptr_t)cpu_ns;
    }
    return false;
}

void links_abandon(struct links *links)
{
    FOR_EACH (closer, links->closers)
        pthread_detach(*closer);
    LIST_FREE(links->closers);
}
