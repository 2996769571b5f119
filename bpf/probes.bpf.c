/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The uprobes, and three tracepoints for the sockets. They need no kernel BTF, and none is a return
 * probe, through which a C++ exception could not unwind. */
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "account.h"
#include "account_requests.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* The start of the kernel's struct pt_regs, which is part of its interface. */
struct registers {
    uint64_t at[21];
};

#if defined(__TARGET_ARCH_x86)
#define ARGUMENT(registers, index) (registers)->at[14 - (index)] /* rdi, rsi, rdx, rcx */
#define RESULT(registers) (registers)->at[10]
#else
#define ARGUMENT(registers, index) (registers)->at[index]
#define RESULT(registers) (registers)->at[0]
#endif

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct tally));
} ggml_tally SEC(".maps");

/* Threads come and go, so the states that have been unused longest make room. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct thread_state));
} ggml_threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct thread_state));
} ggml_blank SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ggml_slices SEC(".maps"), ggml_records SEC(".maps"), ggml_wakeups SEC(".maps");

INLINE uint64_t host_now(void)
{
    const struct tally *tally = bpf_map_lookup_elem(&ggml_tally, &(uint32_t){ 0 });
    return bpf_ktime_get_ns() - (tally ? tally->settings.held_ns : 0);
}

INLINE bool host_read_data(void *to, uint32_t size, uint64_t address)
{
    /* Android keeps a tag in the top byte of heap pointers. */
    return bpf_probe_read_user(to, size, (const void *)(address << 8 >> 8)) == 0;
}

INLINE void host_read(void *to, uint32_t size, uint64_t address)
{
    host_read_data(to, size, address);
}

INLINE void host_record(struct thread_state *thread, uint32_t size)
{
    thread->record.thread = thread->tid;
    bpf_ringbuf_output(&ggml_records, &thread->record, below(size, sizeof thread->record + 1),
                       BPF_RB_NO_WAKEUP);
}

INLINE void host_short_record(struct tally *tally, struct short_record *record)
{
    (void)tally;
    record->thread = (uint32_t)bpf_get_current_pid_tgid();
    bpf_ringbuf_output(&ggml_records, record, sizeof *record, BPF_RB_NO_WAKEUP);
}

INLINE bool host_emit(struct thread_state *thread)
{
    thread->slice.tid = thread->tid;
    thread->slice.cpu = bpf_get_smp_processor_id();
    return bpf_ringbuf_output(&ggml_slices, &thread->slice, sizeof thread->slice,
                              BPF_RB_NO_WAKEUP) == 0;
}

INLINE void host_wake_monitor(void)
{
    uint64_t nothing = 0;
    bpf_ringbuf_output(&ggml_wakeups, &nothing, sizeof nothing, 0);
}

INLINE void *only_entry(void *map)
{
    uint32_t zero = 0;
    return bpf_map_lookup_elem(map, &zero);
}

INLINE struct tally *host_tally(void)
{
    return only_entry(&ggml_tally);
}

INLINE struct thread_state *host_thread(void)
{
    uint32_t tid = (uint32_t)bpf_get_current_pid_tgid();
    return bpf_map_lookup_elem(&ggml_threads, &tid);
}

INLINE void host_plan_step(struct thread_state *thread)
{
    (void)thread;
}

INLINE void host_survey(struct tally *tally, uint64_t index, uint64_t graph, uint32_t shape)
{
    struct context_slot *context = &tally->contexts[below(index, CONTEXTS)];
    if (context->graph || host_now() < context->retry_ns)
        return;
    context->shape = shape;
    context->graph = graph;
    host_wake_monitor();
}

/* BPF has no barrier, so the monitor also holds a node against its key. */
INLINE void host_release(void)
{
    __asm__ volatile("" : : : "memory");
}

INLINE void host_expire_pages(void)
{
}

/* In the engine's namespace; zeros for a thread of another. */
INLINE struct bpf_pidns_info own_ids(const struct settings *settings)
{
    uint64_t outermost = bpf_get_current_pid_tgid();
    struct bpf_pidns_info ids = { .pid = (uint32_t)outermost, .tgid = outermost >> 32 };
    if (settings->namespace_inode)
        bpf_get_ns_current_pid_tgid(settings->namespace_device, settings->namespace_inode, &ids,
                                    sizeof ids);
    return ids;
}

INLINE struct thread_state *engine_thread(uint32_t inner_tid)
{
    uint32_t tid = (uint32_t)bpf_get_current_pid_tgid();
    struct thread_state *thread = bpf_map_lookup_elem(&ggml_threads, &tid), *blank;
    if (!thread && (blank = only_entry(&ggml_blank))) {
        bpf_map_update_elem(&ggml_threads, &tid, blank, BPF_NOEXIST);
        thread = bpf_map_lookup_elem(&ggml_threads, &tid);
    }
    if (thread)
        thread->tid = inner_tid;
    return thread;
}

INLINE int on_op(struct registers *registers, bool fused)
{
    uint32_t params[2]; /* this thread's index, and the number of threads */
    host_read(params, sizeof params, ARGUMENT(registers, 0));
    if (params[0] != 0)
        return 0;
    uint64_t now = host_now();
    uint32_t tid = (uint32_t)bpf_get_current_pid_tgid();
    struct tally *tally = only_entry(&ggml_tally);
    struct thread_state *thread = bpf_map_lookup_elem(&ggml_threads, &tid);
    if (!tally)
        return 0;
    ADD(tally->totals.hits[SITE_OP], 1);
    if (!thread || thread->call.epoch != tally->settings.epoch)
        return 0;
    tally->totals.threads = params[1];
    account_op(tally, thread, ARGUMENT(registers, 1), fused, now);
    return 0;
}

INLINE int on_site(struct registers *registers, uint32_t site)
{
    if (site >= SITE_OP)
        return on_op(registers, site == SITE_FUSED);
    uint64_t now = host_now();
    const uint64_t arguments[ARGUMENTS] = { ARGUMENT(registers, 0), ARGUMENT(registers, 1),
                                            ARGUMENT(registers, 2), ARGUMENT(registers, 3) };
    struct tally *tally = only_entry(&ggml_tally);
    if (!tally)
        return 0;
    /* A uprobe's own filter goes by address space, which a vfork child shares. */
    const struct bpf_pidns_info ids = own_ids(&tally->settings);
    if (!ids.tgid || ids.tgid != tally->settings.pid)
        return 0;
    ADD(tally->totals.hits[below(site, SITE_KINDS)], 1);
    if (IS_OUTSIDE_STEPS(site)) {
        account_outside(tally, site, (int32_t)RESULT(registers), now);
        return 0;
    }
    struct thread_state *thread = engine_thread(ids.pid);
    if (thread)
        account(tally, thread, site, arguments, now);
    return 0;
}

/* One uprobe_multi link holds all the sites of a file, and a cookie tells them apart. */
SEC("uprobe")
int ggml_any(struct registers *registers)
{
    return on_site(registers, (uint32_t)bpf_get_attach_cookie(registers));
}

/* Older kernels have no cookies, so there each kind of site has a program. */
#define PROGRAM(name, group)                                                                       \
    SEC("uprobe")                                                                                  \
    int ggml_##name(struct registers *registers)                                                   \
    {                                                                                              \
        return on_site(registers, SITE_##name);                                                    \
    }

SITES(PROGRAM)

/* The start of the kernel's struct sock_common, which has been the same since Linux 4.4. */
struct socket_copy {
    uint32_t peer, own, hash;
    uint16_t peer_port, own_port, family; /* only the first is in network order */
    uint64_t others[4];
    uint64_t peer6[2], own6[2];
};

enum { FAMILY_UNIX = 1, FAMILY_INET = 2, FAMILY_INET6 = 10, PEEK = 2 };
enum { TCP_ESTABLISHED = 1, TCP_CLOSE = 7, TCP_CLOSE_WAIT = 8 };

INLINE bool is_inet(const struct socket_copy *copy)
{
    return copy->family == FAMILY_INET || copy->family == FAMILY_INET6;
}

INLINE bool host_find_peer(const struct tally *tally, struct short_record *record)
{
    struct socket_copy copy;
    uint64_t *peer = WORDS(record->socket.peer);
    bpf_probe_read_kernel(&copy, sizeof copy, (const void *)record->context);
    if (!is_inet(&copy))
        return copy.family == FAMILY_UNIX && tally->settings.port == UNIX_PORT;
    peer[0] = copy.family == FAMILY_INET ? 0 : copy.peer6[0];
    peer[1] = copy.family == FAMILY_INET ? (uint64_t)copy.peer << 32 | 0xffff0000 : copy.peer6[1];
    record->socket.port = copy.peer_port;
    return copy.own_port == tally->settings.port;
}

/* A local client may be gone before the monitor could look for it. */
INLINE void name_sender(struct tally *tally, uint64_t socket)
{
    struct socket_copy copy;
    struct short_record record;
    bpf_probe_read_kernel(&copy, sizeof copy, (const void *)socket);
    if (!is_inet(&copy) || __builtin_bswap16(copy.peer_port) != tally->settings.port)
        return;
    bool is_ipv4 = copy.family == FAMILY_INET || (uint32_t)copy.peer6[1] == 0xffff0000;
    bool is_local = is_ipv4 ? copy.peer == copy.own || (uint8_t)copy.peer == 127
                            : copy.peer6[0] == copy.own6[0] && copy.peer6[1] == copy.own6[1];
    uint64_t now = host_now();
    if (!is_local ||
        (copy.own_port == tally->last_sender.port && now - tally->last_sender.ns < UPLOAD_NS))
        return;
    tally->last_sender.port = copy.own_port;
    tally->last_sender.ns = now;
    uint64_t ids = bpf_get_current_pid_tgid();
    __builtin_memset(&record, 0, sizeof record);
    record.now_ns = now;
    record.tokens = ids >> 32 == (uint32_t)ids ? 0 : ids >> 32;
    record.socket.port = __builtin_bswap16(copy.own_port);
    bpf_get_current_comm(record.socket.peer, sizeof record.socket.peer);
    send_short_record(tally, &record, RECORD_SENDER);
}

INLINE bool is_server(const struct tally *tally)
{
    uint32_t pid = own_ids(&tally->settings).tgid;
    return pid && pid == tally->settings.server_pid;
}

/* These have the socket, the result and the flags. Linux has had them since 6.3. */
SEC("raw_tp/sock_recv_length")
int ggml_received(uint64_t *arguments)
{
    struct tally *tally = host_tally();
    int32_t size = (int32_t)arguments[1];
    if (tally && (!size || (size > 0 && !(arguments[2] & PEEK))) && is_server(tally))
        account_socket(tally, size ? RECORD_RECEIVED : RECORD_CLOSED, arguments[0], size,
                       host_now());
    return 0;
}

SEC("raw_tp/sock_send_length")
int ggml_sent(uint64_t *arguments)
{
    struct tally *tally = host_tally();
    int32_t size = (int32_t)arguments[1];
    if (!tally || size <= 0)
        return 0;
    if (is_server(tally))
        account_socket(tally, RECORD_SENT, arguments[0], size, host_now());
    else
        name_sender(tally, arguments[0]);
    return 0;
}

/* A server may take a second to notice that its client has gone. */
SEC("raw_tp/inet_sock_set_state")
int ggml_closed(uint64_t *arguments)
{
    struct tally *tally = host_tally();
    uint32_t from = (uint32_t)arguments[1], to = (uint32_t)arguments[2];
    if (tally && from == TCP_ESTABLISHED && (to == TCP_CLOSE_WAIT || to == TCP_CLOSE))
        account_socket(tally, RECORD_CLOSED, arguments[0], 0, host_now());
    return 0;
}
