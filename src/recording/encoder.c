/* Writes each snapshot as its changes from the one before in its place, a field at a time: the
 * values of one field are alike, so they compress better together. */
#include "recording/encoder.h"

#include <stdlib.h>
#include <string.h>

#include "recording/numbers.h"

struct encoder {
    LIST_OF(struct snapshot) places;
    struct snapshot *earlier;      /* among those */
    LIST_OF(const char *) origins; /* for each row of one part: its earlier self, or null */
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
            put_number(body, field->is_text ? 0 : field->size / sizeof(uint64_t));
        }
    }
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
        *LIST_ADD(encoder->origins) = order ? NULL : earlier_rows + match * part->row_size;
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
    const uint64_t *values = (const uint64_t *)(row + field->offset);
    const uint64_t *before = origin ? (const uint64_t *)(origin + field->offset) : NULL;
    for (size_t i = 0; i < field->size / sizeof *values; i++)
        put_change(body, before ? before[i] : 0, values[i]);
}

/* Returns the size of the part's rows. */
static size_t put_part(struct encoder *encoder, const struct part *part,
                       const struct snapshot *snapshot)
{
    struct list rows = { .at = snapshot_part(snapshot, part), .count = 1 };
    encoder->origins.count = 0;
    if (part->is_list) {
        rows = *(const struct list *)rows.at;
        put_origins(encoder, part, &rows);
    } else {
        *LIST_ADD(encoder->origins) = snapshot_part(encoder->earlier, part);
    }
    for (const struct field *field = part->fields; field->name; field++)
        for (size_t i = 0; i < rows.count; i++)
            put_value(&encoder->body, field, (const char *)rows.at + i * part->row_size,
                      encoder->origins.at[i]);
    return rows.count * part->row_size;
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
    size_t size = 0, place = run_place(&snapshot->run);
    while (encoder->places.count <= place)
        LIST_ADD(encoder->places);
    encoder->earlier = &encoder->places.at[place];
    if (place)
        put_number(&encoder->body, place);
    for (const struct part *part = snapshot_parts; part->name; part++)
        size += put_part(encoder, part, snapshot);
    if (size > MAX_SNAPSHOT_BYTES ||
        !put_frame(encoder, place ? FRAME_PLACED : FRAME_SNAPSHOT, out)) {
        encoder->body.bytes.count = encoder->body.zeros = 0;
        return fail(error, "a snapshot is too large to record");
    }
    snapshot_copy(encoder->earlier, snapshot);
    return true;
}

void encoder_close(struct encoder *encoder, struct bytes *out)
{
    if (out)
        put_frame(encoder, FRAME_END, out);
    FOR_EACH (earlier, encoder->places)
        snapshot_free(earlier);
    LIST_FREE(encoder->places);
    LIST_FREE(encoder->origins);
    bytes_free(&encoder->body.bytes);
    free(encoder);
}
