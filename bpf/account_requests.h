/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The events of a request that are outside any step. They need no state of a thread, since a server
 * may have a thread for each connection. No byte that a client sends or gets is read. */
#pragma once

#include "portable.h"
#include "tally.h"

_Static_assert(SITE_TEXT - SITE_LOAD == RECORD_TEXT - RECORD_LOAD, "in the same order");

enum { UPLOAD_NS = 20000000 }; /* pieces of a request that come so close are not worth a record */
enum { CONTINUE_BYTES = 25 };  /* "HTTP/1.1 100 Continue" is no answer */

/* The host defines these. The first fills in the peer, and is false if it is no client's socket. */
INLINE bool host_find_peer(const struct tally *tally, struct short_record *record);
INLINE void host_short_record(struct tally *tally, struct short_record *record);

INLINE void send_short_record(struct tally *tally, struct short_record *record, uint32_t kind)
{
    record->kind = (uint8_t)kind;
    record->size = sizeof *record;
    host_short_record(tally, record);
    ADD(tally->totals.records, 1);
}

/* A tokenizer that has too little room returns the length negated. */
INLINE void account_outside(struct tally *tally, uint32_t site, int32_t result, uint64_t now)
{
    struct short_record record;
    __builtin_memset(&record, 0, sizeof record);
    record.now_ns = now;
    if (site == SITE_TEXT)
        record.tokens = result < 0 ? -(uint32_t)result : (uint32_t)result;
    send_short_record(tally, &record, site - SITE_LOAD + RECORD_LOAD);
}

/* `kind` is RECORD_RECEIVED, RECORD_SENT or RECORD_CLOSED. */
INLINE void account_socket(struct tally *tally, uint32_t kind, uint64_t socket, uint64_t bytes,
                           uint64_t now)
{
    struct socket_slot *slot = &tally->sockets[below(socket_index(socket), SOCKETS)];
    bool is_known = slot->socket == socket;
    uint64_t sent_ns = is_known ? slot->sent_ns : 0;
    if (kind == RECORD_SENT && sent_ns)
        slot->sent_ns = now;
    if (kind == RECORD_SENT       ? (sent_ns && bytes > END_BYTES) || bytes == CONTINUE_BYTES
        : kind == RECORD_RECEIVED ? is_known && !sent_ns && now - slot->recorded_ns < UPLOAD_NS
                                  : !is_known)
        return;
    struct short_record record;
    __builtin_memset(&record, 0, sizeof record);
    record.now_ns = now;
    record.call_start_ns = sent_ns;
    record.context = socket;
    record.tokens = kind == RECORD_SENT ? (uint32_t)bytes : 0;
    record.kind = (uint8_t)kind;
    if (!host_find_peer(tally, &record) && kind != RECORD_CLOSED)
        return;
    send_short_record(tally, &record, kind);
    /* The socket that gives its slot up may have sent its last. */
    if (!is_known && slot->socket && slot->sent_ns) {
        record.context = slot->socket;
        record.now_ns = slot->sent_ns;
        record.socket.port = record.tokens = 0;
        send_short_record(tally, &record, RECORD_SENT);
    }
    slot->socket = kind == RECORD_CLOSED ? 0 : socket;
    slot->recorded_ns = now;
    slot->sent_ns = kind == RECORD_SENT ? now : 0;
}
