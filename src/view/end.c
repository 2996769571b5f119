#include "view/end.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "util/text.h"

const char *end_name(const struct run *run)
{
    static const char *const names[] = {
        [END_EXIT] = "exit",
        [END_SIGNAL] = "signal",
        [END_OUT_OF_MEMORY] = "out-of-memory",
    };
    return run->end < COUNT_OF(names) ? names[run->end] : NULL;
}

struct cell end_phrase(const struct run *run)
{
    struct cell cell = { "exited" };
    const char *signal = run->end_signal < NSIG ? sigabbrev_np((int)run->end_signal) : NULL;
    if (run->end == END_OUT_OF_MEMORY)
        TEXT_SET(cell.text, "exited: out of memory");
    else if (run->end == END_SIGNAL && signal)
        TEXT_FORMAT(cell.text, "exited: SIG%s", signal);
    else if (run->end == END_SIGNAL && run->end_signal != UNKNOWN)
        TEXT_FORMAT(cell.text, "exited: signal %" PRIu64, run->end_signal);
    else if (run->end == END_EXIT && run->exit_status != UNKNOWN)
        TEXT_FORMAT(cell.text, "exited: status %" PRIu64, run->exit_status);
    return cell;
}

struct cell end_account(const struct snapshot *snapshot)
{
    struct cell cell = { "" };
    if (snapshot->run.end != END_OUT_OF_MEMORY)
        return cell;
    TEXT_SET(cell.text, "The kernel killed it for lack of memory");
    const struct pool *pool = memory_pool(snapshot, CPU_DEVICE);
    if (pool && pool->limit_bytes != UNKNOWN)
        TEXT_FORMAT(cell.text, "%s, under the %s's %s", cell.text, pool->limited_by,
                    format_short(figure(pool->limit_bytes), UNIT_BYTES).text);
    const char *before = ". It last had";
    for (enum memory_part part = 0; part < MEMORY_PARTS; part++) {
        double bytes = memory_bytes(snapshot, CPU_DEVICE, part);
        if (!bytes)
            continue;
        TEXT_FORMAT(cell.text, "%s%s %s ~%s", cell.text, before, memory_part_names[part],
                    format_short(bytes, UNIT_BYTES).text);
        before = ",";
    }
    TEXT_FORMAT(cell.text, "%s.", cell.text);
    return cell;
}
