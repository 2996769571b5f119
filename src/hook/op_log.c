#include "hook/op_log.h"

#include "bpf/account_ops.h"

uint32_t op_log_count(const struct op_log *log, struct tally *tally, struct thread_state *state,
                      uint64_t now)
{
    if (log->next == log->first)
        return 0;
    int64_t ticks = (int64_t)(read_ticks(log) - log->since_ticks), reached = 0;
    double ns_per_tick = ticks > 0 ? (double)(now - log->since_ns) / (double)ticks : 0;
    for (const struct logged_op *op = log->first; op < log->next; op++) {
        /* A suspend may set the counter back. */
        int64_t at = (int64_t)(op->ticks - log->since_ticks);
        reached = at > reached && at <= ticks ? at : reached;
        /* In such a step these two words are all that is read of a tensor. */
        account_op(tally, state, (uintptr_t)op->op_and_kind - TENSOR_OP, op->fused,
                   log->since_ns + (uint64_t)(int64_t)((double)reached * ns_per_tick));
    }
    return (uint32_t)(log->next - log->first);
}
