/* A busy thread among many that sleep. For each line that comes from the FIFO in its argument,
 * the thread "waker" does what the line's first letter says, and goes back to reading. */
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { SLEEPERS = 200 };

static pthread_t sleepers[SLEEPERS];

static long cpu_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void work(long us)
{
    for (long end = cpu_us() + us; cpu_us() < end;)
        continue;
}

static void *sleep_for_ever(void *name)
{
    pthread_setname_np(pthread_self(), name);
    for (;;)
        ppoll(NULL, 0, NULL, NULL);
    return NULL;
}

static void *obey(void *path)
{
    pthread_setname_np(pthread_self(), "waker");
    FILE *orders = fopen(path, "r+");
    for (char line[32]; orders && fgets(line, sizeof line, orders);) {
        long ms = strtol(line + 1, NULL, 10);
        if (line[0] == 'w') {
            work(ms * 1000);
        } else if (line[0] == 's') {
            usleep((useconds_t)ms * 1000);
        } else if (line[0] == 'r') { /* replaces a sleeper, so that their number stays */
            pthread_cancel(sleepers[0]);
            pthread_join(sleepers[0], NULL);
            pthread_create(&sleepers[0], NULL, sleep_for_ever, "newcomer");
        } else if (line[0] == 'n') {
            pthread_setname_np(sleepers[1], "renamed");
        }
    }
    return NULL;
}

int main(int argc, char **argv)
{
    for (int i = 0; i < SLEEPERS; i++)
        pthread_create(&sleepers[i], NULL, sleep_for_ever, "sleeper");
    pthread_create(&(pthread_t){ 0 }, NULL, obey, argv[argc - 1]);
    for (;;) {
        work(2000);
        usleep(8000);
    }
}
