/* The program half of the stand-in engine. It loads libstandin.so from beside itself. */
#include <dlfcn.h>
#include <getopt.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "standin.h"

static struct standin settings = { .layers = 4, .threads = 1, .unit_us = 50 };
static long steps = 100, prompt, prompt_every, sequences = 1, pause_ms, models = 1, refused;
static long stall_at, stall_ms, idle_threads, churn, linger;
static const char *library, *load_after, *start_after, *thread_name;
static void (*step)(struct standin *, int, int);
static _Thread_local long step_number;

static const struct setting {
    const char *name, *help;
    long *number;
    const char **text;
} table[] = {
    { "steps", "decode steps; 0 for ever (100)", &steps, NULL },
    { "prompt", "tokens in a prefill step before them", &prompt, NULL },
    { "prompt-every", "repeat the prompt after so many steps", &prompt_every, NULL },
    { "sequences", "tokens in each decode step (1)", &sequences, NULL },
    { "refused", "steps that fail before the first", &refused, NULL },
    { "layers", "of 4 ops and 15 units of time each (4)", &settings.layers, NULL },
    { "unit-us", "the unit of time (50)", &settings.unit_us, NULL },
    { "threads", "that call each op (1)", &settings.threads, NULL },
    { "gpu-us", "time on an asynchronous back end in each step", &settings.gpu_us, NULL },
    { "models", "run at once, each on its own thread (1)", &models, NULL },
    { "pause-ms", "sleep between steps", &pause_ms, NULL },
    { "stall-at", "the decode step, from 1, that sleeps inside a MUL_MAT", &stall_at, NULL },
    { "stall-ms", "for how long; 0 for ever", &stall_ms, NULL },
    { "without-llama", "1: call ggml_graph_compute directly", &settings.without_llama, NULL },
    { "without-tokens", "1: the graph embeds no tokens", &settings.without_tokens, NULL },
    { "idle-threads", "threads that never wake", &idle_threads, NULL },
    { "churn", "1: keep starting short-lived threads", &churn, NULL },
    { "linger", "1: stay after the last step", &linger, NULL },
    { "thread-name", "of the main thread and all that it starts", NULL, &thread_name },
    { "tensor-name", "of each ADD", NULL, &settings.tensor_name },
    { "library", "to load in place of libstandin.so", NULL, &library },
    { "load-after", "wait for this file before loading the library", NULL, &load_after },
    { "start-after", "wait for this file before the first step", NULL, &start_after },
};

enum { SETTINGS = sizeof table / sizeof *table, MAX_MODELS = 8 };

static void parse(int argc, char **argv)
{
    struct option options[SETTINGS + 1] = { 0 };
    for (int i = 0; i < SETTINGS; i++)
        options[i] = (struct option){ table[i].name, required_argument, NULL, i };
    for (int found; (found = getopt_long(argc, argv, "+", options, NULL)) >= 0;) {
        if (found >= SETTINGS) {
            puts("usage: standin [--OPTION VALUE]... [-- COMMAND to exec at the end]");
            for (int i = 0; i < SETTINGS; i++)
                printf("  --%-16s %s\n", table[i].name, table[i].help);
            exit(2);
        }
        if (table[found].number)
            *table[found].number = strtol(optarg, NULL, 10);
        else
            *table[found].text = optarg;
    }
}

/* Not by usleep, whose system calls a test counts. */
static void wait_for(const char *path)
{
    while (path && access(path, F_OK) != 0)
        poll(NULL, 0, 5);
}

static void load(void)
{
#ifdef LINKED_IN
    step = standin_step;
#else
    char self[PATH_MAX] = "", beside[PATH_MAX + 32];
    if (readlink("/proc/self/exe", self, sizeof self - 1) > 0)
        *strrchr(self, '/') = '\0';
    snprintf(beside, sizeof beside, "%s/libstandin.so", self);
    void *handle = dlopen(library ? library : beside, RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
        fprintf(stderr, "standin: %s\n", dlerror());
        exit(1);
    }
    step = (void (*)(struct standin *, int, int))dlsym(handle, "standin_step");
#endif
}

static void stall(void)
{
    if (!stall_at || step_number != stall_at)
        return;
    if (stall_ms)
        usleep((useconds_t)stall_ms * 1000);
    else
        pause();
}

static void *sleep_for_ever(void *unused)
{
    for (;;)
        pause();
    return unused;
}

static void *live_briefly(void *unused)
{
    usleep(3000);
    return unused;
}

static void *start_threads(void *unused)
{
    for (pthread_t thread; pthread_create(&thread, NULL, live_briefly, NULL) == 0;)
        pthread_join(thread, NULL);
    return unused;
}

static void *generate(void *standin)
{
    for (long i = 0; i < refused; i++)
        step(standin, 7, 0);
    for (long done = 0; !steps || done < steps; done++) {
        step_number = 0;
        if (prompt && (prompt_every ? done % prompt_every == 0 : done == 0))
            step(standin, (int)prompt, 1);
        step_number = done + 1;
        step(standin, (int)sequences, (int)sequences);
        if (pause_ms)
            usleep((useconds_t)pause_ms * 1000);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    parse(argc, argv);
    if (thread_name)
        prctl(PR_SET_NAME, thread_name);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 17);
    for (long i = 0; i < idle_threads; i++)
        pthread_create(&(pthread_t){ 0 }, &small, sleep_for_ever, NULL);
    if (churn)
        pthread_create(&(pthread_t){ 0 }, NULL, start_threads, NULL);
    wait_for(load_after);
    load();
    wait_for(start_after);

    static struct standin copies[MAX_MODELS];
    pthread_t others[MAX_MODELS];
    long count = models < MAX_MODELS ? models : MAX_MODELS;
    settings.in_op = stall;
    for (long i = 1; i < count; i++) {
        copies[i] = settings;
        pthread_create(&others[i], NULL, generate, &copies[i]);
    }
    generate(&settings);
    for (long i = 1; i < count; i++)
        pthread_join(others[i], NULL);
    puts("standin: done");
    fflush(stdout);
    if (optind < argc)
        return execvp(argv[optind], argv + optind);
    if (linger)
        sleep_for_ever(NULL);
    return 0;
}
