/* Compares the speed of two one-thread engines that run at once. It swaps their cores ten times a
 * second, so that whatever else happens on a core slows both alike.
 *
 * Prints: the first's steps a second, the second's, and a monitor's share of a core in percent. */
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct progress {
    uint64_t steps, ns;
};

static struct progress read_progress(const char *path)
{
    struct progress first = { 0 }, again = { 1, 1 };
    int fd = open(path, O_RDONLY);
    while (first.steps != again.steps || first.ns != again.ns) {
        if (pread(fd, &first, sizeof first, 0) <= 0 || pread(fd, &again, sizeof again, 0) <= 0) {
            perror(path);
            exit(1);
        }
    }
    close(fd);
    return first;
}

static double seconds_on(clockid_t clock)
{
    struct timespec time = { 0 };
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void pin(const char *pid, int core)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(core, &set);
    sched_setaffinity((pid_t)strtol(pid, NULL, 10), sizeof set, &set);
}

int main(int argc, char **argv)
{
    clockid_t monitor;
    if ((argc != 7 && argc != 3) ||
        clock_getcpuclockid((pid_t)strtol(argv[argc - 1], NULL, 10), &monitor) != 0) {
        fputs("usage: duel SECONDS PID STEPS_FILE PID STEPS_FILE MONITOR_PID\n"
              "       duel --cpu PID    its CPU seconds, with those of threads that have ended\n",
              stderr);
        return 2;
    }
    if (argc == 3)
        return printf("%f\n", seconds_on(monitor)) < 0;
    pin(argv[2], 0);
    pin(argv[4], 1);
    struct progress before[] = { read_progress(argv[3]), read_progress(argv[5]) };
    double start = seconds_on(CLOCK_MONOTONIC), cpu = seconds_on(monitor);
    for (long turn = 0; turn < 10 * strtol(argv[1], NULL, 10); turn++) {
        /* The one that moves first shares a core for a moment, so they take turns at that too. */
        int first = turn / 2 % 2;
        pin(argv[2 + 2 * first], (int)(turn + first) % 2);
        pin(argv[4 - 2 * first], (int)(turn + first + 1) % 2);
        usleep(100000);
    }
    for (int i = 0; i < 2; i++) {
        struct progress after = read_progress(argv[3 + 2 * i]);
        printf("%f ",
               1e9 * (double)(after.steps - before[i].steps) / (double)(after.ns - before[i].ns));
    }
    printf("%f\n", 100 * (seconds_on(monitor) - cpu) / (seconds_on(CLOCK_MONOTONIC) - start));
    return 0;
}
