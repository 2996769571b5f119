#include "recording/decoder.h"

#include <stdlib.h>
#include <string.h>

#include "model/bounds.h"
#include "recording/numbers.h"
#include "recording/upgrade.h"

/* The file's parts and fields, each with ours of the same name and form, or null if we have none.
 */
struct stored_field {
    const struct field *ours;
    size_t width; /* in numbers; 0 for text */
};

struct stored_part {
    const struct part *ours;
    bool is_list;
    size_t row_bytes; /* what a row counts for against MAX_SNAPSHOT_BYTES */
    LIST_OF(struct stored_field) fields;
};

struct stored_engine {
    struct snapshot latest; /* with rows in the file's order */
    size_t most_bytes;
};

struct decoder {
    struct bytes input;
    size_t used;
    bool has_signature, has_layout, ended, failed;
    bool has_devices; /* of ops, which the first releases lack */
    struct error failure;
    struct frame frame;
    LIST_OF(struct stored_part) parts;
    LIST_OF(struct stored_engine) entries;
    size_t engines_bytes;
    struct snapshot *current; /* of the engine that is being read */
};

static const struct part *find_part(const struct decoder *decoder, const char *name, bool is_list)
{
    FOR_EACH (stored, decoder->parts)
        if (stored->ours && strcmp(stored->ours->name, name) == 0)
            return NULL;
    for (const struct part *part = snapshot_parts; part->name; part++)
        if (strcmp(part->name, name) == 0 && part->is_list == is_list)
            return part;
    return NULL;
}

static void get_field(struct number_reader *reader, struct stored_part *part)
{
    char name[LAYOUT_NAME_SIZE] = "";
    get_text(reader, name, sizeof name);
    uint64_t width = get_number(reader);
    reader->failed |= width > MAX_FIELD_WIDTH;
    const struct field *ours = part->ours ? part_field(part->ours, name) : NULL;
    if (ours && width != field_width(ours))
        ours = NULL;
    *LIST_ADD(part->fields) = (struct stored_field){ ours, width };
    part->row_bytes += MAX(width, 1) * sizeof(uint64_t);
}

/* Stored figures count from zero, and the others stay unknown. */
static void start_row(const struct stored_part *part, void *row)
{
    part_blank(part->ours, row);
    FOR_EACH (field, part->fields)
        if (field->ours)
            memset((char *)row + field->ours->offset, 0, field->ours->size);
}

static bool get_layout(struct decoder *decoder, struct number_reader *reader, struct error *error)
{
    uint64_t parts = get_number(reader), all_fields = 0;
    reader->failed |= decoder->has_layout || parts > MAX_LAYOUT_PARTS;
    for (; parts && !reader->failed; parts--) {
        char name[LAYOUT_NAME_SIZE] = "";
        get_text(reader, name, sizeof name);
        bool is_list = get_number(reader);
        const struct part *ours = find_part(decoder, name, is_list);
        struct stored_part *part = LIST_ADD(decoder->parts);
        *part = (struct stored_part){ .ours = ours, .is_list = is_list };
        for (uint64_t fields = get_number(reader); fields && !reader->failed; fields--) {
            get_field(reader, part);
            decoder->has_devices |=
                ours &&
                part->fields.at[part->fields.count - 1].ours == part_field(ours, "device") &&
                strcmp(name, "ops") == 0;
            reader->failed |= ++all_fields > MAX_LAYOUT_FIELDS;
        }
        part->row_bytes = MAX(part->row_bytes, ours ? ours->row_size : sizeof(uint64_t));
    }
    decoder->has_layout = true;
    return get_finish(reader) || fail(error, "is damaged: its list of figures makes no sense");
}

/* Lays out a list's rows, each as it was in the snapshot before. */
static void get_origins(struct decoder *decoder, struct number_reader *reader,
                        const struct stored_part *part, size_t count)
{
    struct list *earlier = snapshot_part(decoder->current, part->ours);
    size_t size = part->ours->row_size;
    if (count == earlier->count && (!count || skip_unchanged(reader, 1, count)))
        return;
    struct list rows = { .at = xreallocarray(NULL, count, size), .capacity = count };
    for (size_t next = 0; rows.count < count && !reader->failed;) {
        uint64_t origin = get_number(reader), passed = origin == ROW_NEXT ? 0 : origin - 1;
        char *row = (char *)rows.at + rows.count++ * size;
        if (origin == ROW_NEW) {
            start_row(part, row);
        } else if (passed < earlier->count - next) {
            next += passed + 1;
            memcpy(row, (char *)earlier->at + (next - 1) * size, size);
        } else {
            reader->failed = true;
        }
    }
    list_free(earlier);
    *earlier = rows;
}

static void get_part(struct decoder *decoder, struct number_reader *reader,
                     const struct stored_part *part, size_t count)
{
    if (part->is_list && part->ours)
        get_origins(decoder, reader, part, count);
    else if (part->is_list)
        get_changes(reader, NULL, count);
    char *rows = part->ours ? snapshot_rows(decoder->current, part->ours).at : NULL;
    FOR_EACH (field, part->fields) {
        bool kept = rows && field->ours;
        for (size_t i = 0; !reader->failed; i++) {
            i += skip_unchanged(reader, count - i, field->width);
            if (i == count)
                break;
            void *value = kept ? rows + i * part->ours->row_size + field->ours->offset : NULL;
            if (field->width)
                get_changes(reader, value, field->width);
            else
                get_text(reader, value, kept ? field->ours->size : 0);
        }
    }
}

static struct stored_engine *entry_at(struct decoder *decoder, size_t index)
{
    while (decoder->entries.count <= index) {
        struct snapshot *first = &LIST_ADD(decoder->entries)->latest;
        snapshot_clear(first);
        FOR_EACH (part, decoder->parts)
            if (part->ours && !part->is_list)
                start_row(part, snapshot_part(first, part->ours));
    }
    return &decoder->entries.at[index];
}

static bool get_snapshot(struct decoder *decoder, struct number_reader *reader,
                         struct snapshot *snapshot, struct error *error)
{
    size_t room = MAX_SNAPSHOT_BYTES;
    uint64_t index = decoder->frame.kind == FRAME_INDEXED ? get_number(reader) : 0;
    if (index >= MOST_ENGINE_INDEXES)
        return fail(error, "is damaged: it claims more than %d engines at once",
                    MOST_ENGINE_INDEXES);
    struct stored_engine *entry = entry_at(decoder, index);
    decoder->current = &entry->latest;
    FOR_EACH (part, decoder->parts) {
        uint64_t count = part->is_list ? get_number(reader) : 1;
        if (count > room / part->row_bytes)
            return fail(error, "is damaged: it claims a snapshot of more than 32 MiB");
        room -= count * part->row_bytes;
        get_part(decoder, reader, part, count);
    }
    if (!decoder->has_layout || !get_finish(reader))
        return fail(error, "is damaged: a snapshot does not fit its list of figures");
    size_t growth = MAX(MAX_SNAPSHOT_BYTES - room, entry->most_bytes) - entry->most_bytes;
    entry->most_bytes += growth;
    if ((decoder->engines_bytes += growth) > MAX_ENGINES_BYTES)
        return fail(error, "is damaged: its engines claim more than 128 MiB together");

    struct error excess;
    if (!snapshot_is_within_bounds(decoder->current, &excess))
        return fail(error, "is damaged: %s", excess.text);
    snapshot_copy(snapshot, decoder->current);
    if (run_engine_index(&snapshot->run) != index)
        snapshot->run.engine_index = index;
    if (!decoder->has_devices)
        snapshot_upgrade(snapshot);
    /* Another release may order its rows by keys that we lack, or by longer text. */
    snapshot_sort(snapshot);
    return true;
}

static enum frame_result next_frame(struct decoder *decoder)
{
    if (!decoder_unread(decoder))
        return FRAME_PARTIAL;
    enum frame_result result;
    if (!decoder->has_signature) {
        result = signature_read(decoder->input.at, decoder->input.count, &decoder->failure);
        if (result != FRAME_WHOLE)
            return result;
        decoder->has_signature = true;
        decoder->used = SIGNATURE_SIZE;
    }
    result = frame_read(&decoder->frame, decoder->input.at + decoder->used, decoder_unread(decoder),
                        &decoder->failure);
    if (result == FRAME_WHOLE)
        decoder->used += decoder->frame.stored_size;
    return result;
}

enum decoded decoder_next(struct decoder *decoder, struct snapshot *snapshot, struct error *error)
{
    while (!decoder->failed && !decoder->ended) {
        enum frame_result result = next_frame(decoder);
        if (result == FRAME_PARTIAL)
            return DECODED_NOTHING;
        if ((decoder->failed = result == FRAME_BAD))
            break;
        const struct bytes *body = &decoder->frame.body;
        struct number_reader reader = { .at = body->at, .end = body->at + body->count };
        decoder->ended = decoder->frame.kind == FRAME_END;
        if (decoder->frame.kind == FRAME_LAYOUT) {
            decoder->failed = !get_layout(decoder, &reader, &decoder->failure);
        } else if (decoder->frame.kind == FRAME_SNAPSHOT || decoder->frame.kind == FRAME_INDEXED) {
            if (get_snapshot(decoder, &reader, snapshot, &decoder->failure))
                return DECODED_SNAPSHOT;
            decoder->failed = true;
        }
    }
    if (!decoder->failed)
        return DECODED_END;
    *error = decoder->failure;
    return DECODED_FAILED;
}

struct decoder *decoder_open(void)
{
    return xcalloc(1, sizeof(struct decoder));
}

void decoder_feed(struct decoder *decoder, const void *bytes, size_t size)
{
    if (decoder->used) {
        decoder->input.count -= decoder->used;
        memmove(decoder->input.at, decoder->input.at + decoder->used, decoder->input.count);
        decoder->used = 0;
    }
    bytes_append(&decoder->input, bytes, size);
}

size_t decoder_unread(const struct decoder *decoder)
{
    return decoder->input.count - decoder->used;
}

void decoder_close(struct decoder *decoder)
{
    if (!decoder)
        return;
    FOR_EACH (part, decoder->parts)
        LIST_FREE(part->fields);
    LIST_FREE(decoder->parts);
    bytes_free(&decoder->input);
    bytes_free(&decoder->frame.body);
    FOR_EACH (entry, decoder->entries)
        snapshot_free(&entry->latest);
    LIST_FREE(decoder->entries);
    free(decoder);
}
