#include "recording/rows.h"

void put_rows(struct number_writer *writer, struct row_form form, const void *items, size_t count)
{
    for (const struct field *field = form.part->fields; field->name; field++) {
        put_text(writer, field->name, LAYOUT_NAME_SIZE);
        put_number(writer, field_width(field));
        for (size_t row = 0; row < count; row++) {
            const char *at =
                (const char *)items + row * form.item_size + form.offset + field->offset;
            if (field->is_text)
                put_text(writer, at, field->size);
            else
                put_changes(writer, NULL, (const uint64_t *)at, field_width(field));
        }
    }
    put_text(writer, NULL, 0);
}

void get_rows(struct number_reader *reader, struct row_form form, void *items, size_t count)
{
    for (size_t row = 0; row < count; row++)
        part_blank(form.part, (char *)items + row * form.item_size + form.offset);
    for (size_t fields = 0; !reader->failed; fields++) {
        char name[LAYOUT_NAME_SIZE] = "";
        get_text(reader, name, sizeof name);
        if (!name[0])
            return;
        uint64_t width = get_number(reader);
        reader->failed |= width > MAX_FIELD_WIDTH || fields == MAX_LAYOUT_FIELDS;
        const struct field *field = part_field(form.part, name);
        bool is_ours = field && width == field_width(field);
        for (size_t row = 0; row < count && !reader->failed; row++) {
            void *at =
                is_ours ? (char *)items + row * form.item_size + form.offset + field->offset : NULL;
            for (size_t i = 0; at && i < width; i++)
                ((uint64_t *)at)[i] = 0;
            if (width)
                get_changes(reader, at, width);
            else
                get_text(reader, at, at ? field->size : 0);
        }
    }
}
