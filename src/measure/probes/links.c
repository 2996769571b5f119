#include "measure/probes/links.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/file.h"
#include "util/thread.h"

/* BPF_LINK_CREATE's argument for uprobe_multi, for which libbpf 1.1 has no call. */
struct multi_request {
    uint32_t program, target, attach_type, flags;
    uint64_t path, offsets, counter_offsets, cookies;
    uint32_t count, multi_flags, pid, padding;
};

typedef LIST_OF(uint64_t) number_list;

static atomic_int closing;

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

static bool keep(link_list *links, int link, struct error *error)
{
    if (link >= 0) {
        *LIST_ADD(*links) = link;
        return true;
    }
    if (errno == ENOENT || errno == EOPNOTSUPP)
        return fail(error, "the kernel has no uprobes: it needs CONFIG_UPROBE_EVENTS, and /sys");
    if (errno == EACCES || errno == EPERM)
        return fail(error, "uprobes need CAP_SYS_ADMIN: run ggmltop with sudo");
    return fail(error, "the kernel refused a uprobe: %s", strerror(errno));
}

bool links_open(const struct probes *probes, pid_t pid, int fd, const struct library *library,
                unsigned kinds, link_list *links, struct error *error)
{
    /* By descriptor, so that it is the very file that we read, wherever it lies. */
    char path[48];
    snprintf(path, sizeof path, "/proc/thread-self/fd/%d", fd);
    number_list offsets = { 0 }, cookies = { 0 };
    bool linked = true;
    /* The op probes first: they are the costly ones, and the first in the list is the first out. */
    for (int kind = SITE_KINDS - 1; kind >= 0; kind--) {
        int wanted = kind == SITE_FUSED ? SITE_OP : kind == SITE_OP ? SITE_FUSED : kind;
        FOR_EACH (site, library->sites) {
            if ((int)site->kind != wanted || !(kinds & SITE_BIT(wanted)))
                continue;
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
    closing--;
    return NULL;
}

void links_close(link_list *links)
{
    FOR_EACH (link, *links) {
        closing++;
        if (!thread_start(NULL, close_link, (void *)(intptr_t)*link))
            close_link((void *)(intptr_t)*link);
    }
    LIST_FREE(*links);
}

bool links_are_closing(void)
{
    return closing > 0;
}

void links_await_closing(void)
{
    for (int i = 0; links_are_closing() && i < 400; i++)
        usleep(5000);
}
