/* The readers, on trees laid out as the kernel's documentation has them. */
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sensors/gpu/name.h"
#include "sensors/sensors.h"
#include "sensors/tracepoints.h"
#include "util/clock.h"
#include "util/text.h"

#include <cmocka.h>

static char root[64];
static struct process process;
static struct sensors *sensors;
static struct snapshot snapshot;
static const struct machine *const machine = &snapshot.machine;
static uint64_t now_ns, core;
static bool is_idle;

static const char *prepare(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    return path;
}

PRINTF_LIKE(2) static void put(const char *name, const char *format, ...)
{
    FILE *file = fopen(prepare(name), "w");
    assert_non_null(file);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    fclose(file);
}

static void put_link(const char *name, const char *target)
{
    assert_int_equal(symlink(target, prepare(name)), 0);
}

static int set_up(void **state)
{
    (void)state;
    strcpy(root, "/tmp/ggmltop-test.XXXXXX");
    assert_non_null(mkdtemp(root));
    prepare("sys/");
    process = (struct process){ getpid(), open(prepare("proc/1/"), O_RDONLY | O_DIRECTORY) };
    char sysfs[128], procfs[128];
    TEXT_FORMAT(sysfs, "%s/sys", root);
    TEXT_FORMAT(procfs, "%s/proc", root);
    struct error error;
    sensors = sensors_open(
        (struct sensor_settings){ .interval_ns = NS_PER_MS, .sysfs = sysfs, .procfs = procfs },
        &error);
    now_ns = core = 0;
    is_idle = false;
    return !sensors;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int tear_down(void **state)
{
    (void)state;
    sensors_close(sensors);
    process_close(&process);
    snapshot_free(&snapshot);
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void next_second(void)
{
    if (!now_ns)
        sensors_attach(sensors, &process);
    snapshot_clear(&snapshot);
    snapshot.run.state = RUN_RUNNING;
    snapshot.run.elapsed_ns = now_ns += NS_PER_S;
    *LIST_ADD(snapshot.threads) = (struct thread){ .tid = 1, .core = 63, .run_ns = 5 };
    *LIST_ADD(snapshot.threads) =
        (struct thread){ .tid = (uint64_t)getpid(), .core = core, .run_ns = is_idle ? 0 : now_ns };
    sensors_read(sensors, &snapshot);
}

/* UNKNOWN if there is no such row. */
static uint64_t reading(const char *name)
{
    FOR_EACH (row, snapshot.readings)
        if (strcmp(row->name, name) == 0)
            return row->level == UNKNOWN ? row->count : row->level;
    return UNKNOWN;
}

static void what_is_missing_is_unknown(void **state)
{
    (void)state;
    next_second();
    const uint64_t figures[] = { machine->quota_permille,     machine->throttled_ns,
                                 machine->memory_limit_bytes, machine->resident_bytes,
                                 machine->disk_bytes,         machine->major_faults,
                                 machine->little_cores,       machine->clock_khz,
                                 machine->temperature_mc };
    for (size_t i = 0; i < COUNT_OF(figures); i++)
        assert_true(figures[i] == UNKNOWN);
    assert_int_equal(snapshot.readings.count + snapshot.events.count + snapshot.functions.count, 0);
}

static void memory_totals_outlast_the_process(void **state)
{
    (void)state;
    put("proc/1/stat", "1 (a) R 1 (b) R 0 1 1 0 -1 0 700 0 9 0 5 5 0 0 20 0 1 0 3 4096 250 0 0 0 0 "
                       "0 0 0 0 0 0 0 0 0 17 1 0 0\n");
    put("proc/1/io", "rchar: 1\nwchar: 2\nread_bytes: 8192\nwrite_bytes: 3\n");
    next_second();
    assert_int_equal(reading("resident memory"), 250 * getpagesize());
    assert_int_equal(reading("minor faults"), 700);
    put("proc/1/stat", "%s", "");
    put("proc/1/io", "%s", "");
    next_second();
    assert_true(reading("resident memory") == UNKNOWN);
    assert_int_equal(machine->major_faults, 9);
    assert_int_equal(machine->disk_bytes, 8192);
}

static void put_throttling(const char *name, int periods, int throttled, int us)
{
    put(name,
        "usage_usec 1\nuser_usec 1\nsystem_usec 0\nnr_periods %d\nnr_throttled %d\n"
        "throttled_usec %d\nnr_bursts 0\nburst_usec 0\n",
        periods, throttled, us);
}

static void cgroup_2_is_read_up_the_hierarchy_and_followed(void **state)
{
    (void)state;
    put("proc/self/mountinfo",
        "22 1 0:20 / /proc rw - proc proc rw\n"
        "30 1 0:26 / %s/c\\040g rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate\n",
        root);
    put("proc/1/cgroup", "0::/pod/box\n");
    put("cpu.max", "1000 100000\n"); /* above the mount */
    put("c g/pod/cpu.max", "150000 100000\n");
    put("c g/pod/box/cpu.max", "max 100000\n");
    put("c g/pod/memory.max", "4000000\n");
    put("c g/pod/box/memory.max", "max\n");
    put("c g/pod/box/memory.high", "3000000\n");
    put_throttling("c g/pod/cpu.stat", 100, 50, 9000);
    next_second();
    put_throttling("c g/pod/cpu.stat", 110, 58, 9400);
    next_second();
    assert_int_equal(machine->quota_permille, 1500);
    assert_int_equal(machine->quota_periods, 10);
    assert_int_equal(machine->throttled_periods, 8);
    assert_int_equal(machine->throttled_ns, 400000);
    assert_int_equal(machine->memory_limit_bytes, 3000000);
    assert_true(machine->cgroup_free_bytes == UNKNOWN);

    /* The parent's limit is looser, but its other children use it up. */
    put("c g/pod/box/cpu.max", "100000 100000\n");
    put_throttling("c g/pod/box/cpu.stat", 5, 0, 0);
    put_throttling("c g/pod/cpu.stat", 120, 66, 9500);
    next_second();
    assert_int_equal(machine->quota_permille, 1500);

    put("proc/1/cgroup", "0::/other\n");
    put("c g/other/cpu.max", "25000 50000\n");
    put_throttling("c g/other/cpu.stat", 1, 1, 1);
    next_second();
    assert_int_equal(machine->quota_permille, 500);
    assert_int_equal(machine->throttled_ns, 500000);
    assert_true(machine->memory_limit_bytes == UNKNOWN);

    put("proc/1/cgroup", "0::/../c g/other\n");
    next_second();
    assert_true(machine->quota_permille == UNKNOWN);
}

static void the_memory_limit_is_the_one_that_leaves_least(void **state)
{
    (void)state;
    const char *stat = "anon 1\nfile 9\ninactive_file %d\nactive_file 200\nslab_reclaimable 50\n";
    put("proc/self/mountinfo", "30 1 0:26 / %s/cg rw - cgroup2 cgroup2 rw\n", root);
    put("proc/1/cgroup", "0::/pod/box\n");
    put("cg/pod/memory.max", "9000\n");
    put("cg/pod/memory.current", "3000\n");
    put("cg/pod/memory.stat", stat, 750);
    put("cg/pod/box/memory.max", "4000\n");
    put("cg/pod/box/memory.current", "2000\n");
    put("cg/pod/box/memory.stat", stat, 250);
    next_second();
    assert_int_equal(machine->memory_limit_bytes, 4000);
    assert_int_equal(machine->cgroup_free_bytes, 2500);
    put("cg/pod/memory.current", "8500\n");
    next_second();
    assert_int_equal(machine->memory_limit_bytes, 9000);
    assert_int_equal(machine->cgroup_free_bytes, 1500);
    put("cg/pod/box/memory.max", "1000\n");
    next_second();
    assert_int_equal(machine->cgroup_free_bytes, 0);
}

/* The end as the sensors leave it, of a process that has had SIGKILL. */
static uint64_t end_after_sigkill(void)
{
    snapshot_clear(&snapshot);
    snapshot.run.elapsed_ns = now_ns += NS_PER_S;
    snapshot.run.end = END_SIGNAL;
    snapshot.run.end_signal = SIGKILL;
    sensors_read(sensors, &snapshot);
    return snapshot.run.end;
}

static void a_kill_counts_only_in_its_own_cgroup_and_while_it_ends(void **state)
{
    (void)state;
    const char *events = "low 0\nmax 9\noom 3\noom_kill %d\noom_group_kill 0\n",
               *stat = "1 (a) R 0 1 1 0 -1 %d 7 0 9 0 5 5 0 0 20 0 1 0 3 4096 250 0 0 0 0 0 0 0 0 "
                       "0 0 0 0 0 17 1\n";
    put("proc/self/mountinfo", "30 1 0:26 / %s/cg rw - cgroup2 cgroup2 rw\n", root);
    put("proc/1/cgroup", "0::/pod/box\n"); /* which has no controller of its own */
    put("proc/1/stat", stat, 0);
    put("proc/vmstat", "oom_kill 7\n");
    put("cg/pod/memory.events", events, 1);
    next_second();
    put("cg/pod/memory.events", events, 2);
    next_second();
    put("proc/1/stat", stat, 4);
    put("proc/vmstat", "oom_kill 9\n");
    assert_int_equal(end_after_sigkill(), END_SIGNAL);
    put("cg/pod/memory.events", events, 3);
    next_second();
    assert_true(snapshot.run.end == UNKNOWN);
    assert_int_equal(end_after_sigkill(), END_OUT_OF_MEMORY);
}

static void cgroup_1_is_found_in_a_container(void **state)
{
    (void)state;
    put("proc/self/mountinfo",
        "1 1 0:1 / %s/unified rw - cgroup2 cgroup2 rw\n"
        "2 1 0:2 /docker/ab %s/cpuset rw - cgroup cgroup rw,cpuset\n"
        "3 1 0:3 /docker/a %s/wrong rw - cgroup cgroup rw,cpu,cpuacct\n"
        "4 1 0:3 /docker/ab %s/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        "5 1 0:4 /docker/ab %s/memory rw - cgroup cgroup rw,memory\n",
        root, root, root, root, root);
    put("proc/1/cgroup", "5:cpuset:/x\n4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n0::/\n");
    put("cpu/cpu.cfs_quota_us", "-1\n");
    put("cpu/cpu.cfs_period_us", "100000\n");
    put("cpu/cpu.stat", "nr_periods 0\nnr_throttled 0\nthrottled_time 0\n");
    put("memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("memory/memory.usage_in_bytes", "1000000\n");
    put("memory/memory.stat",
        "active_file 1\ntotal_inactive_file 300000\ntotal_active_file 100000\n");
    next_second();
    assert_true(machine->quota_permille == UNKNOWN);
    assert_true(machine->memory_limit_bytes == UNKNOWN);
    put("cpu/cpu.cfs_quota_us", "50000\n");
    put("memory/memory.limit_in_bytes", "1048576\n");
    next_second();
    put("cpu/cpu.stat", "nr_periods 10\nnr_throttled 9\nthrottled_time 777\n");
    for (int second = 0; second < 5; second++)
        next_second();
    assert_int_equal(machine->quota_permille, 500);
    assert_int_equal(machine->throttled_ns, 777);
    assert_int_equal(reading("memory limit"), 1048576);
    assert_int_equal(machine->cgroup_free_bytes, 448576);
}

/* Keeps the test on its first two cores. */
static void take_two_cores(int cores[2])
{
    cpu_set_t all, two;
    CPU_ZERO(&two);
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    for (int cpu = 0; cpu < 64 && CPU_COUNT(&two) < 2; cpu++) {
        if (CPU_ISSET(cpu, &all)) {
            cores[CPU_COUNT(&two)] = cpu;
            CPU_SET(cpu, &two);
        }
    }
    assert_int_equal(sched_setaffinity(0, sizeof two, &two), 0);
}

static void cores_are_sorted_by_capacity(void **state)
{
    (void)state;
    int cores[2] = { 0 };
    take_two_cores(cores);
    for (int i = 0; i < 2; i++) {
        char name[64];
        TEXT_FORMAT(name, "sys/devices/system/cpu/cpu%d/cpu_capacity", cores[i]);
        put(name, "%d\n", i ? 1024 : 410);
    }
    next_second();
    assert_int_equal(machine->usable_cpus, 2);
    assert_int_equal(machine->little_cores, UINT64_C(1) << cores[0]);
    assert_int_equal(machine->big_cores, UINT64_C(1) << cores[1]);
    assert_int_equal(machine->little_capacity_pct, 40);

    put("sys/devices/cpu_atom/cpus", "%d-%d,70\n", cores[1], cores[1] + 3);
    sensors_attach(sensors, &process);
    next_second();
    assert_int_equal(machine->little_cores, UINT64_C(1) << cores[1]);
}

static void the_clock_is_the_busiest_threads(void **state)
{
    (void)state;
    put("sys/devices/system/cpu/cpufreq/policy4/scaling_cur_freq", "1400000\n");
    put("sys/devices/system/cpu/cpufreq/policy4/scaling_max_freq", "1500000\n");
    put("sys/devices/system/cpu/cpufreq/policy4/cpuinfo_max_freq", "2800000\n");
    put_link("sys/devices/system/cpu/cpu5/cpufreq", "../cpufreq/policy4");
    put("sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", "300000\n");
    next_second();
    assert_int_equal(reading("CPU clock"), 300000000);
    assert_true(machine->clock_cap_khz == UNKNOWN);
    core = 5;
    next_second();
    assert_int_equal(machine->clock_khz, 1400000);
    assert_int_equal(machine->clock_cap_khz, 1500000);
    assert_int_equal(machine->clock_top_khz, 2800000);
}

static void put_zone(int number, const char *type, int mc, int trip_mc)
{
    static const char *const files[] = { "type",
                                         "temp",
                                         "trip_point_0_type",
                                         "trip_point_0_temp",
                                         "trip_point_1_type",
                                         "trip_point_1_temp" };
    char names[COUNT_OF(files)][80];
    for (size_t i = 0; i < COUNT_OF(files); i++)
        TEXT_FORMAT(names[i], "sys/class/thermal/thermal_zone%d/%s", number, files[i]);
    put(names[0], "%s\n", type);
    put(names[1], "%d\n", mc);
    put(names[2], "active\n");
    put(names[3], "30000\n");
    put(names[4], "passive\n");
    put(names[5], "%d\n", trip_mc);
}

static void the_zone_nearest_its_trip_point_counts(void **state)
{
    (void)state;
    put_zone(0, "battery", 59000, 60000);
    put_zone(1, "cpu-0-0", 70000, 95000);
    put_zone(2, "cpu-0-1", 71000, 95000);
    put_zone(3, "skin-therm", 43000, 45000);
    put_zone(4, "soc", 99, 5);
    put_zone(5, "acpitz", 27800, 28000);
    next_second();
    assert_int_equal(snapshot.readings.count, 2);
    assert_int_equal(reading("temperature cpu-0-0"), 70000);
    assert_int_equal(machine->temperature_mc, 43000);
    assert_int_equal(machine->trip_mc, 45000);
    put_zone(3, "skin-therm", -273000, 45000);
    next_second();
    assert_int_equal(machine->temperature_mc, 70000);
}

static void hwmon_stands_in_for_zones(void **state)
{
    (void)state;
    put("sys/class/hwmon/hwmon0/name", "nvme\n");
    put("sys/class/hwmon/hwmon0/temp1_input", "90000\n");
    put("sys/class/hwmon/hwmon1/name", "k10temp\n");
    put("sys/class/hwmon/hwmon1/temp1_input", "66250\n");
    next_second();
    assert_int_equal(machine->temperature_mc, 66250);
    assert_true(machine->trip_mc == UNKNOWN);
}

static void put_amdgpu(const char *name, int client, long gfx_ns)
{
    put(name,
        "pos:\t0\nflags:\t02100002\nmnt_id:\t24\ndrm-driver:\tamdgpu\ndrm-client-id:\t%d\n"
        "drm-pdev:\t0000:03:00.0\ndrm-total-vram:\t9 MiB\ndrm-resident-vram:\t2 MiB\n"
        "drm-memory-vram:\t2048 KiB\ndrm-memory-gtt: \t0 KiB\ndrm-engine-gfx:\t%ld ns\n"
        "drm-engine-dec:\t0 ns\n",
        client, gfx_ns);
}

static void drm_clients_count_once_and_never_go_back(void **state)
{
    (void)state;
    const char *const busy = "amdgpu 03:00.0 gfx busy", *const vram =
                                                            "amdgpu 03:00.0 vram resident";
    put_link("proc/1/fd/3", "/dev/dri/renderD128");
    put_link("proc/1/fd/4", "/dev/dri/renderD128");
    put_link("proc/1/fd/5", "/dev/dri/card0");
    put_link("proc/1/fd/6", "socket:[1]");
    const long times[][2] = { { 5000, 100 }, { 5300, 120 }, { 5200, 120 }, { 5400, 120 } };
    const uint64_t expected[] = { UNKNOWN, 320, 320, 420 };
    for (size_t i = 0; i < COUNT_OF(times); i++) {
        put_amdgpu("proc/1/fdinfo/3", 7, times[i][0]);
        put_amdgpu("proc/1/fdinfo/4", 7, times[i][0]);
        put_amdgpu("proc/1/fdinfo/5", 8, times[i][1]);
        next_second();
        assert_int_equal(reading(busy), expected[i]);
        assert_int_equal(reading(vram), 4 << 20);
    }
    assert_int_equal(snapshot.readings.count, 2);
    put("proc/1/fdinfo/5", "pos:\t0\n");
    next_second();
    assert_int_equal(reading(busy), 420);
    assert_int_equal(reading(vram), 2 << 20);
}

static void drm_cycles_become_time_and_late_files_are_found(void **state)
{
    (void)state;
    next_second();
    put_link("proc/1/fd/3", "/dev/dri/renderD128");
    put_link("proc/1/fd/4", "/dev/dri/renderD129");
    for (long second = 0; second < 8; second++) {
        put("proc/1/fdinfo/3",
            "drm-driver:\txe\ndrm-client-id:\t1\ndrm-cycles-ccs:\t%ld\n"
            "drm-total-cycles-ccs:\t%ld\ndrm-engine-capacity-ccs:\t4\n",
            second * 2000, second * 1000);
        put("proc/1/fdinfo/4",
            "drm-driver:\tmsm\ndrm-client-id:\t1\ndrm-cycles-gpu:\t%ld\n"
            "drm-maxfreq-gpu:\t800 MHz\n",
            second * 200000000);
        uint64_t xe = reading("xe ccs busy"), msm = reading("msm gpu busy");
        next_second();
        if (second < 7)
            continue;
        assert_int_equal(reading("xe ccs busy") - xe, NS_PER_S / 2);
        assert_int_equal(reading("msm gpu busy") - msm, NS_PER_S / 4);
    }
}

static void put_in(const char *folder, const char *name, const char *text)
{
    char path[256];
    TEXT_FORMAT(path, "%s/%s", folder, name);
    put(path, "%s\n", text);
}

#define CARD "sys/devices/0000:03:00.0"

static void open_card(const char *driver, const char *fdinfo)
{
    put(CARD "/uevent", "DRIVER=%s\nPCI_ID=FFF0:744C\n", driver);
    put_link("sys/class/drm/renderD128/device", "../../../devices/0000:03:00.0");
    put_link("proc/1/fd/3", "/dev/dri/renderD128");
    put("proc/1/fdinfo/3", "drm-driver:\t%s\ndrm-client-id:\t1\n%s\n", driver, fdinfo);
}

static const struct gpu *gpu;

/* The devices are read on another thread, by the real clock. */
static void next_look(void)
{
    usleep(2000);
    next_second();
    static const struct gpu none;
    gpu = snapshot.gpus.count ? snapshot.gpus.at : &none;
}

#define AWAIT(condition)                                                                           \
    do {                                                                                           \
        uint64_t deadline = clock_now() + 30 * NS_PER_S;                                           \
        for (next_look(); !(condition); next_look())                                               \
            assert_true(clock_now() < deadline);                                                   \
    } while (0)

static bool is_throttled(const char *causes)
{
    return strcmp(gpu->throttled, causes) == 0;
}

static uint8_t hotspot = 40; /* in degrees */

static void put_metrics(uint8_t format, uint8_t content, size_t offset, uint64_t status)
{
    uint8_t metrics[128] = { 128, 0, format, content, [6] = hotspot };
    memcpy(metrics + offset, &status, sizeof status);
    int fd = open(prepare(CARD "/gpu_metrics"), O_WRONLY | O_CREAT, 0600);
    assert_int_equal(write(fd, metrics, sizeof metrics), sizeof metrics);
    close(fd);
}

static void open_amdgpu(void)
{
    open_card("amdgpu", "drm-memory-vram:\t65536 KiB\ndrm-memory-gtt: \t1024 KiB");
    put_in(CARD, "gpu_busy_percent", "75");
    put_in(CARD, "mem_info_vram_used", "5000000000");
    put_in(CARD, "mem_info_vram_total", "25753026560");
    put_in(CARD, "mem_info_gtt_used", "1000000000");
    put_in(CARD, "mem_info_gtt_total", "100000000000");
    put_in(CARD, "hwmon/hwmon4/freq1_input", "2482000000");
    put_in(CARD, "hwmon/hwmon4/temp2_input", "90000");
    put_in(CARD, "hwmon/hwmon4/temp1_input", "61000");
    put_in(CARD, "hwmon/hwmon4/power1_input", "200000000");
}

static void amdgpu_gives_every_figure(void **state)
{
    (void)state;
    open_amdgpu();
    put_metrics(1, 3, 112, 0);
    AWAIT(is_throttled("none") && gpu->energy_span_ns);
    assert_string_equal(gpu->device, "0000:03:00.0");
    assert_string_equal(gpu->name, "FFF0:744C");
    assert_int_equal(gpu->used_bytes, 5000000000);
    assert_int_equal(gpu->total_bytes, 25753026560);
    assert_int_equal(gpu->own_bytes, 65 << 20);
    assert_int_equal(gpu->clock_hz, 2482000000);
    assert_int_equal(gpu->temperature_mc, 61000);
    assert_int_equal(gpu->busy_ns, gpu->busy_span_ns / 4 * 3);
    assert_int_equal(gpu->energy_uj, gpu->energy_span_ns / 5);
    assert_true(gpu->own_busy_ns == UNKNOWN);
    put_metrics(1, 3, 112, 1 | UINT64_C(1) << 36);
    AWAIT(is_throttled("power thermal"));
    put_metrics(2, 1, 120, 1);
    AWAIT(is_throttled(""));
    put_metrics(2, 2, 120, 1 << 16);
    AWAIT(is_throttled("current"));
    put_metrics(2, 2, 120, UINT64_MAX);
    AWAIT(is_throttled(""));
}

static void an_apus_memory_is_its_vram_and_gtt(void **state)
{
    (void)state;
    open_amdgpu();
    put_in(CARD, "hwmon/hwmon4/in1_input", "0");
    AWAIT(gpu->temperature_mc == 61000);
    assert_int_equal(gpu->used_bytes, 6000000000);
    assert_int_equal(gpu->total_bytes, 125753026560);
}

static void amdgpus_hotspot_bit_counts_only_near_its_limit(void **state)
{
    (void)state;
    open_amdgpu();
    put_in(CARD, "hwmon/hwmon4/temp2_crit", "110000");
    put_metrics(1, 3, 112, 1 | UINT64_C(1) << 36);
    AWAIT(is_throttled("power"));
    put_metrics(1, 3, 112, UINT64_C(1) << 34 | UINT64_C(1) << 36); /* its memory is hot */
    AWAIT(is_throttled("thermal"));
    put_metrics(1, 3, 112, UINT64_C(1) << 36);
    AWAIT(is_throttled("none"));
    hotspot = 107;
    put_metrics(1, 3, 112, UINT64_C(1) << 36);
    AWAIT(is_throttled("thermal"));
}

static void a_suspended_gpu_is_not_touched(void **state)
{
    (void)state;
    open_amdgpu();
    put_in(CARD, "power/runtime_status", "suspended");
    int reads = inotify_init1(IN_NONBLOCK);
    assert_true(inotify_add_watch(reads, prepare(CARD "/gpu_busy_percent"), IN_ACCESS) >= 0);
    AWAIT(strstr(gpu->why, "suspended") && gpu->busy_span_ns);
    assert_int_equal(gpu->busy_ns, 0);
    assert_true(gpu->temperature_mc == UNKNOWN && gpu->energy_uj == UNKNOWN);
    char events[256];
    assert_true(read(reads, events, sizeof events) < 0);
    put_in(CARD, "power/runtime_status", "active");
    AWAIT(gpu->temperature_mc == 61000);
    assert_true(read(reads, events, sizeof events) > 0);
    close(reads);
}

static void an_idle_engines_gpu_is_free_to_sleep(void **state)
{
    (void)state;
    open_amdgpu();
    put_in(CARD, "power/control", "auto");
    AWAIT(gpu->temperature_mc == 61000);
    is_idle = true;
    AWAIT(strstr(gpu->why, "idle"));
    assert_true(gpu->temperature_mc == UNKNOWN);
    put_in(CARD, "power/control", "on");
    AWAIT(gpu->temperature_mc == 61000);
}

static void a_gpu_that_is_only_open_is_not_listed(void **state)
{
    (void)state;
    open_card("i915", "drm-engine-render:\t0 ns\ndrm-resident-system0:\t4 MiB");
    next_second();
    next_second();
    assert_int_equal(snapshot.gpus.count, 0);
    put("proc/1/fdinfo/3", "drm-driver:\ti915\ndrm-client-id:\t1\ndrm-engine-render:\t%d ns\n",
        400000000);
    next_look();
    assert_int_equal(gpu->own_busy_ns, 400000000);
    assert_int_equal(gpu->own_span_ns, NS_PER_S);
    assert_true(gpu->busy_ns == UNKNOWN);
    assert_int_equal(unlink(prepare("proc/1/fd/3")), 0);
    AWAIT(strstr(gpu->why, "closed"));
    assert_int_equal(gpu->own_busy_ns, 400000000);
}

static void i915_gives_power_from_the_cards_energy(void **state)
{
    (void)state;
    open_card("i915", "");
    put_in(CARD, "drm/card1/gt_act_freq_mhz", "2400");
    put_in(CARD, "drm/card1/gt/gt0/throttle_reason_status", "1");
    put_in(CARD, "drm/card1/gt/gt0/throttle_reason_pl2", "1");
    put_in(CARD, "drm/card1/gt/gt0/throttle_reason_thermal", "0");
    put_in(CARD, "hwmon/hwmon9/energy1_input", "7000000");
    put_in(CARD, "hwmon/hwmon10/energy1_input", "5");
    AWAIT(is_throttled("power") && gpu->energy_span_ns);
    assert_int_equal(gpu->clock_hz, 2400000000);
    assert_int_equal(gpu->energy_uj, 0);
    int energy = open(prepare(CARD "/hwmon/hwmon9/energy1_input"), O_WRONLY);
    assert_int_equal(write(energy, "8", 1), 1);
    close(energy);
    AWAIT(gpu->energy_uj > 0);
    put_in(CARD, "drm/card1/gt/gt0/throttle_reason_pl2", "0");
    AWAIT(is_throttled("other"));
}

static void xe_is_not_woken_through_fdinfo(void **state)
{
    (void)state;
    open_card("xe", "drm-resident-vram0:\t900 MiB");
    put_in(CARD, "tile0/gt0/freq0/act_freq", "2850");
    put_in(CARD, "tile0/gt0/freq0/throttle/status", "1");
    put_in(CARD, "tile0/gt0/freq0/throttle/reason_prochot", "1");
    put_in(CARD, "hwmon/hwmon2/temp2_input", "55000");
    put_in(CARD, "power/runtime_status", "suspended");
    next_second();
    assert_int_equal(snapshot.gpus.count + snapshot.readings.count, 0);
    put_in(CARD, "power/runtime_status", "active");
    AWAIT(is_throttled("thermal"));
    assert_int_equal(gpu->clock_hz, 2850000000);
    assert_int_equal(gpu->temperature_mc, 55000);
    assert_int_equal(gpu->own_bytes, 900 << 20);
    put_in(CARD, "power/runtime_status", "suspended");
    AWAIT(gpu->own_bytes == UNKNOWN);
    assert_int_equal(gpu->peak_own_bytes, 900 << 20);
}

static void mali_is_read_through_devfreq(void **state)
{
    (void)state;
    open_card("panthor", "drm-resident-memory:\t700 MiB");
    put_in(CARD, "uevent", "DRIVER=panthor\nOF_COMPATIBLE_0=rockchip,rk3588-mali");
    put_in(CARD, "devfreq/fb000000.gpu/cur_freq", "1000000000");
    put_in(CARD, "profiling", "0");
    put_in("sys/class/thermal", "thermal_zone5/type", "gpu-thermal");
    put_in("sys/class/thermal", "thermal_zone5/temp", "48000");
    put_in("sys/class/thermal", "cooling_device3/type", "devfreq-fb000000.gpu");
    put_in("sys/class/thermal", "cooling_device3/cur_state", "2");
    AWAIT(is_throttled("thermal"));
    assert_string_equal(gpu->name, "rockchip,rk3588-mali");
    assert_int_equal(gpu->clock_hz, 1000000000);
    assert_int_equal(gpu->temperature_mc, 48000);
    assert_non_null(strstr(gpu->why, "profiling"));
    assert_true(gpu->own_busy_ns == UNKNOWN && gpu->energy_uj == UNKNOWN);
}

static void msm_is_read_at_the_gpu_and_not_the_display(void **state)
{
    (void)state;
    open_card("msm_dpu", "drm-resident-memory:\t700 MiB");
    put_in("sys/bus/platform/drivers/adreno", "3d00000.gpu/devfreq/3d00000.gpu/cur_freq", "800");
    AWAIT(gpu->clock_hz == 800);
    assert_string_equal(gpu->driver, "msm");
}

static void jetson_gives_its_load_and_the_machines_memory(void **state)
{
    (void)state;
    const char *const folder = "sys/bus/platform/drivers/gk20a/17000000.ga10b";
    put_link("proc/1/fd/9", "/dev/nvgpu/igpu0/ctrl");
    put_link("proc/1/fd/10", "/dev/nvhost-ctrl-gpu");
    put_in(folder, "load", "750");
    put_in(folder, "devfreq/17000000.ga10b/cur_freq", "918000000");
    put_in("sys/class/thermal", "thermal_zone1/type", "GPU-therm");
    put_in("sys/class/thermal", "thermal_zone1/temp", "52000");
    put("proc/meminfo", "MemTotal:        8000 kB\nMemFree: 1000 kB\nMemAvailable:    3000 kB\n");
    AWAIT(gpu->busy_span_ns);
    assert_int_equal(snapshot.gpus.count, 1);
    assert_int_equal(gpu->busy_ns, gpu->busy_span_ns / 4 * 3);
    assert_int_equal(gpu->used_bytes, 5000 << 10);
    assert_int_equal(gpu->total_bytes, 8000 << 10);
    assert_int_equal(gpu->clock_hz, 918000000);
    assert_int_equal(gpu->temperature_mc, 52000);
}

static void kgsl_gives_its_last_window(void **state)
{
    (void)state;
    const char *const kgsl = "sys/class/kgsl/kgsl-3d0";
    put_link("proc/1/fd/9", "/dev/kgsl-3d0");
    put_in(kgsl, "gpubusy", " 750000 1000000");
    put_in(kgsl, "gpuclk", "585000000");
    put_in(kgsl, "gpu_model", "Adreno740v2");
    put_in(kgsl, "temp", "44400");
    put_in(kgsl, "thermal_pwrlevel", "3");
    AWAIT(is_throttled("thermal"));
    assert_int_equal(reading("kgsl busy"), 75);
    assert_int_equal(reading("kgsl clock"), 585000000);
    assert_string_equal(gpu->name, "Adreno740v2");
    assert_int_equal(gpu->temperature_mc, 44400);
    put_in(kgsl, "gpubusy", "      0       0");
    AWAIT(reading("kgsl busy") == 0);
}

static void a_pci_id_is_named_under_its_own_vendor(void **state)
{
    (void)state;
    char list[] = "1001  Other\n\t744c  Wrong\n1002  AMD\n# note\n\t7448  Plain\n"
                  "\t\t744c 0001  Board\n\t744c  Navi 31 [Radeon RX 7900 XT]\n1003  Next\n"
                  "\t0001  Wrong\n";
    const char *const cases[][2] = {
        { "1002:744C", "Radeon RX 7900 XT" },
        { "1002:7448", "Plain" },
        { "1002:0001", "" },
        { "1002", "" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char name[32] = "";
        FILE *ids = fmemopen(list, strlen(list), "r");
        assert_int_equal(gpu_name_in(ids, cases[i][0], name, sizeof name), cases[i][1][0] != 0);
        assert_string_equal(name, cases[i][1]);
        fclose(ids);
    }
}

static void bad_tracepoint_names_are_refused(void **state)
{
    (void)state;
    put("sys/kernel/tracing/events/sched/enable", "0\n");
    char long_name[200] = "a:";
    memset(long_name + 2, 'b', sizeof long_name - 3);
    const char *const cases[][2] = {
        { "sched", "SYSTEM:NAME" },
        { "sched:", "SYSTEM:NAME" },
        { ":x", "SYSTEM:NAME" },
        { "a:b:c", "SYSTEM:NAME" },
        { "..:id", "SYSTEM:NAME" },
        { "a/b:c", "SYSTEM:NAME" },
        { "sched:*", "SYSTEM:NAME" },
        { long_name, "SYSTEM:NAME" },
        { "sched:nothing", "no tracepoint sched:nothing" },
        { "sched:enable", "no tracepoint" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        const char *const names[] = { cases[i][0], NULL };
        const struct sensor_settings settings = { .events = names, .sysfs = prepare("sys") };
        assert_null(sensors_open(settings, &error));
        assert_non_null(strstr(error.text, cases[i][1]));
    }
}

static void gpu_tracepoints_are_those_that_exist(void **state)
{
    (void)state;
    put("sys/kernel/tracing/events/gpu_scheduler/drm_sched_job_queue/id", "1701\n");
    put("sys/kernel/tracing/events/sched/sched_switch/id", "300\n");
    int sysfs = open(prepare("sys"), O_RDONLY | O_DIRECTORY);
    tracepoint_list found = { 0 };
    tracepoints_find_gpu(sysfs, &found);
    close(sysfs);
    assert_int_equal(found.count, 1);
    assert_string_equal(found.at[0].name, "gpu_scheduler:drm_sched_job_queue");
    assert_int_equal(found.at[0].id, 1701);
    tracepoints_free(&found);
}

#define ON_TREES(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_TREES(what_is_missing_is_unknown),
        ON_TREES(memory_totals_outlast_the_process),
        ON_TREES(cgroup_2_is_read_up_the_hierarchy_and_followed),
        ON_TREES(the_memory_limit_is_the_one_that_leaves_least),
        ON_TREES(a_kill_counts_only_in_its_own_cgroup_and_while_it_ends),
        ON_TREES(cgroup_1_is_found_in_a_container),
        ON_TREES(cores_are_sorted_by_capacity),
        ON_TREES(the_clock_is_the_busiest_threads),
        ON_TREES(the_zone_nearest_its_trip_point_counts),
        ON_TREES(hwmon_stands_in_for_zones),
        ON_TREES(drm_clients_count_once_and_never_go_back),
        ON_TREES(drm_cycles_become_time_and_late_files_are_found),
        ON_TREES(amdgpu_gives_every_figure),
        ON_TREES(an_apus_memory_is_its_vram_and_gtt),
        ON_TREES(amdgpus_hotspot_bit_counts_only_near_its_limit),
        ON_TREES(a_suspended_gpu_is_not_touched),
        ON_TREES(an_idle_engines_gpu_is_free_to_sleep),
        ON_TREES(a_gpu_that_is_only_open_is_not_listed),
        ON_TREES(i915_gives_power_from_the_cards_energy),
        ON_TREES(xe_is_not_woken_through_fdinfo),
        ON_TREES(mali_is_read_through_devfreq),
        ON_TREES(msm_is_read_at_the_gpu_and_not_the_display),
        ON_TREES(a_pci_id_is_named_under_its_own_vendor),
        ON_TREES(jetson_gives_its_load_and_the_machines_memory),
        ON_TREES(kgsl_gives_its_last_window),
        ON_TREES(bad_tracepoint_names_are_refused),
        ON_TREES(gpu_tracepoints_are_those_that_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
