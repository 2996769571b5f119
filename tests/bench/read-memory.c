/* read-memory THREADS: prints the GB/s at which so many threads add up a gibibyte. It shares no
 * code or method with ggmltop's own measurement, which is held against it. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BYTES = 1 << 30, PASSES = 10, MOST_THREADS = 256 };

typedef uint64_t wide __attribute__((vector_size(32)));

struct part {
    pthread_t thread;
    const wide *from, *to;
    volatile uint64_t sum;
};

static void *add_up(void *argument)
{
    struct part *part = argument;
    wide sum = { 0 };
    for (const wide *at = part->from; at < part->to; at++)
        sum += *at;
    part->sum = sum[0] + sum[1] + sum[2] + sum[3];
    return NULL;
}

static double now_s(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    static struct part parts[MOST_THREADS];
    size_t threads = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    wide *memory = threads && threads <= MOST_THREADS ? aligned_alloc(sizeof(wide), BYTES) : NULL;
    if (!memory)
        return EXIT_FAILURE;
    memset(memory, 1, BYTES);
    size_t each = BYTES / sizeof(wide) / threads;
    double best = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        double start_s = now_s();
        for (size_t i = 0; i < threads; i++) {
            parts[i] = (struct part){ .from = memory + i * each, .to = memory + (i + 1) * each };
            if (pthread_create(&parts[i].thread, NULL, add_up, &parts[i]) != 0)
                abort();
        }
        for (size_t i = 0; i < threads; i++)
            pthread_join(parts[i].thread, NULL);
        double rate = BYTES / (now_s() - start_s) / 1e9;
        best = rate > best ? rate : best;
    }
    printf("%.2f\n", best);
    free(memory);
    return EXIT_SUCCESS;
}
