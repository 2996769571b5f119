#include "load/load_thread.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "load/load.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"
#include "util/thread.h"

#define SLICE_NS (100 * NS_PER_MS)
#define PATIENCE_NS (10 * NS_PER_S)      /* for a port, and between remarks on failures */
#define LAST_ANSWER_NS (400 * NS_PER_MS) /* for the monitor to see it end */
#define EXIT_NS (2 * NS_PER_S)           /* from closing its port to a command's end */

/* Small enough to go through a pipe whole. */
struct note {
    enum load_news news;
    struct error message;
};

struct load_thread {
    pthread_t thread;
    struct load *load;
    const struct traffic *traffic;
    int notes[2];
    atomic_bool is_ending;
    bool has_said_last_word;
};

static PRINTF_LIKE(3) void tell(struct load_thread *thread, enum load_news news, const char *format,
                                ...)
{
    struct note note = { .news = news };
    va_list arguments;
    va_start(arguments, format);
    text_vformat(note.message.text, sizeof note.message.text, format, arguments);
    va_end(arguments);
    file_write_all(thread->notes[1], &note, sizeof note);
}

/* Runs a slice, and returns whether to go on with that stage. */
static bool run_in(struct load_thread *thread, enum load_stage stage)
{
    if (thread->is_ending || load_status(thread->load)->stage != stage)
        return false;
    load_run(thread->load, SLICE_NS);
    return load_status(thread->load)->stage == stage;
}

static void wait_for(struct load_thread *thread, uint64_t ns)
{
    for (uint64_t end_ns = clock_now() + ns; clock_now() < end_ns && !thread->is_ending;)
        load_run(thread->load, SLICE_NS);
}

static void find_server(struct load_thread *thread)
{
    const struct load_status *status = load_status(thread->load);
    for (uint64_t remark_ns = clock_now() + PATIENCE_NS; run_in(thread, LOAD_NO_SERVER);) {
        if (remark_ns != NEVER && (status->why[0] || clock_now() >= remark_ns)) {
            tell(thread, LOAD_NEWS_REMARK, "--load waits: %s",
                 status->why[0] ? status->why : "the command has opened no port so far");
            remark_ns = NEVER;
        }
    }
    while (run_in(thread, LOAD_WAITING))
        continue;
}

static void send_traffic(struct load_thread *thread)
{
    const struct load_status *status = load_status(thread->load);
    unsigned told = 0;
    if (status->model[0])
        tell(thread, LOAD_NEWS_REMARK, "--load asks for the server's first model, %s",
             status->model);
    load_start(thread->load, (struct load_plan){ .traffic = thread->traffic });
    for (uint64_t remark_ns = 0; run_in(thread, LOAD_SENDING);) {
        if (status->failures == told || clock_now() < remark_ns)
            continue;
        told = status->failures;
        remark_ns = clock_now() + PATIENCE_NS;
        tell(thread, LOAD_NEWS_REMARK, "--load: %s (%u of %" PRIu64 " so far)", status->why, told,
             status->sent);
    }
}

static void *run(void *context)
{
    struct load_thread *thread = context;
    const struct load_status *status = load_status(thread->load);
    thread_set_aside();
    find_server(thread);
    if (status->stage == LOAD_IDLE)
        send_traffic(thread);
    /* If the command is ending, that is the news. */
    wait_for(thread, status->is_gone ? EXIT_NS : status->stage == LOAD_IDLE ? LAST_ANSWER_NS : 0);
    if (thread->is_ending)
        return NULL;
    if (status->stage == LOAD_FAILED)
        tell(thread, LOAD_NEWS_FAILED, "--load has stopped: %s", status->why);
    else if (status->failures)
        tell(thread, LOAD_NEWS_DONE, "--load is done, but %u of %" PRIu64 " requests failed: %s",
             status->failures, status->sent, status->why);
    else
        tell(thread, LOAD_NEWS_DONE, "--load is done: all %" PRIu64 " requests were answered",
             status->sent);
    return NULL;
}

static void free_thread(struct load_thread *thread)
{
    load_close(thread->load);
    file_close(&thread->notes[0]);
    file_close(&thread->notes[1]);
    free(thread);
}

struct load_thread *load_thread_start(pid_t command, const struct traffic *traffic,
                                      struct error *error)
{
    struct load_thread *thread = xcalloc(1, sizeof *thread);
    thread->load = load_open(command);
    thread->traffic = traffic;
    thread->notes[0] = thread->notes[1] = -1;
    if (pipe2(thread->notes, O_CLOEXEC | O_NONBLOCK) == 0 &&
        thread_start(&thread->thread, run, thread))
        return thread;
    free_thread(thread);
    fail(error, "cannot start a thread for --load");
    return NULL;
}

int load_thread_fd(const struct load_thread *thread)
{
    return thread->notes[0];
}

enum load_news load_thread_next(struct load_thread *thread, struct error *message)
{
    struct note note;
    if (read(thread->notes[0], &note, sizeof note) != sizeof note)
        return LOAD_NEWS_NONE;
    thread->has_said_last_word = note.news != LOAD_NEWS_REMARK;
    *message = note.message;
    return note.news;
}

static bool has_done_its_work(const struct load_thread *thread, enum load_end end,
                              struct error *why)
{
    const struct load_status *status = load_status(thread->load);
    if (status->why[0] && !status->is_gone && (status->stage == LOAD_FAILED || !status->answered))
        return fail(why, "--load has stopped: %s", status->why);
    if (!status->sent)
        return fail(why, "--load has sent nothing: %s %s",
                    end == LOAD_END_COUNT ? "-n ran out" : "the command ended",
                    status->port ? "before the server was ready" : "with no port open");
    size_t wanted = thread->traffic->requests.count;
    return end == LOAD_END_COUNT || status->answered + status->failures >= wanted ||
           fail(why, "--load has stopped: the command ended after %" PRIu64 " of %zu requests",
                status->answered, wanted);
}

bool load_thread_end(struct load_thread *thread, enum load_end end, struct error *why)
{
    thread->is_ending = true;
    pthread_join(thread->thread, NULL);
    bool is_done =
        end == LOAD_END_USER || thread->has_said_last_word || has_done_its_work(thread, end, why);
    bool was_busy = load_status(thread->load)->stage == LOAD_SENDING;
    free_thread(thread);
    /* A busy llama-server can deadlock in its signal handler. It lets go at its next token. */
    if (was_busy)
        usleep(SLICE_NS / NS_PER_US);
    return is_done;
}
