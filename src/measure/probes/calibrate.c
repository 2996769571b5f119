#include "measure/probes/calibrate.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "measure/probes/links.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/median.h"
#include "util/thread.h"

enum { ROUNDS = 7, CALLS = 24, SWEPT_BYTES = 4 << 20 };

typedef void subject(const uint32_t *params);

/* One starts with an instruction that the kernel emulates, and one with one that it single-steps.
 */
subject ggmltop_cheap_site, ggmltop_slow_site;
__asm__(".pushsection .text\n.balign 16\n"
#ifdef __x86_64__
        "ggmltop_cheap_site: push %rbx; pop %rbx; ret\n"
        "ggmltop_slow_site: mov %rdi, %rax; ret\n"
#else
        "ggmltop_cheap_site: b 1f; 1: ret\n"
        "ggmltop_slow_site: mov x1, x0; ret\n"
#endif
        ".popsection");

static double time_hits(subject *function, int calls)
{
    clock_now();
    uint64_t start = clock_now();
    for (int call = 0; call < calls; call++)
        function((const uint32_t[]){ 0, 1 });
    return (double)(clock_now() - start) / calls;
}

/* The three take turns, so that one short disturbance cannot spoil all rounds of any. */
static void *measure(void *argument)
{
    struct probes *probes = argument;
    char *swept = xcalloc(SWEPT_BYTES, 1);
    double cold[ROUNDS], warm[ROUNDS], stepped[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        /* This pushes the kernel's code out of the core's caches, as a step's weights do. */
        for (size_t at = 0; at < SWEPT_BYTES; at += 64)
            ((volatile char *)swept)[at]++;
        cold[round] = time_hits(ggmltop_cheap_site, 1);
        time_hits(ggmltop_slow_site, 1);
        warm[round] = time_hits(ggmltop_cheap_site, CALLS);
        stepped[round] = time_hits(ggmltop_slow_site, CALLS);
    }
    probes->warm_ns = median(warm, ROUNDS);
    probes->stepping_ns = fmax(median(stepped, ROUNDS) - probes->warm_ns, 0);
    probes->cold_ns = fmax(median(cold, ROUNDS), probes->warm_ns);
    free(swept);
    return NULL;
}

/* Returns our own file, open. */
static int find_subjects(const struct process *self, struct library *library)
{
    const uintptr_t addresses[] = { (uintptr_t)ggmltop_cheap_site, (uintptr_t)ggmltop_slow_site };
    mapping_list maps = { 0 };
    int fd = -1;
    maps_read(self, &maps);
    FOR_EACH (mapping, maps) {
        if (addresses[0] < mapping->start || addresses[1] >= mapping->end)
            continue;
        fd = mapping_open(self, mapping);
        for (size_t i = 0; i < COUNT_OF(addresses); i++)
            *LIST_ADD(library->sites) =
                (struct site){ .kind = SITE_OP,
                               .offset = addresses[i] - mapping->start + mapping->offset };
    }
    maps_free(&maps);
    return fd;
}

bool calibrate(struct probes *probes, struct error *error)
{
    struct process self;
    struct library library = { 0 };
    struct links links = { 0 };
    pthread_t thread;
    if (!process_open(&self, getpid(), error))
        return fail(error, "/proc is not that of our pid namespace: mount it again");
    int fd = find_subjects(&self, &library);
    bool works = fd >= 0 ? links_open(probes, self.pid, fd, &library, GROUP_OPS, &links, error)
                         : fail(error, "/proc is not that of our pid namespace: mount it again");
    /* On a second thread, which the pid filter of uprobe_multi missed before Linux 6.10. */
    if (works && thread_start(&thread, measure, probes))
        pthread_join(thread, NULL);
    if (works && probes->tally->totals.hits[SITE_OP] != ROUNDS * 2 * (CALLS + 1))
        works = fail(error, "this kernel's uprobes miss some threads");
    links_close(&links);
    links_abandon(&links);
    library_free(&library);
    file_close(&fd);
    process_close(&self);
    return works;
}
