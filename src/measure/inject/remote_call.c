#include "measure/inject/remote_call.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure/inject/obstacles.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define SEARCH_NS (2 * NS_PER_S)
enum { GIVE_UP_S = 4, MOST_REFUSALS = 32, ROOM_ALIGNMENT = 16, MAX_PADDING = 65536 };

/* PTRACE_GET_RSEQ_CONFIGURATION, from Linux 5.13, and where its area names the current sequence. */
enum { GET_RSEQ = 0x420f, RSEQ_CURRENT = 8 };

enum restart {
    RESTART_UNSAFE, /* a stop makes it fail, or a signal during the detour would not end it */
    RESTART_LATER,  /* it has a relative timeout, and becomes restart_syscall after one stop */
    RESTART_SAME,   /* making it again is what the kernel would do */
};

/* Unused bytes after an object's code. */
struct room {
    const struct object *object;
    uint64_t at;
    bool is_permanent; /* the object is never unloaded */
};

struct loan {
    const struct process *process;
    int memory;
    const object_list *objects;
    const struct remote_call *remote_call;
    LIST_OF(struct room) rooms;
    int refusal; /* why the last thread could not be traced */
};

/* Written by the tracer, which is a process of its own. */
struct outcome {
    bool is_sent;
    struct error error;
};

/* A socket's timeout would turn the stop into EINTR. */
static bool is_pipe_or_terminal(const struct process *process, uint64_t fd)
{
    char path[32];
    struct stat status;
    TEXT_FORMAT(path, "fd/%d", (int)fd);
    return fstatat(process->dir, path, &status, 0) == 0 &&
           (S_ISFIFO(status.st_mode) || S_ISCHR(status.st_mode));
}

static enum restart restart_of(const struct process *process, const struct system_call *call)
{
    const uint64_t *argument = call->arguments;
    int operation = (int)argument[1] & FUTEX_CMD_MASK;
    switch (call->number) {
    case SYS_futex:
        if (operation == FUTEX_WAIT)
            return argument[3] ? RESTART_LATER : RESTART_SAME;
        return operation == FUTEX_WAIT_BITSET ? RESTART_SAME : RESTART_UNSAFE;
    case SYS_clock_nanosleep:
        return argument[1] & TIMER_ABSTIME ? RESTART_SAME : RESTART_LATER;
    case SYS_nanosleep:
        return RESTART_LATER;
    case SYS_ppoll:
        return argument[3] ? RESTART_UNSAFE : RESTART_SAME;
    case SYS_pselect6:
        return argument[5] ? RESTART_UNSAFE : RESTART_SAME;
    case SYS_read:
        return is_pipe_or_terminal(process, argument[0]) ? RESTART_SAME : RESTART_UNSAFE;
#ifdef __x86_64__
    case SYS_poll:
        return RESTART_LATER;
    case SYS_select:
    case SYS_pause:
#endif
    case SYS_wait4:
    case SYS_waitid:
    case SYS_restart_syscall:
        return RESTART_SAME;
    default:
        return RESTART_UNSAFE;
    }
}

/* Those that sleep come first, since they lose nothing, and the main one last, since most signals
 * go to it. */
static void list_candidates(struct loan *loan, pid_list *candidates)
{
    const struct process *process = loan->process;
    pid_list threads = { 0 }, running = { 0 };
    proc_list_ids(process->dir, "task", &threads);
    for (size_t i = threads.count; i-- > 0;) {
        char path[48], text[256], *at;
        TEXT_FORMAT(path, "task/%d/syscall", threads.at[i]);
        ssize_t size = file_read(process->dir, path, text, sizeof text);
        if (size < 0 && (errno == EPERM || errno == EACCES))
            loan->refusal = errno;
        if (size <= 0)
            continue;
        struct system_call call = { .number = strtol(text, &at, 10) };
        for (size_t n = 0; n < COUNT_OF(call.arguments); n++)
            call.arguments[n] = strtoull(at, &at, 16);
        if (text_starts_with(text, "running"))
            *LIST_ADD(running) = threads.at[i];
        else if (restart_of(process, &call) != RESTART_UNSAFE)
            *LIST_ADD(*candidates) = threads.at[i];
    }
    FOR_EACH (thread, running)
        *LIST_ADD(*candidates) = *thread;
    LIST_FREE(running);
    LIST_FREE(threads);
}

/* Bytes that differ from the file's are in use: a thread may yet come through an earlier detour. */
static uint64_t find_room(const struct loan *loan, const struct object *object)
{
    static char in_memory[MAX_PADDING], in_file[MAX_PADDING];
    const struct mapping *code = &object->code;
    size_t size = code->end - object->code_end;
    if (size < DETOUR_BYTES || size > MAX_PADDING ||
        !memory_read(loan->memory, object->code_end, in_memory, size))
        return 0;
    /* Without the file, only zeros count as free. */
    memset(in_file, 0, size);
    int file = mapping_open(loan->process, code);
    memory_read(file, code->offset + object->code_end - code->start, in_file, size);
    file_close(&file);
    while (size && in_memory[size - 1] == in_file[size - 1])
        size--;
    /* A detour ends with a mark whose last byte is not 0, so this is past its end. */
    uint64_t at = roundup(object->code_end + size, ROOM_ALIGNMENT);
    return at + DETOUR_BYTES <= code->end ? at : 0;
}

static void find_rooms(struct loan *loan)
{
    uint64_t loader = objects_auxiliary(loan->process, AT_BASE);
    uint64_t entry = objects_auxiliary(loan->process, AT_ENTRY);
    loan->rooms.count = 0;
    FOR_EACH (object, *loan->objects) {
        bool is_permanent = object->header == loader || object->defines[IMPORT_ITERATE] ||
                            (entry >= object->code.start && entry < object->code.end);
        uint64_t at = is_permanent || object->slots.count ? find_room(loan, object) : 0;
        if (at)
            *LIST_ADD(loan->rooms) = (struct room){ object, at, is_permanent };
    }
}

/* The kernel restarts a restartable sequence only if it finds the thread inside it. */
static bool may_be_in_sequence(const struct loan *loan, pid_t thread, uint64_t pc)
{
    uint64_t configuration[3], current;
    if (syscall(SYS_ptrace, GET_RSEQ, thread, sizeof configuration, configuration) > 0)
        return configuration[0] && (!memory_read(loan->memory, configuration[0] + RSEQ_CURRENT,
                                                 &current, sizeof current) ||
                                    current);
    /* An older kernel does not tell, but ggml has none. */
    FOR_EACH (object, *loan->objects)
        if (object->defines[HOOKED_ggml_graph_compute] && pc >= object->code.start &&
            pc < object->code.end)
            return false;
    return true;
}

static bool can_leave_here(const struct loan *loan, pid_t thread,
                           const struct user_regs_struct *registers)
{
    struct system_call call;
    if (machine_next_call(registers, loan->memory, &call))
        return restart_of(loan->process, &call) == RESTART_SAME;
    return machine_can_call_anywhere() && !may_be_in_sequence(loan, thread, machine_pc(registers));
}

/* After an exec, `memory` may still be open on what the thread has left. */
static bool thread_sees(const struct loan *loan, pid_t thread, uint64_t at, const char *code,
                        size_t size)
{
    char path[48], seen[DETOUR_BYTES];
    TEXT_FORMAT(path, "task/%d/mem", thread);
    int memory = openat(loan->process->dir, path, O_RDONLY | O_CLOEXEC);
    bool sees = memory_read(memory, at, seen, size) && memcmp(seen, code, size) == 0;
    file_close(&memory);
    return sees;
}

/* The thread is stopped. Nothing changes for it before the last call, which is all or nothing. */
static bool send_off(const struct loan *loan, pid_t thread, struct error *error)
{
    struct user_regs_struct registers;
    struct iovec set = { &registers, sizeof registers };
    if (ptrace(PTRACE_GETREGSET, thread, NT_PRSTATUS, &set) != 0 ||
        set.iov_len != sizeof registers || !can_leave_here(loan, thread, &registers))
        return false;
    uint64_t pc = machine_pc(&registers);
    FOR_EACH (room, loan->rooms) {
        char code[DETOUR_BYTES];
        bool stays =
            room->is_permanent || (pc >= room->object->code.start && pc < room->object->code.end);
        size_t size = stays ? machine_detour(&registers, loan->remote_call, room->at, code) : 0;
        if (!size)
            continue;
        if (!memory_write(loan->memory, room->at, code, size))
            return fail(error, "the kernel lets no debugger write the engine's code");
        return thread_sees(loan, thread, room->at, code, size) &&
               ptrace(PTRACE_SETREGSET, thread, NT_PRSTATUS, &set) == 0;
    }
    return false;
}

/* False with no error means that another thread, or another moment, may do. */
static bool try_thread(struct loan *loan, pid_t thread, struct error *error)
{
    if (ptrace(PTRACE_SEIZE, thread, 0, 0) != 0) {
        /* A thread that is ending is refused too. */
        loan->refusal = errno == ESRCH ? 0 : errno;
        return false;
    }
    loan->refusal = 0;
    /* Of two monitors that get this far at once, at least one sees the other. */
    if (obstacle_in_threads(loan->process, thread, error))
        return false;
    find_rooms(loan);
    if (!loan->rooms.count)
        return fail(error, "the engine's code has no padding left for a thread's way back");
    /* WNOWAIT leaves a signal with the thread, so that it is delivered even if we die. */
    siginfo_t stop = { 0 };
    if (ptrace(PTRACE_INTERRUPT, thread, 0, 0) != 0 ||
        waitid(P_PID, (id_t)thread, &stop, WSTOPPED | WEXITED | WNOWAIT | __WALL) != 0 ||
        stop.si_code != CLD_TRAPPED)
        return false;
    bool is_sent =
        stop.si_status == (PTRACE_EVENT_STOP << 8 | SIGTRAP) && send_off(loan, thread, error);
    ptrace(PTRACE_DETACH, thread, 0, (long)(stop.si_status >> 8 ? 0 : stop.si_status));
    return is_sent;
}

static bool try_threads(struct loan *loan, struct error *error)
{
    uint64_t deadline = clock_now() + SEARCH_NS;
    pid_list candidates = { 0 };
    bool is_sent = false;
    int refusals = 0;
    /* Each gets two turns in a row, for RESTART_LATER. */
    for (size_t turn = 0; !error->text[0] && clock_now() < deadline; turn++) {
        candidates.count = 0;
        list_candidates(loan, &candidates);
        is_sent =
            candidates.count && try_thread(loan, candidates.at[turn / 2 % candidates.count], error);
        refusals = loan->refusal ? refusals + 1 : 0;
        if (is_sent || refusals == MOST_REFUSALS ||
            obstacle_in_state(loan->process, loan->memory, error))
            break;
        usleep(turn < 16 ? 200 : 5000);
    }
    LIST_FREE(candidates);
    if (loan->refusal && !obstacle_in_threads(loan->process, 0, error))
        obstacle_explain(loan->process, loan->refusal, error);
    return is_sent;
}

/* The tracer is a child that no Ctrl-Z reaches, so the thread is never held while we are stopped.
 * Its exit also lets go of a thread that would not stop, which no ptrace request can. */
bool remote_call_start(const struct process *process, int memory, const object_list *objects,
                       const struct remote_call *remote_call, struct error *error)
{
    struct outcome *outcome =
        mmap(NULL, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return fail(error, "cannot start a tracer: %s", strerror(errno));
    pid_t tracer = fork();
    if (tracer == 0) {
        struct loan loan = {
            .process = process, .memory = memory, .objects = objects, .remote_call = remote_call
        };
        sigset_t others;
        sigfillset(&others);
        sigdelset(&others, SIGALRM);
        sigprocmask(SIG_SETMASK, &others, NULL);
        signal(SIGALRM, SIG_DFL);
        alarm(GIVE_UP_S);
        setpgid(0, 0);
        outcome->is_sent = try_threads(&loan, &outcome->error);
        _exit(0);
    }
    if (tracer < 0)
        fail(&outcome->error, "cannot start a tracer: %s", strerror(errno));
    while (tracer > 0 && waitpid(tracer, NULL, 0) < 0 && errno == EINTR)
        continue;
    const struct outcome result = *outcome;
    munmap(outcome, sizeof *outcome);
    return result.is_sent ||
           fail(error, "%s",
                result.error.text[0] ? result.error.text
                                     : "no thread of the engine was at a place where it can be "
                                       "interrupted unnoticed; try again while it works");
}
