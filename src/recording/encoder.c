/* Writes each snapshot as its changes from the one before of its engine, a field at a time: the
 * values of one field are alike, so they compress better together. */
#include "recording/encoder.h"

#include <stdlib.h>
#include <string.h>

#include "model/bounds.h"
#include "recording/numbers.h"
#include "util/text.h"

enum {
    /* A byte of a row is less than three in a frame. */
    MOST_BYTES = MIN(MAX_SNAPSHOT_BYTES, FRAME_MAX / 3),
    /* Half of what a reader allows is set aside, so that no engine can take another's. */
    OWN_BYTES = MAX_ENGINES_BYTES / 2 / MOST_ENGINE_INDEXES,
    COMMON_BYTES = MAX_ENGINES_BYTES / 2,
};

struct written_engine {
    struct snapshot latest;
    size_t common_bytes; /* what its largest snapshot had beyond OWN_BYTES */
};

struct changed_row {
    size_t index;
    const char *row, *origin; /* its earlier self, or null */
};

struct encoder {
    LIST_OF(struct written_engine) entries;
    size_t common_bytes;
    struct snapshot next;                /* as it is to be written */
    struct snapshot *earlier;            /* of its engine */
    LIST_OF(struct changed_row) changed; /* of one part */
    struct number_writer body;
};

static void put_layout(struct number_writer *body)
{
    size_t parts = 0;
    while (snapshot_parts[parts].name)
        parts++;
    put_number(body, parts);
    for (const struct part *part = snapshot_parts; part->name; part++) {
        size_t fields = 0;
        while (part->fields[fields].name)
            fields++;
        put_text(body, part->name, LAYOUT_NAME_SIZE);
        put_number(body, part->is_list);
        put_number(body, fields);
        for (const struct field *field = part->fields; field->name; field++) {
            put_text(body, field->name, LAYOUT_NAME_SIZE);
            put_number(body, field_width(field));
        }
    }
}

static void note_if_changed(struct encoder *encoder, const struct part *part,
                            struct changed_row row)
{
    if (!row.origin || memcmp(row.row, row.origin, part->row_size) != 0)
        *LIST_ADD(encoder->changed) = row;
}

static void put_origins(struct encoder *encoder, const struct part *part, const struct list *rows)
{
    const struct list *earlier = snapshot_part(encoder->earlier, part);
    const char *earlier_rows = earlier->at;
    put_number(&encoder->body, rows->count);
    for (size_t i = 0, next = 0, match = 0; i < rows->count; i++) {
        const char *row = (const char *)rows->at + i * part->row_size;
        int order = 1;
        while (match < earlier->count &&
               (order = part_compare(part, earlier_rows + match * part->row_size, row)) < 0)
            match++;
        const char *origin = order ? NULL : earlier_rows + match * part->row_size;
        note_if_changed(encoder, part, (struct changed_row){ i, row, origin });
        put_number(&encoder->body, order ? ROW_NEW : match == next ? ROW_NEXT : match - next + 1);
        if (!order)
            next = ++match;
    }
}

static void put_value(struct number_writer *body, const struct field *field, const char *row,
                      const char *origin)
{
    if (field->is_text) {
        const char *text = row + field->offset, *before = origin ? origin + field->offset : "";
        put_text(body, strncmp(text, before, field->size) ? text : NULL, field->size);
        return;
    }
    put_changes(body, origin ? (const uint64_t *)(origin + field->offset) : NULL,
                (const uint64_t *)(row + field->offset), field_width(field));
}

static void put_field(struct encoder *encoder, const struct field *field, size_t rows)
{
    size_t numbers = MAX(field_width(field), 1), written = 0;
    FOR_EACH (changed, encoder->changed) {
        put_zeros(&encoder->body, (changed->index - written) * numbers);
        put_value(&encoder->body, field, changed->row, changed->origin);
        written = changed->index + 1;
    }
    put_zeros(&encoder->body, (rows - written) * numbers);
}

static void put_part(struct encoder *encoder, const struct part *part)
{
    const struct list rows = snapshot_rows(&encoder->next, part);
    encoder->changed.count = 0;
    if (part->is_list)
        put_origins(encoder, part, &rows);
    else
        note_if_changed(encoder, part,
                        (struct changed_row){ 0, rows.at, snapshot_part(encoder->earlier, part) });
    for (const struct field *field = part->fields; field->name; field++)
        put_field(encoder, field, rows.count);
}

/* Empties the largest lists until it fits, since a part of one would pass for the whole. Returns
 * the size that is left. */
static size_t fit(struct snapshot *snapshot, size_t room)
{
    for (;;) {
        const struct part *largest = NULL;
        size_t size = 0, most = 0;
        for (const struct part *part = snapshot_parts; part->name; part++) {
            size_t bytes = snapshot_rows(snapshot, part).count * part->row_size;
            size += bytes;
            if (part->is_list && bytes > most) {
                largest = part;
                most = bytes;
            }
        }
        if (size <= room || !largest)
            return size;
        ((struct list *)snapshot_part(snapshot, largest))->count = 0;
        TEXT_FORMAT(snapshot->run.source_why, "this engine has too many %s to record them",
                    largest->name);
    }
}

static bool put_frame(struct encoder *encoder, enum frame_kind kind, struct bytes *out)
{
    put_finish(&encoder->body);
    bool fits = frame_write(out, kind, &encoder->body.bytes);
    encoder->body.bytes.count = 0;
    return fits;
}

struct encoder *encoder_open(struct bytes *out)
{
    struct encoder *encoder = xcalloc(1, sizeof *encoder);
    signature_write(out);
    put_layout(&encoder->body);
    put_frame(encoder, FRAME_LAYOUT, out);
    return encoder;
}

bool encoder_add(struct encoder *encoder, const struct snapshot *snapshot, struct bytes *out,
                 struct error *error)
{
    size_t index = run_engine_index(&snapshot->run);
    while (encoder->entries.count <= index)
        LIST_ADD(encoder->entries);
    struct written_engine *entry = &encoder->entries.at[index];
    size_t others = encoder->common_bytes - entry->common_bytes;
    snapshot_copy(&encoder->next, snapshot);
    snapshot_bound(&encoder->next);
    size_t size = fit(&encoder->next, MIN(MOST_BYTES, OWN_BYTES + COMMON_BYTES - others));
    entry->common_bytes = MAX(size, OWN_BYTES + entry->common_bytes) - OWN_BYTES;
    encoder->common_bytes = others + entry->common_bytes;

    encoder->earlier = &entry->latest;
    if (index)
        put_number(&encoder->body, index);
    for (const struct part *part = snapshot_parts; part->name; part++)
        put_part(encoder, part);
    if (!put_frame(encoder, index ? FRAME_INDEXED : FRAME_SNAPSHOT, out))
        return fail(error, "there is no memory to pack a snapshot");
    snapshot_copy(encoder->earlier, &encoder->next);
    return true;
}

void encoder_close(struct encoder *encoder, struct bytes *out)
{
    if (out)
        put_frame(encoder, FRAME_END, out);
    FOR_EACH (entry, encoder->entries)
        snapshot_free(&entry->latest);
    snapshot_free(&encoder->next);
    LIST_FREE(encoder->entries);
    LIST_FREE(encoder->changed);
    bytes_free(&encoder->body.bytes);
    free(encoder);
}
