#include "target/process.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

enum { MAX_ENVIRONMENT_BYTES = 1 << 20, MAX_PARENT_THREADS = 1024 };
enum { STOP_LOOKS = 1000, STOP_LOOK_US = 100 };

bool process_open(struct process *process, pid_t pid, struct error *error)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", pid);
    *process = (struct process){ pid, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
    if (process->dir >= 0)
        return true;
    if (errno == ENOENT)
        return fail(error, "there is no process %d; ggmltop -L lists the engines", pid);
    return fail(error, "cannot open %s: %s; run ggmltop with sudo", path, strerror(errno));
}

void process_close(struct process *process)
{
    file_close(&process->dir);
    process->pid = 0;
}

bool process_stat(const struct process *process, struct proc_stat *stat)
{
    char line[1024];
    return file_read(process->dir, "stat", line, sizeof line) > 0 && proc_stat_parse(line, stat);
}

int process_wait_status(const struct process *process, int pidfd)
{
    /* The first form of the kernel's struct pidfd_info, which older headers lack. */
    enum { INFO_EXIT = 1 << 3 };
    struct {
        uint64_t mask, cgroup;
        uint32_t ids[11];
        int32_t wait_status;
    } info = { .mask = INFO_EXIT };
    struct proc_stat stat;
    /* A zombie has no program, but to look for it takes the same right as to see its status. */
    bool may_see = readlinkat(process->dir, "exe", &(char){ 0 }, 1) < 0 && errno == ENOENT;
    if (process_stat(process, &stat) && proc_has_exited(&stat) && (stat.wait_status || may_see))
        return stat.wait_status;
    bool is_kept = ioctl(pidfd, _IOWR(0xff, 11, info), &info) == 0 && info.mask & INFO_EXIT;
    return is_kept ? info.wait_status : -1;
}

uint64_t process_cpu_ns(const struct process *process)
{
    clockid_t clock;
    return clock_getcpuclockid(process->pid, &clock) == 0 ? clock_read(clock) : 0;
}

bool process_has_variable(const struct process *process, const char *prefix)
{
    char *text = xcalloc(1, MAX_ENVIRONMENT_BYTES);
    ssize_t size = file_read(process->dir, "environ", text, MAX_ENVIRONMENT_BYTES);
    bool found = false;
    for (const char *at = text; at < text + size; at += strlen(at) + 1)
        found |= text_starts_with(at, prefix);
    explicit_bzero(text, (size_t)MAX(size, 0));
    free(text);
    return found;
}

static bool has_running_thread(const struct process *process, const pid_list *threads)
{
    FOR_EACH (tid, *threads) {
        char path[48], line[1024];
        struct proc_stat stat;
        snprintf(path, sizeof path, "task/%d/stat", *tid);
        if (file_read(process->dir, path, line, sizeof line) > 0 && proc_stat_parse(line, &stat) &&
            stat.state == 'R')
            return true;
    }
    return false;
}

void process_hold(const struct process *process, bool is_held)
{
    pid_list threads = { 0 };
    if (proc_list_ids(process->dir, "task", &threads) && threads.count)
        kill(process->pid, is_held ? SIGSTOP : SIGCONT);
    for (int i = 0; is_held && i < STOP_LOOKS && has_running_thread(process, &threads); i++)
        usleep(STOP_LOOK_US);
    LIST_FREE(threads);
}

void process_children(const struct process *process, pid_list *children)
{
    pid_list threads = { 0 };
    proc_list_ids(process->dir, "task", &threads);
    for (size_t i = 0; i < MIN(threads.count, MAX_PARENT_THREADS); i++) {
        char path[48], text[1024] = "", *at = text;
        snprintf(path, sizeof path, "task/%d/children", threads.at[i]);
        file_read(process->dir, path, text, sizeof text);
        for (long pid; (pid = strtol(at, &at, 10)) > 0 && *at == ' ';)
            *LIST_ADD(*children) = (pid_t)pid;
    }
    LIST_FREE(threads);
}

int proc_compare_ids(const void *left, const void *right)
{
    return *(const pid_t *)left - *(const pid_t *)right;
}

bool proc_list_ids(int dir, const char *folder, pid_list *ids)
{
    ids->count = 0;
    int fd = openat(dir, folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    if (!entries) {
        file_close(&fd);
        return false;
    }
    for (const struct dirent *entry; (entry = readdir(entries));)
        if (isdigit((unsigned char)entry->d_name[0]))
            *LIST_ADD(*ids) = (pid_t)strtol(entry->d_name, NULL, 10);
    closedir(entries);
    if (ids->count)
        qsort(ids->at, ids->count, sizeof *ids->at, proc_compare_ids);
    return true;
}

bool proc_stat_parse(const char *line, struct proc_stat *stat)
{
    /* A thread may name itself ") (", so the fields start after the last parenthesis. */
    const char *name = strchr(line, '('), *at = strrchr(line, ')');
    if (!name || !at || at < name || at[1] != ' ' || !at[2])
        return false;
    text_clean(stat->name, sizeof stat->name, name + 1, (size_t)(at - name - 1));
    stat->state = at[2];
    at += 3;

    uint64_t field[53]; /* numbered as in proc(5) */
    for (size_t i = 4; i < COUNT_OF(field); i++) {
        char *end;
        field[i] = strtoull(at, &end, 10);
        if (end == at && i < 40)
            return false;
        at = end;
    }
    stat->parent = (pid_t)field[4];
    stat->is_fork = field[9] & 0x40; /* PF_FORKNOEXEC */
    stat->is_ending = field[9] & 0x4 /* PF_EXITING */ || field[31] & 1 << (SIGKILL - 1);
    stat->wait_status = (int)(field[52] & 0xffff);
    stat->minor_faults = field[10];
    stat->major_faults = field[12];
    stat->user_ticks = field[14];
    stat->system_ticks = field[15];
    stat->threads = field[20];
    stat->start_ticks = field[22];
    stat->virtual_bytes = field[23];
    stat->resident_pages = field[24];
    stat->code_start = field[26];
    stat->stack_start = field[28];
    stat->core = field[39];
    return true;
}

pid_t process_inner_pid(const struct process *process)
{
    char status[4096];
    file_read(process->dir, "status", status, sizeof status);
    const char *line = strstr(status, "\nNStgid:"), *end = line ? strchr(line + 1, '\n') : NULL;
    const char *innermost = end ? memrchr(line, '\t', (size_t)(end - line)) : NULL;
    return innermost ? (pid_t)strtol(innermost, NULL, 10) : process->pid;
}

pid_t proc_group_of(pid_t tid)
{
    char path[48], status[1024];
    snprintf(path, sizeof path, "/proc/%d/status", tid);
    file_read(AT_FDCWD, path, status, sizeof status);
    uint64_t group = proc_labelled(status, "Tgid:");
    return group == UINT64_MAX ? tid : (pid_t)group;
}

bool proc_has_exited(const struct proc_stat *stat)
{
    return (stat->state == 'Z' || stat->state == 'X') && stat->threads <= 1;
}

uint64_t proc_ticks_ns(uint64_t ticks)
{
    return ticks * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
}

uint64_t proc_labelled(const char *text, const char *label)
{
    for (const char *at = text; (at = strstr(at, label)); at++) {
        if (at != text && at[-1] != '\n')
            continue;
        const char *number = at + strlen(label);
        char *end;
        uint64_t value = strtoull(number, &end, 10);
        return end == number ? UINT64_MAX : value;
    }
    return UINT64_MAX;
}

void process_sockets(const struct process *process, inode_list *inodes)
{
    enum { MOST_DESCRIPTORS = 4096 };
    pid_list descriptors = { 0 };
    inodes->count = 0;
    proc_list_ids(process->dir, "fd", &descriptors);
    for (size_t i = 0; i < MIN(descriptors.count, MOST_DESCRIPTORS); i++) {
        char path[32], target[48] = "";
        snprintf(path, sizeof path, "fd/%d", descriptors.at[i]);
        if (readlinkat(process->dir, path, target, sizeof target - 1) > 0 &&
            text_starts_with(target, "socket:["))
            *LIST_ADD(*inodes) = strtoull(target + strlen("socket:["), NULL, 10);
    }
    LIST_FREE(descriptors);
}
