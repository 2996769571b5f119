/* Whether the kernel killed the engine for lack of memory. SIGKILL alone does not say so: ollama
 * unloads a model with it. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "sensors/sensor.h"
#include "util/file.h"
#include "util/text.h"

#define FIRST_PID_NAMESPACE "pid:[4026531836]"
enum { RECORD_SIZE = 8192, MOST_RECORDS = 1 << 18, VMSTAT_SIZE = 16384 };

/* The kernel's log names the victim. Where we cannot read it, there are only counts of kills. */
struct oom {
    int log, vmstat;
    uint64_t machine_kills;
    bool ends_with_a_kill;
};

/* From now on. Its pids are of no use in another namespace. */
static int open_log(int procfs)
{
    char namespace[32] = "";
    if (readlinkat(procfs, "self/ns/pid", namespace, sizeof namespace - 1) < 0 ||
        strcmp(namespace, FIRST_PID_NAMESPACE) != 0)
        return -1;
    int log = sensor_open(procfs, "../dev/kmsg");
    char byte;
    /* A container may have /dev/null there, which is at its end and never asks to try again. */
    if (log >= 0 && (lseek(log, 0, SEEK_END) < 0 || read(log, &byte, 1) == 0))
        file_close(&log);
    return log;
}

static bool log_names(int log, pid_t pid)
{
    char record[RECORD_SIZE], words[48];
    TEXT_FORMAT(words, "Killed process %d (", pid);
    for (int i = 0; i < MOST_RECORDS; i++) {
        ssize_t size = read(log, record, sizeof record);
        if (size <= 0 && errno != EPIPE) /* which says that older records were lost */
            break;
        if (size > 0 && memmem(record, (size_t)size, words, strlen(words)))
            return true;
    }
    return false;
}

/* A kill that the engine outlives was another's. A large victim may take several reports to go. */
static void follow_counts(struct oom *oom, const struct scene *scene)
{
    char text[VMSTAT_SIZE];
    sensor_text(oom->vmstat, text, sizeof text);
    uint64_t in_machine = sensor_growth(&oom->machine_kills, proc_labelled(text, "oom_kill "));
    struct proc_stat stat;
    if (scene->cgroup_kills == UNKNOWN ? in_machine : scene->cgroup_kills)
        oom->ends_with_a_kill |= !process_stat(scene->process, &stat) || stat.is_ending;
}

static void read_oom(void *state, struct scene *scene, struct snapshot *snapshot)
{
    struct oom *oom = state;
    struct run *run = &snapshot->run;
    if (oom->log < 0)
        follow_counts(oom, scene);
    bool was_killed = run->end == END_SIGNAL && run->end_signal == SIGKILL;
    if (oom->log < 0 ? was_killed && oom->ends_with_a_kill
                     : (was_killed || run->end == END_UNEXPLAINED) &&
                           log_names(oom->log, scene->process->pid)) {
        run->end = END_OUT_OF_MEMORY;
        run->end_signal = SIGKILL;
    }
}

static void attach(void *state, const struct scene *scene)
{
    int log = open_log(scene->procfs);
    *(struct oom *)state = (struct oom){
        .log = log,
        .vmstat = log < 0 ? sensor_open(scene->procfs, "vmstat") : -1,
        .machine_kills = UNKNOWN,
    };
}

static void detach(void *state)
{
    struct oom *oom = state;
    file_close(&oom->log);
    file_close(&oom->vmstat);
}

const struct sensor oom_sensor = { sizeof(struct oom), attach, NULL, read_oom, detach };
