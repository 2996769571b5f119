#include "measure/inject/injector.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure/hook/hook_instrument.h"
#include "measure/hook/resident.h"
#include "measure/inject/got.h"
#include "measure/inject/obstacles.h"
#include "measure/inject/remote_call.h"
#include "util/clock.h"
#include "util/file.h"

#define REMOTE_CALL_NS (2 * NS_PER_S)

/* llama.cpp loads each of its CPU back ends for a moment. No library that young is written to. */
enum { SETTLE_US = 20000, SETTLE_ROUNDS = 25 };

/* The hook's instrument has this `class` in place of its own. */
struct injector {
    struct instrument_class class;
    struct process process;
    int memory; /* the process's, and the lock among its monitors; or -1 */
    struct region region;
    struct got got;
    uint64_t code_sizes[2]; /* at the last two surveys, of which the first may have come too soon */
    bool is_in, has_given_up;
    bool is_put_off; /* the lock was held */
    struct error problem;
};

static struct injector *injector_of(const struct instrument *instrument)
{
    return (struct injector *)instrument->class;
}

/* Never waits: the holder may be stopped, or be the engine itself. */
static bool lock(const struct injector *injector)
{
    return flock(injector->memory, LOCK_EX | LOCK_NB) == 0;
}

/* Gives a detour a moment. `failure` is to blame only if nothing has kept the engine from it. */
static bool wait_for_remote_call(const struct injector *injector, uint64_t deadline,
                                 const char *failure, struct error *error)
{
    usleep(500);
    if (obstacle_in_state(&injector->process, injector->memory, error))
        return false;
    return clock_now() < deadline ||
           (!obstacle_in_threads(&injector->process, 0, error) && fail(error, "%s", failure));
}

/* Reads the slots, and again until they hold still. */
static bool survey(struct injector *injector, struct error *error)
{
    struct got *got = &injector->got;
    for (int round = 0; round < SETTLE_ROUNDS; round++) {
        bool is_safe =
            got_read(got, &injector->process, injector->memory, &injector->region, error);
        if (is_safe && got_is_switched(got, injector->memory, &injector->region))
            return true;
        usleep(SETTLE_US);
        if (!got_has_changed(got, injector->memory, &injector->region))
            return is_safe;
    }
    return fail(error, "the engine keeps loading libraries; try again when it has started");
}

static bool map_region(struct injector *injector, struct error *error)
{
    const struct remote_call remote_call = region_map_call();
    if (!remote_call_start(&injector->process, injector->memory, &injector->got.objects,
                           &remote_call, error))
        return false;
    for (uint64_t deadline = clock_now() + REMOTE_CALL_NS;
         region_find(&injector->process, injector->memory, &injector->region) == REGION_NONE;)
        if (!wait_for_remote_call(injector, deadline,
                                  "the engine got no executable memory: MemoryDenyWriteExecute, "
                                  "SELinux or a memory limit forbids it",
                                  error))
            return false;
    return true;
}

static bool make_shared_memory(struct injector *injector, struct error *error)
{
    struct error why = { "" };
    if (hook_is_resident(&injector->process, &why))
        return true;
    if (!why.text[0] &&
        !remote_call_start(&injector->process, injector->memory, &injector->got.objects,
                           &injector->region.prepare, error))
        return false;
    for (uint64_t deadline = clock_now() + REMOTE_CALL_NS;
         !hook_is_resident(&injector->process, &why);) {
        if (why.text[0])
            return fail(error, "%s", why.text);
        if (!wait_for_remote_call(
                injector, deadline,
                "the hook got no shared memory: see the engine's limits on open files "
                "and on their size",
                error))
            return false;
    }
    return true;
}

/* Each step may have been taken already, by a monitor that was killed before the next. */
static bool install(struct injector *injector, struct error *error)
{
    const struct process *process = &injector->process;
    int memory = injector->memory;
    if (region_find(process, memory, &injector->region) == REGION_NONE &&
        !map_region(injector, error))
        return false;
    if (region_find(process, memory, &injector->region) == REGION_EMPTY &&
        !region_load(&injector->region, process, memory))
        return fail(error, "the engine's memory cannot be written");
    return make_shared_memory(injector, error);
}

static bool suits(const struct engine *engine, struct error *error)
{
    if (engine->has_hook)
        return fail(error, "the engine has a preloaded hook, which cannot be joined now");
    return !engine->ops_linked_in || fail(error, STATIC_ENGINE);
}

static bool has_no_obstacle(struct injector *injector, struct error *error)
{
    const struct process *process = &injector->process;
    if (region_find(process, injector->memory, &injector->region) == REGION_FOREIGN)
        return fail(error, "another release or build of ggmltop has injected its hook: use that "
                           "one, or restart the engine");
    return !obstacle_in_threads(process, 0, error) && !obstacle_in_cgroup(process, error);
}

static bool put_in(struct injector *injector, struct error *error)
{
    if (!has_no_obstacle(injector, error) || !survey(injector, error))
        return false;
    /* What fails from here on has taken time and padding, and would fail again. */
    injector->has_given_up = !install(injector, error);
    return !injector->has_given_up &&
           got_switch(&injector->got, injector->memory, &injector->region, error);
}

static bool is_watched(const struct injector *injector)
{
    struct shared_file file;
    bool has_monitor = resident_open(&file, &injector->process, &(struct error){ "" }) &&
                       shared_has_monitor(file.shared);
    shared_file_close(&file);
    return has_monitor;
}

static void restore_if_unwatched(struct injector *injector)
{
    if (injector->region.code && !is_watched(injector))
        got_restore(&injector->got, injector->memory, &injector->region);
}

static bool open_process(struct injector *injector, const struct process *process,
                         struct error *error)
{
    if (injector->memory < 0 && (injector->memory = obstacle_open_memory(process, error)) >= 0)
        injector->process =
            (struct process){ process->pid, fcntl(process->dir, F_DUPFD_CLOEXEC, 0) };
    return injector->memory >= 0;
}

static void close_process(struct injector *injector)
{
    if (injector->memory >= 0)
        process_close(&injector->process);
    file_close(&injector->memory);
    got_free(&injector->got);
    *injector = (struct injector){ .class = injector->class, .memory = -1 };
}

static bool attach(struct instrument *instrument, const struct process *process,
                   const struct engine *engine, struct error *error)
{
    struct injector *injector = injector_of(instrument);
    struct error *problem = &injector->problem;
    if (injector->is_in)
        return hook_class.attach(instrument, process, engine, error);
    if (!injector->has_given_up && !injector->is_put_off && suits(engine, problem) &&
        open_process(injector, process, problem) && !(injector->is_put_off = !lock(injector))) {
        injector->is_in =
            put_in(injector, problem) && hook_class.attach(instrument, process, engine, problem);
        if (!injector->is_in)
            restore_if_unwatched(injector);
        flock(injector->memory, LOCK_UN);
        /* Each step fails in its own way if the engine stops or leaves, and is not to blame. */
        if (!injector->is_in && (obstacle_in_state(process, injector->memory, problem) ||
                                 obstacle_in_cgroup(process, problem)))
            injector->has_given_up = false;
    }
    if (injector->is_in) {
        *problem = (struct error){ "" };
        return true;
    }
    if (injector->is_put_off)
        return fail(error, "the hook goes in when another monitor, which may be stopped, has "
                           "finished injecting");
    return fail(error, "cannot inject the hook: %s", problem->text);
}

bool injector_is_put_off(const struct instrument *instrument)
{
    return instrument && instrument->class->attach == attach && injector_of(instrument)->is_put_off;
}

bool injector_has_its_turn(const struct instrument *instrument)
{
    return injector_is_put_off(instrument) && lock(injector_of(instrument)) &&
           flock(injector_of(instrument)->memory, LOCK_UN) == 0;
}

/* Libraries come and go, and the loader binds a slot at its first call. */
static void follow_loader(struct injector *injector)
{
    char status[4096] = "";
    struct got *got = &injector->got;
    file_read(injector->process.dir, "status", status, sizeof status);
    uint64_t code_size = proc_labelled(status, "VmLib:");
    bool is_due = code_size != injector->code_sizes[0] || code_size != injector->code_sizes[1] ||
                  got_has_changed(got, injector->memory, &injector->region) ||
                  !got_is_switched(got, injector->memory, &injector->region);
    /* A process that has ended or run another program has no code here. */
    if (!is_due || injector->problem.text[0] ||
        !memory_read(injector->memory, injector->region.code, status, 1) || !lock(injector))
        return;
    struct error error;
    injector->code_sizes[0] = injector->code_sizes[1];
    injector->code_sizes[1] = code_size;
    if (!survey(injector, &error) ||
        !got_switch(got, injector->memory, &injector->region, &error)) {
        got_restore(got, injector->memory, &injector->region);
        if (memory_read(injector->memory, injector->region.code, status, 1))
            fail(&injector->problem, "the hook was taken out: %s", error.text);
    }
    flock(injector->memory, LOCK_UN);
}

static void take_records(struct instrument *instrument, record_taker *take, void *context)
{
    hook_class.take_records(instrument, take, context);
    follow_loader(injector_of(instrument));
}

static const char *why_stopped(const struct instrument *instrument)
{
    const struct injector *injector = injector_of(instrument);
    return injector->problem.text[0] ? injector->problem.text : hook_class.why_stopped(instrument);
}

static void release(struct instrument *instrument)
{
    struct injector *injector = injector_of(instrument);
    hook_class.release(instrument);
    /* Of those that leave at once, one that finds no monitor slot taken gets the lock. Any other
     * holder is coming, and restores the slots in its turn. */
    if (injector->is_in && !is_watched(injector) && lock(injector)) {
        /* Another monitor may have switched the slots of a library that we have yet to notice. */
        got_read(&injector->got, &injector->process, injector->memory, &injector->region,
                 &(struct error){ "" });
        restore_if_unwatched(injector);
        flock(injector->memory, LOCK_UN);
    }
    close_process(injector);
}

static void close_injector(struct instrument *instrument)
{
    struct injector *injector = injector_of(instrument);
    release(instrument);
    hook_class.close(instrument);
    free(injector);
}

struct instrument *injector_open(double overhead_pct)
{
    struct instrument *instrument = hook_instrument_open(overhead_pct);
    struct injector *injector = xcalloc(1, sizeof *injector);
    *injector = (struct injector){ .class = hook_class, .memory = -1 };
    injector->class.name = "inject";
    injector->class.attach = attach;
    injector->class.release = release;
    injector->class.take_records = take_records;
    injector->class.close = close_injector;
    injector->class.why_stopped = why_stopped;
    instrument->class = &injector->class;
    return instrument;
}

bool injector_has_been_in(const struct process *process)
{
    struct region region;
    int memory = openat(process->dir, "mem", O_RDONLY | O_CLOEXEC);
    bool is_there = region_find(process, memory, &region) >= REGION_LOADED;
    file_close(&memory);
    return is_there;
}

bool injector_would_work(const struct process *process, const struct engine *engine)
{
    struct injector injector = { .memory = -1 };
    struct error why;
    bool would = suits(engine, &why) && open_process(&injector, process, &why) &&
                 has_no_obstacle(&injector, &why) &&
                 got_read(&injector.got, process, injector.memory, &injector.region, &why);
    close_process(&injector);
    return would;
}

static bool try_on(pid_t pid, struct error *error)
{
    struct injector injector = { .memory = -1 };
    struct process process;
    bool works = process_open(&process, pid, error) && open_process(&injector, &process, error) &&
                 has_no_obstacle(&injector, error);
    if (works) {
        objects_read(&injector.got.objects, &process, injector.memory);
        works = install(&injector, error);
    }
    close_process(&injector);
    process_close(&process);
    return works;
}

/* The tracer is a sibling of the process, and no ancestor, so Yama treats it as it would us. */
bool injector_try(struct error *error)
{
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;)
            pause();
    }
    if (child < 0)
        return fail(error, "cannot start a process: %s", strerror(errno));
    bool works = try_on(child, error);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    return works;
}
