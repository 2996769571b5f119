#include "sensors/perf.h"

#include <errno.h>
#include <stdbool.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Descriptors that are left for the rest of the monitor. */
enum { SPARE_FILES = 256 };

/* An event for each thread and core soon passes the usual limit of 1024 descriptors. */
static bool leaves_room(int fd)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)fd + SPARE_FILES < limit.rlim_cur)
        return true;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)fd + SPARE_FILES < limit.rlim_cur;
}

static int open_event(const struct perf_event_attr *attributes, pid_t tid, int cpu, int group)
{
    return (int)syscall(SYS_perf_event_open, attributes, tid, cpu, group, PERF_FLAG_FD_CLOEXEC);
}

int perf_open(struct perf_event_attr attributes, pid_t tid, int cpu, int group)
{
    attributes.size = sizeof attributes;
    attributes.inherit_thread = attributes.inherit;
    int fd = open_event(&attributes, tid, cpu, group);
    if (fd < 0 && errno == EINVAL && attributes.inherit_thread) {
        attributes.inherit_thread = 0;
        fd = open_event(&attributes, tid, cpu, group);
    }
    if (fd < 0 || leaves_room(fd))
        return fd;
    close(fd);
    errno = EMFILE;
    return -1;
}
