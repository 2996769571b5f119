#include "history/store.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "recording/reader.h"
#include "util/file.h"

enum {
    LEAST_FILES = 8, /* in what is kept, so that deleting one leaves most */
    MOST_FILE_BYTES = 4 << 20,
    RESERVE_BYTES = 512 << 10, /* allocated ahead: some minutes of a busy server */
    SPARE_BYTES = 256 << 20,   /* of the disk, which the history does not grow into */
    BLOCK_BYTES = 4096,
};

struct disk {
    uint64_t bytes, free_bytes;
    uint64_t writable_bytes; /* root may use what the file system holds back */
};

static bool is_on_disk(const struct store *store)
{
    return store->history->folder >= 0;
}

static struct disk disk_of(const struct store *store)
{
    struct statvfs disk;
    if (!is_on_disk(store) || fstatvfs(store->history->folder, &disk) != 0 || !disk.f_blocks)
        return (struct disk){ UINT64_MAX, UINT64_MAX, UINT64_MAX };
    return (struct disk){ disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize,
                          (geteuid() ? disk.f_bavail : disk.f_bfree) * disk.f_frsize };
}

static off_t reserve_bytes(const struct store *store)
{
    return is_on_disk(store) ? (off_t)MIN(RESERVE_BYTES, store->file_bytes) : 0;
}

/* A name alone proves nothing: the snapshots in it must bear its number. */
static bool is_ours(const struct history_file *file)
{
    return file->extent.file == file->number;
}

static void delete_file(struct store *store, struct history_file *file)
{
    if (is_on_disk(store))
        unlinkat(store->history->folder, file->name, 0);
    history_forget_file(store->history, file);
}

/* What follows the last whole frame can never be read. Cutting it also frees the reserve. */
static void complete_file(struct store *store, struct history_file *file)
{
    struct reader reader = { 0 };
    struct index index = { 0 };
    struct bytes frames = { 0 };
    struct stat status;
    history_gather(store->history, file, &reader, &index);
    off_t size = reader_whole_size(&reader);
    int fd = reader.is_complete ? -1 : history_open_file(store->history, file, O_WRONLY);
    if (fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink == 1 &&
        index.extent.file == file->number) {
        index_write(&index, size, &frames);
        /* Into the reserve first, as the disk may be full. */
        if (pwrite(fd, frames.at, frames.count, size) == (ssize_t)frames.count)
            size += (off_t)frames.count;
        file->size = ftruncate(fd, size) == 0 ? 0 : file->size;
        fdatasync(fd);
    }
    file_close(&fd);
    bytes_free(&frames);
    index_free(&index);
    reader_close(&reader);
}

void store_open(struct store *store, struct history *history, struct keep keep)
{
    *store = (struct store){ .history = history, .keep = keep, .room = keep.bytes, .fd = -1 };
    store->syncs[OPEN_FILE].aio_fildes = store->syncs[ENDED_FILE].aio_fildes = -1;
    store->file_bytes =
        MIN(MIN(keep.bytes, disk_of(store).bytes / 2) / LEAST_FILES, MOST_FILE_BYTES);
    history->has_own_writer = true;
    struct history_file *last = store_latest(store);
    /* An earlier file with no index was damaged later, and may yet be mended. */
    if (last && !last->has_index)
        complete_file(store, last);
    /* A writer that ended on a full disk leaves the next one empty. */
    uint64_t next_number = last ? last->number + 1 : 1;
    struct history_file *next = history_file_numbered(history, next_number);
    if (next && !next->size)
        delete_file(store, next);
    store->number = next_number - 1;
    history_refresh(history);
}

struct history_file *store_latest(const struct store *store)
{
    struct history_file *latest = NULL;
    FOR_EACH (file, store->history->files)
        latest = is_ours(file) && file->extent.snapshots ? file : latest;
    return latest;
}

void store_begin_file(struct store *store, uint64_t wall_ns)
{
    history_refresh(store->history);
    FOR_EACH (file, store->history->files)
        store->number = MAX(store->number, file->number);
    FOR_EACH (file, store->history->strangers)
        store->number = MAX(store->number, file->number);
    store->file = (struct history_file){ .number = ++store->number, .fd = -1 };
    history_name_file(&store->file, wall_ns);
    store->is_open = true;
    store->written = store->reserved = 0;
}

static bool make_file(struct store *store)
{
    struct history *history = store->history;
    if (!is_on_disk(store))
        store->file.fd = memfd_create("history", MFD_CLOEXEC);
    store->fd = history_open_file(history, &store->file, O_WRONLY | O_CREAT | O_EXCL);
    if (store->fd < 0 && errno == ENOENT && history_take_folder(history, &(struct error){ "" }))
        store->fd = history_open_file(history, &store->file, O_WRONLY | O_CREAT | O_EXCL);
    if (store->fd < 0)
        return false;
    if (is_on_disk(store))
        file_give_to_caller(store->fd);
    *LIST_ADD(history->files) = store->file;
    return true;
}

static void write_unwritten(struct store *store)
{
    struct bytes *bytes = &store->unwritten;
    if (!bytes->count)
        return;
    if (store->fd < 0 && !make_file(store)) {
        store->failure = errno;
        return;
    }
    size_t done = file_write(store->fd, bytes->at, bytes->count);
    store->failure = done < bytes->count ? errno : 0;
    store->is_room_futile &= !done;
    store->written += (off_t)done;
    store->needs_sync |= done && is_on_disk(store);
    memmove(bytes->at, bytes->at + done, bytes->count -= done);
}

/* When the disk has been full for long, or we are about to end, the oldest files give way to the
 * newest bytes. They stay if they are much of the history, or if deleting one has not helped. */
static void make_room(struct store *store)
{
    uint64_t wanted = store->unwritten.count + 2 * (uint64_t)reserve_bytes(store);
    while (store->failure == ENOSPC && !store->is_room_futile) {
        uint64_t before = disk_of(store).writable_bytes;
        struct history_file *oldest = NULL;
        size_t count = 0;
        FOR_EACH (file, store->history->files)
            if (is_ours(file) && file->number < store->number && !count++)
                oldest = file;
        if (before >= wanted || count < LEAST_FILES)
            break;
        delete_file(store, oldest);
        store->is_room_futile = disk_of(store).writable_bytes <= before;
    }
    write_unwritten(store);
}

static void reserve(struct store *store)
{
    off_t ahead = reserve_bytes(store);
    if (store->fd >= 0 && store->reserved - store->written < ahead * 7 / 8 &&
        fallocate(store->fd, FALLOC_FL_KEEP_SIZE, store->written, ahead) == 0)
        store->reserved = store->written + ahead;
}

static bool is_syncing(struct aiocb *sync)
{
    if (sync->aio_fildes >= 0 && aio_error(sync) != EINPROGRESS)
        file_close(&sync->aio_fildes);
    return sync->aio_fildes >= 0;
}

/* For a power cut. It runs in another thread, since a busy disk may take seconds. */
static void sync_soon(struct store *store, struct aiocb *sync)
{
    if (is_syncing(sync) || !store->needs_sync || store->fd < 0)
        return;
    *sync = (struct aiocb){ .aio_fildes = fcntl(store->fd, F_DUPFD_CLOEXEC, 0),
                            .aio_sigevent.sigev_notify = SIGEV_NONE };
    if (aio_fsync(O_DSYNC, sync) != 0)
        file_close(&sync->aio_fildes);
    store->needs_sync = false;
}

/* As du counts: a file that has grown in many small steps takes a further block for their list. */
static uint64_t stored_bytes(const struct store *store, const struct history_file *file)
{
    off_t size = file->size + (file->number == store->number ? reserve_bytes(store) : 0);
    return is_ours(file) ? roundup((uint64_t)size, BLOCK_BYTES) + BLOCK_BYTES : 0;
}

/* On a disk that is nearly full the history stops growing. It does not shrink, or whatever fills
 * the disk would wipe out the record of it. */
static void prune(struct store *store, uint64_t position_ns)
{
    struct history *history = store->history;
    const struct disk disk = disk_of(store);
    uint64_t bytes = 0;
    FOR_EACH (file, history->files)
        bytes += stored_bytes(store, file);
    store->room = disk.free_bytes < MIN(disk.bytes / 4, SPARE_BYTES)
                      ? MIN(store->room, bytes + store->file_bytes + (uint64_t)reserve_bytes(store))
                      : store->keep.bytes;
    for (size_t i = 0; i < history->files.count && history->files.at[i].number < store->number;) {
        struct history_file *file = &history->files.at[i];
        uint64_t age_ns = position_ns - MIN(position_ns, file->extent.last_ns);
        if (!is_ours(file) || (bytes <= store->room && age_ns <= store->keep.age_ns)) {
            i++;
            continue;
        }
        bytes -= stored_bytes(store, file);
        delete_file(store, file);
    }
}

static void note_file(struct store *store, const struct file_extent *extent, bool has_index)
{
    struct history_file *file = history_file_numbered(store->history, store->number);
    if (!file)
        return;
    file->size = store->written;
    file->extent = *extent;
    file->has_index = has_index;
}

void store_flush(struct store *store, const struct file_extent *extent, uint64_t position_ns)
{
    write_unwritten(store);
    if (store->unwritten.count >= (size_t)reserve_bytes(store))
        make_room(store);
    reserve(store);
    sync_soon(store, &store->syncs[OPEN_FILE]);
    note_file(store, extent, false);
    prune(store, position_ns);
}

bool store_can_begin_file(const struct store *store)
{
    return !store->unwritten.count &&
           disk_of(store).writable_bytes >= (uint64_t)reserve_bytes(store);
}

bool store_has_lost_file(const struct store *store)
{
    struct stat status;
    return is_on_disk(store) && store->fd >= 0 && fstat(store->fd, &status) == 0 &&
           !status.st_nlink;
}

void store_end_file(struct store *store, struct index *index)
{
    index_write(index, store->written, &store->unwritten);
    write_unwritten(store);
    make_room(store);
    note_file(store, &index->extent, !store->failure);
    if (store->reserved > store->written && ftruncate(store->fd, store->written) != 0)
        store->failure = errno;
    sync_soon(store, &store->syncs[ENDED_FILE]);
    file_close(&store->fd);
    store->unwritten.count = 0;
    store->is_open = false;
}

void store_close(struct store *store)
{
    for (size_t i = 0; i < SYNCS; i++)
        while (is_syncing(&store->syncs[i]))
            aio_suspend((const struct aiocb *[]){ &store->syncs[i] }, 1, NULL);
    bytes_free(&store->unwritten);
    store->history->has_own_writer = false;
}
