/* The BPF programs, loaded. */
#pragma once

#include <stddef.h>

#include "bpf/tally.h"
#include "util/error.h"

enum link_kind {
    LINK_MULTI, /* uprobe_multi: one link a file, in and out at once */
    LINK_PERF,  /* a perf event for each site: any kernel, but slow to go */
};

/* BPF_TRACE_UPROBE_MULTI, which Debian 12's headers lack. */
enum { UPROBE_MULTI = 48 };

enum { SOCKET_PROGRAMS = 3 };

struct probes {
    struct probes_bpf *skeleton;
    enum link_kind link_kind;
    struct tally *tally;
    struct bpf_link *socket_links[SOCKET_PROGRAMS];
    int slices, records, wakeups; /* ring buffers */
    /* A hit, as measured on ourselves: in a loop, with the caches emptied, and what it adds that
     * the kernel has to single-step it. */
    double warm_ns, cold_ns, stepping_ns;
};

/* Loads the programs and proves on our own code that this kind of link works. The error says what
 * is missing and how to get it. */
bool probes_open(struct probes *probes, enum link_kind kind, size_t slice_bytes,
                 struct error *error);

/* Loads them again, with the kind of link and the prices of some that were opened before. */
bool probes_open_like(struct probes *probes, const struct probes *proven, size_t slice_bytes,
                      struct error *error);
void probes_close(struct probes *probes);

/* These see every socket of the machine, so they are in only for a server. Where the kernel lacks
 * one of them, none is. */
void probes_watch_sockets(struct probes *probes, bool wanted);

int probes_program(const struct probes *probes, enum site_kind kind);
