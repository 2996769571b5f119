#include "hook/requests.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "bpf/account_requests.h"
#include "hook/routes.h"
#include "hook/system_call.h"

enum { COARSE_MS = 10 }; /* the kernel tells a socket's times to a tick */

union address {
    struct sockaddr_in four;
    struct sockaddr_in6 six;
    struct sockaddr any;
};

INLINE void host_short_record(struct tally *tally, struct short_record *record)
{
    struct shared *shared = (struct shared *)((char *)tally - offsetof(struct shared, tally));
    record->thread = thread_number();
    record_ring_write(&shared->records, record, sizeof *record);
}

static union address address_of(long fd, long call)
{
    union address address = { .six = { 0 } };
    system_call(call, fd, (long)&address, (long)&(socklen_t){ sizeof address }, 0, 0);
    return address;
}

/* A server may read a request late, and take a second to notice that its client has gone. */
static uint32_t age_ms(long fd, uint32_t kind)
{
    struct tcp_info info = { 0 };
    system_call(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, (long)&info,
                (long)&(socklen_t){ sizeof info });
    uint32_t ms = kind == RECORD_CLOSED ? info.tcpi_last_ack_recv : info.tcpi_last_data_recv;
    return ms > COARSE_MS ? ms : 0;
}

INLINE bool host_find_peer(const struct tally *tally, struct short_record *record)
{
    long fd = (long)record->context - 1;
    const union address own = address_of(fd, SYS_getsockname);
    sa_family_t family = own.six.sin6_family;
    if (family != AF_INET && family != AF_INET6)
        return family == AF_UNIX && own.any.sa_data[0] && tally->settings.port == UNIX_PORT;
    if (record->kind != RECORD_CLOSED &&
        __builtin_bswap16(own.six.sin6_port) != tally->settings.port)
        return false;
    const union address peer = address_of(fd, SYS_getpeername);
    uint32_t mapped[4] = { 0, 0, 0xffff0000, peer.four.sin_addr.s_addr };
    __builtin_memcpy(record->socket.peer, family == AF_INET ? (void *)mapped : &peer.six.sin6_addr,
                     PEER_SIZE);
    record->socket.port = peer.six.sin6_port;
    if (record->kind != RECORD_SENT) {
        record->tokens = age_ms(fd, record->kind);
        /* The kernel's clock has gone on during a hold. */
        uint64_t since_ms = (record->now_ns - tally->settings.released_ns) / 1000000;
        record->tokens = record->tokens < since_ms ? record->tokens : (uint32_t)since_ms;
        record->now_ns -= record->tokens * 1000000ull;
    }
    return peer.six.sin6_port;
}

/* `result` is the call's. errno is the C library's, so the kernel is asked why one has failed. */
static void note_socket(uint32_t kind, int fd, ssize_t result)
{
    struct shared *shared = host_shared_if_set_up();
    if (!shared || !shared->tally.settings.port ||
        (result < 0 && address_of(fd, SYS_getpeername).six.sin6_family))
        return;
    account_socket(&shared->tally, result > 0 ? kind : RECORD_CLOSED, (uint64_t)fd + 1,
                   (uint64_t)result, host_clock());
}

void note_outside(uint32_t site, int32_t result)
{
    struct shared *shared = host_shared_if_set_up();
    if (shared)
        account_outside(&shared->tally, site, result, host_clock());
}

/* It has more arguments than the others. */
EXPORT(int32_t llama_tokenize(void *vocabulary, void *text, long size, void *tokens, long room,
                              long adds_special, long parses_special))
{
    FIND_REAL(llama_tokenize, ggmltop_injection.real[HOOKED_llama_tokenize]);
    if (!real)
        return -1;
    int32_t length = real(vocabulary, text, size, tokens, room, adds_special, parses_special);
    note_outside(SITE_TEXT, length);
    return length;
}

/* Any program may call these two, also from a signal handler. So they look nothing up, and go to
 * the C library's functions that do the same. */
__attribute__((visibility("default"))) ssize_t recv(int fd, void *buf, size_t n, int flags)
{
    __typeof__(recv) *real = (void *)ggmltop_injection.real[HOOKED_recv];
    ssize_t got = real ? real(fd, buf, n, flags) : recvfrom(fd, buf, n, flags, NULL, NULL);
    if (n && !(got > 0 && flags & MSG_PEEK))
        note_socket(RECORD_RECEIVED, fd, got);
    return got;
}

__attribute__((visibility("default"))) ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    __typeof__(send) *real = (void *)ggmltop_injection.real[HOOKED_send];
    ssize_t sent = real ? real(fd, buf, n, flags) : sendto(fd, buf, n, flags, NULL, 0);
    if (n)
        note_socket(RECORD_SENT, fd, sent);
    return sent;
}
