#include "measure/probes/programs.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __clang_analyzer__
/* It takes a system header's function to free nothing, and would see a leak in the skeleton. */
void destroy_skeleton(struct bpf_object_skeleton *skeleton);
#define bpf_object__destroy_skeleton destroy_skeleton
#endif

#include "measure/probes/calibrate.h"
#include "probes.skel.h"
#include "util/file.h"

/* Some 3,000 steps. The kernel maps it twice, and both count as our memory. */
enum { RECORD_BYTES = 1 << 19 };

static int print_log(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level != LIBBPF_DEBUG && getenv("GGMLTOP_DEBUG") ? vfprintf(stderr, format, arguments)
                                                            : 0;
}

static struct bpf_program *program_for(const struct probes *probes, enum site_kind kind)
{
    __typeof__(probes->skeleton->progs) *all = &probes->skeleton->progs;
#define PROGRAM_OF(name, group) all->ggml_##name,
    struct bpf_program *const programs[SITE_KINDS] = { SITES(PROGRAM_OF) };
    return programs[kind];
}

int probes_program(const struct probes *probes, enum site_kind kind)
{
    bool multi = probes->link_kind == LINK_MULTI;
    return bpf_program__fd(multi ? probes->skeleton->progs.ggml_any : program_for(probes, kind));
}

static bool explain_refusal(int cause, struct error *error)
{
    if (cause == EPERM && geteuid() != 0)
        return fail(error, "BPF needs root: run ggmltop with sudo");
    if (cause == EPERM)
        return fail(error, "BPF is denied even to root: leave the kernel's lockdown, or give the "
                           "container --privileged");
    if (cause == ENOSYS)
        return fail(error, "the kernel has no BPF: it needs CONFIG_BPF_SYSCALL");
    return fail(error,
                "the kernel refused the BPF programs (%s): they need Linux 5.8 with "
                "CONFIG_BPF_EVENTS; GGMLTOP_DEBUG=1 prints its log",
                strerror(cause));
}

static struct bpf_program *socket_program(const struct probes *probes, size_t index)
{
    __typeof__(probes->skeleton->progs) *all = &probes->skeleton->progs;
    return (struct bpf_program *const[SOCKET_PROGRAMS]){ all->ggml_received, all->ggml_sent,
                                                         all->ggml_closed }[index];
}

void probes_watch_sockets(struct probes *probes, bool wanted)
{
    for (size_t i = 0; wanted && i < SOCKET_PROGRAMS; i++)
        wanted = probes->socket_links[i] ||
                 (probes->socket_links[i] = bpf_program__attach(socket_program(probes, i)));
    for (size_t i = 0; !wanted && i < SOCKET_PROGRAMS; i++) {
        bpf_link__destroy(probes->socket_links[i]);
        probes->socket_links[i] = NULL;
    }
}

/* The strictest lockdown lets no program read the kernel's memory. */
static bool may_read_kernel(void)
{
    char mode[64] = "";
    file_read(AT_FDCWD, "/sys/kernel/security/lockdown", mode, sizeof mode);
    return !strstr(mode, "[confidentiality]");
}

static bool load(struct probes *probes, size_t slice_bytes, struct error *error)
{
    libbpf_set_print(print_log);
    struct probes_bpf *skeleton = probes->skeleton = probes_bpf__open();
    if (!skeleton)
        return explain_refusal(errno, error);
    bool multi = probes->link_kind == LINK_MULTI;
    for (int kind = 0; kind < SITE_KINDS; kind++)
        bpf_program__set_autoload(program_for(probes, kind), !multi);
    bpf_program__set_autoload(skeleton->progs.ggml_any, multi);
    for (size_t i = 0; i < SOCKET_PROGRAMS; i++)
        bpf_program__set_autoload(socket_program(probes, i), may_read_kernel());
    bpf_program__set_expected_attach_type(skeleton->progs.ggml_any,
                                          (enum bpf_attach_type)UPROBE_MULTI);
    bpf_map__set_max_entries(skeleton->maps.ggml_slices, (uint32_t)slice_bytes);
    bpf_map__set_max_entries(skeleton->maps.ggml_records, RECORD_BYTES);
    bpf_map__set_max_entries(skeleton->maps.ggml_wakeups, (uint32_t)sysconf(_SC_PAGESIZE));
    if (probes_bpf__load(skeleton) != 0)
        return explain_refusal(errno, error);

    void *tally = mmap(NULL, sizeof *probes->tally, PROT_READ | PROT_WRITE, MAP_SHARED,
                       bpf_map__fd(skeleton->maps.ggml_tally), 0);
    if (tally == MAP_FAILED)
        return explain_refusal(errno, error);
    probes->tally = tally;
    probes->slices = bpf_map__fd(skeleton->maps.ggml_slices);
    probes->records = bpf_map__fd(skeleton->maps.ggml_records);
    probes->wakeups = bpf_map__fd(skeleton->maps.ggml_wakeups);
    return true;
}

bool probes_open(struct probes *probes, enum link_kind kind, size_t slice_bytes,
                 struct error *error)
{
    *probes = (struct probes){ .link_kind = kind };
    if (load(probes, slice_bytes, error) && calibrate(probes, error))
        return true;
    probes_close(probes);
    return false;
}

bool probes_open_like(struct probes *probes, const struct probes *proven, size_t slice_bytes,
                      struct error *error)
{
    *probes = *proven;
    probes->tally = NULL;
    if (load(probes, slice_bytes, error))
        return true;
    probes_close(probes);
    return false;
}

void probes_close(struct probes *probes)
{
    probes_watch_sockets(probes, false);
    if (probes->tally)
        munmap(probes->tally, sizeof *probes->tally);
    probes_bpf__destroy(probes->skeleton);
    *probes = (struct probes){ 0 };
}
