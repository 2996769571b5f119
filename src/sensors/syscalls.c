#include "sensors/syscalls.h"

#include <stdlib.h>

#include "util/text.h"

/* From the C library's headers for the architecture that we are built for, by number. */
static const char *const names[] = {
#include "syscall_names.h"
};

long syscall_parse(const char *text)
{
    char *end;
    long number = strtol(text, &end, 10);
    return end == text || *end != ' ' ? SYSCALL_RUNNING : MAX(number, SYSCALL_NONE);
}

void blocked_add(blocked_list *list, long number, uint64_t ns)
{
    FOR_EACH (blocked, *list) {
        if (blocked->number == number) {
            blocked->ns += ns;
            return;
        }
    }
    *LIST_ADD(*list) = (struct blocked){ number, ns };
}

void blocked_report(const blocked_list *list, uint64_t tid, bool is_32_bit,
                    struct snapshot *snapshot)
{
    FOR_EACH (blocked, *list) {
        struct syscall *row = LIST_ADD(snapshot->syscalls);
        *row = (struct syscall){ .tid = tid, .blocked_ns = blocked->ns };
        if (!is_32_bit && (size_t)blocked->number < COUNT_OF(names) && names[blocked->number])
            TEXT_SET(row->name, names[blocked->number]);
        else
            TEXT_FORMAT(row->name, blocked->number == SYSCALL_NONE ? NO_SYSCALL : "syscall_%ld",
                        blocked->number);
    }
}
