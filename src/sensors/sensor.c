#include "sensors/sensor.h"

#include <ctype.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

const char *sensor_sysfs(void)
{
    const char *sysfs = getenv("GGMLTOP_SYSFS");
    return sysfs && *sysfs ? sysfs : "/sys";
}

static int open_formatted(int dir, const char *format, va_list arguments)
{
    char path[PATH_MAX];
    if (vsnprintf(path, sizeof path, format, arguments) >= (int)sizeof path)
        return -1;
    return openat(dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
}

int sensor_open(int dir, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int fd = open_formatted(dir, format, arguments);
    va_end(arguments);
    return fd;
}

bool sensor_text(int fd, char *text, size_t size)
{
    ssize_t length = fd < 0 ? 0 : pread(fd, text, size - 1, 0);
    text[MAX(length, 0)] = '\0';
    return length > 0;
}

uint64_t sensor_number(int fd)
{
    char text[32];
    return sensor_text(fd, text, sizeof text) ? sensor_parse_number(text) : UNKNOWN;
}

uint64_t sensor_number_at(int dir, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int fd = open_formatted(dir, format, arguments);
    va_end(arguments);
    uint64_t number = sensor_number(fd);
    file_close(&fd);
    return number;
}

void sensor_value(int dir, const char *path, const char *key, char *value, size_t size)
{
    char text[2048], *rest = file_read(dir, path, text, sizeof text) > 0 ? text : NULL;
    const char *line = strsep(&rest, "\n");
    while (line && !text_starts_with(line, key))
        line = strsep(&rest, "\n");
    line = line ? line + strlen(key) : "";
    text_clean(value, size, line + strspn(line, " \t"), SIZE_MAX);
}

uint64_t sensor_parse_number(const char *text)
{
    while (*text == ' ' || *text == '\t')
        text++;
    return isdigit((unsigned char)*text) ? strtoull(text, NULL, 10) : UNKNOWN;
}

void sensor_parse_cpus(const char *text, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    while (isdigit((unsigned char)*text)) {
        char *end;
        uint64_t first = strtoull(text, &end, 10);
        uint64_t last = *end == '-' ? strtoull(end + 1, &end, 10) : first;
        for (uint64_t cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            CPU_SET(cpu, cpus);
        text = end + (*end == ',');
    }
}

struct entry sensor_entries(int dir, const char *folder, const char *pattern)
{
    int fd = sensor_open(dir, "%s/", folder);
    struct entry entry = { fd < 0 ? NULL : fdopendir(fd), pattern, .fd = -1 };
    if (!entry.folder)
        file_close(&fd);
    return entry;
}

bool sensor_next(struct entry *entry)
{
    if (!entry->folder)
        return false;
    file_close(&entry->fd);
    for (const struct dirent *next; (next = readdir(entry->folder));) {
        if (fnmatch(entry->pattern, next->d_name, FNM_PERIOD) == 0) {
            entry->name = next->d_name;
            entry->fd = sensor_open(dirfd(entry->folder), "%s", entry->name);
            return true;
        }
    }
    closedir(entry->folder);
    return false;
}

void sensor_close_all(fd_list *fds)
{
    FOR_EACH (fd, *fds)
        file_close(fd);
    LIST_FREE(*fds);
}

uint64_t sensor_growth(uint64_t *last, uint64_t now)
{
    if (now == UNKNOWN || (*last != UNKNOWN && now < *last))
        return 0;
    uint64_t growth = *last == UNKNOWN ? 0 : now - *last;
    *last = now;
    return growth;
}

static void add_reading(struct snapshot *snapshot, const char *name, const char *unit,
                        uint64_t level, uint64_t count)
{
    if (level == UNKNOWN && count == UNKNOWN)
        return;
    struct reading *reading = LIST_ADD(snapshot->readings);
    TEXT_SET(reading->name, name);
    TEXT_SET(reading->unit, unit);
    reading->level = level;
    reading->count = count;
}

void sensor_add_level(struct snapshot *snapshot, const char *name, const char *unit, uint64_t level)
{
    add_reading(snapshot, name, unit, level, UNKNOWN);
}

void sensor_add_count(struct snapshot *snapshot, const char *name, const char *unit, uint64_t count)
{
    add_reading(snapshot, name, unit, UNKNOWN, count);
}
