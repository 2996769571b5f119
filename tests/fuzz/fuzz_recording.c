/* Feeds the reader, and pushes what it accepts through everything that a replay feeds.
 *
 * No mutation survives the checksums, so most inputs are sealed here first. The first byte says
 * how to take the rest: as a file, as frame bodies, or as edits to a series of snapshots. */
#include <stdlib.h>
#include <string.h>

#include "model/lifetime.h"
#include "output/html_comparison.h"
#include "output/html_report.h"
#include "output/plain.h"
#include "output/prometheus.h"
#include "output/report.h"
#include "recording/decoder.h"
#include "recording/encoder.h"
#include "view/comparison.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

enum { MOST_FRAMES = 6, MOST_ROWS = 2000 };

static struct error error;

static void add_bodies(struct bytes *file, const uint8_t *data, size_t size)
{
    signature_write(file);
    for (unsigned frame = 0; size && frame < MOST_FRAMES; frame++) {
        struct bytes body = { .at = (uint8_t *)data + 1, .count = MIN(data[0], size - 1) };
        frame_write(file, frame ? FRAME_SNAPSHOT : FRAME_LAYOUT, &body);
        data += 1 + body.count;
        size -= 1 + body.count;
    }
}

/* Four bytes an edit: a part, a field, and a value as a byte and a shift. A part past the last
 * ends the snapshot, and a field past the last adds a row. */
static void apply_edit(struct snapshot *snapshot, const struct part *part, const uint8_t *edit)
{
    size_t fields = 0;
    while (part->fields[fields].name)
        fields++;
    size_t index = edit[1] % (fields + 1);
    char *row = snapshot_part(snapshot, part);
    if (part->is_list) {
        struct list *rows = snapshot_part(snapshot, part);
        if (!rows->count || index == fields)
            list_add(rows, part->row_size);
        row = (char *)rows->at + (rows->count - 1) * part->row_size;
    }
    const struct field *field = &part->fields[index];
    if (index == fields)
        return;
    if (field->is_text)
        memset(row + field->offset, edit[2], MIN(edit[3], field->size));
    else
        ((uint64_t *)(row + field->offset))[edit[2] % (field->size / sizeof(uint64_t))] =
            edit[3] < 192 ? (uint64_t)edit[2] << edit[3] % 64 : UNKNOWN - edit[2];
}

static void add_edited(struct bytes *file, const uint8_t *data, size_t size)
{
    size_t parts = 0;
    while (snapshot_parts[parts].name)
        parts++;
    struct snapshot snapshot = { .run.state = RUN_RUNNING };
    struct encoder *encoder = encoder_open(file);
    encoder_add(encoder, &snapshot, file, &error);
    for (size_t at = 0, frames = 0; at <= size && frames < MOST_FRAMES; at += 4) {
        size_t part = at + 4 <= size ? data[at] % (parts + 1) : parts;
        if (part < parts) {
            apply_edit(&snapshot, &snapshot_parts[part], data + at);
        } else {
            encoder_add(encoder, &snapshot, file, &error);
            frames++;
        }
    }
    encoder_close(encoder, file);
    snapshot_free(&snapshot);
}

static void write_outputs(FILE *out, const struct lifetime *lifetime,
                          const struct findings *findings)
{
    struct report report = { .scope = { .delta = &lifetime->interval,
                                        .findings = &findings->now } };
    struct csv csv = report_csv_columns(&report);
    report_write_text(out, &(struct report){ .scope = report.scope, .panels = "all" });
    report_write_json(out, &report);
    report_write_csv(out, &csv, &report);
    csv_free(&csv);
}

static void write_endings(FILE *out, const struct run_summary runs[2])
{
    struct comparison comparison;
    comparison_fill(&comparison, (const char *[]){ "old", "new" }, &runs[0], &runs[1], NULL);
    for (int i = 0; i < COMPARED_TABLES; i++)
        plain_write_table(out, &comparison.tables[i]);
    html_write_comparisons(out, &comparison, 1);
    comparison_free(&comparison);
}

static bool is_small(const struct snapshot *snapshot)
{
    for (const struct part *part = snapshot_parts; part->name; part++)
        if (part->is_list && ((struct list *)snapshot_part(snapshot, part))->count > MOST_ROWS)
            return false;
    return true;
}

struct consumers {
    FILE *out;
    struct findings findings;
    struct run_summary runs[2];
    struct report_data data;
    struct metric_store store;
};

static void consume(void *context, const struct lifetime *lifetime)
{
    struct consumers *all = context;
    if (lifetime->event != LIFETIME_END) {
        findings_update(&all->findings, &lifetime->interval);
        metric_store_take(&all->store, lifetime, &all->findings);
    }
    report_data_take(&all->data, lifetime, &all->findings);
    if (lifetime->event == LIFETIME_INTERVAL) {
        run_summary_add(&all->runs[lifetime->intervals % 2], &lifetime->interval);
        write_outputs(all->out, lifetime, &all->findings);
    }
}

static void replay(const struct bytes *file)
{
    static FILE *out;
    if (!out && !(out = fopen("/dev/null", "we")))
        abort();
    struct snapshot snapshot = { 0 };
    struct lifetime lifetime = { 0 };
    struct consumers all = { out, .store.by_model = file->count % 2 };
    struct decoder *decoder = decoder_open();
    decoder_feed(decoder, file->at, file->count);
    while (decoder_next(decoder, &snapshot, &error) == DECODED_SNAPSHOT && is_small(&snapshot))
        lifetime_add(&lifetime, &snapshot, (struct lifetime_consumer){ consume, &all });
    write_endings(out, all.runs);
    report_data_take_total(&all.data, &lifetime);
    html_write_report(out, &all.data, NULL, NULL, false);
    report_data_free(&all.data);
    prometheus_print(out, &all.store);
    metric_store_free(&all.store);
    decoder_close(decoder);
    run_summary_free(&all.runs[0]);
    run_summary_free(&all.runs[1]);
    findings_free(&all.findings);
    lifetime_free(&lifetime);
    snapshot_free(&snapshot);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    struct bytes file = { 0 };
    if (data[0] == (uint8_t)RECORDING_MAGIC[0])
        bytes_append(&file, data, size);
    else if (data[0] == 'B')
        add_bodies(&file, data + 1, size - 1);
    else
        add_edited(&file, data + 1, size - 1);
    replay(&file);
    bytes_free(&file);
    return 0;
}
