#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include <cmocka.h>
#undef fail /* ours words an error */

#include "busy_engine.h"
#include "model/bounds.h"
#include "recording/decoder.h"
#include "recording/encoder.h"
#include "recording/numbers.h"
#include "util/text.h"

static struct error error;

/* `ends` may be null. It gets the size of the file after each snapshot. */
static struct bytes record(const struct snapshot *snapshots, size_t count, size_t *ends)
{
    struct bytes file = { 0 };
    struct encoder *encoder = encoder_open(&file);
    for (size_t i = 0; i < count; i++) {
        assert_true(encoder_add(encoder, &snapshots[i], &file, &error));
        if (ends)
            ends[i] = file.count;
    }
    encoder_close(encoder, &file);
    return file;
}

/* Returns what stopped it, with the last snapshot and their number. */
static enum decoded decode(const uint8_t *bytes, size_t size, struct snapshot *last, size_t *count)
{
    struct decoder *decoder = decoder_open();
    decoder_feed(decoder, bytes, size);
    enum decoded result;
    for (*count = 0; (result = decoder_next(decoder, last, &error)) == DECODED_SNAPSHOT;)
        ++*count;
    decoder_close(decoder);
    return result;
}

static void assert_refused(struct bytes file, const char *cause)
{
    struct snapshot snapshot = { 0 };
    size_t count;
    assert_int_equal(decode(file.at, file.count, &snapshot, &count), DECODED_FAILED);
    assert_int_equal(count, 0);
    if (!strstr(error.text, cause))
        assert_string_equal(error.text, cause);
    snapshot_free(&snapshot);
    bytes_free(&file);
}

static uint64_t random_figure(const struct field *field, uint64_t *seed)
{
    uint64_t bits = next_random(seed);
    if (field->role == FIELD_KEY || strstr(" state pid experts ", field->name))
        return bits % PHASES;
    return bits % 8 == 0 ? UNKNOWN : next_random(seed) >> (bits >> 8) % 64;
}

static void scramble_row(const struct part *part, char *row, uint64_t *seed)
{
    static const char *const texts[] = { "", "a", "MUL_MAT", "größe \"=1\"", "模型" };
    for (const struct field *field = part->fields; field->name; field++) {
        if (field->is_text && next_random(seed) % 3 == 0)
            strncpy(row + field->offset, texts[next_random(seed) % COUNT_OF(texts)], field->size);
        for (size_t i = 0; !field->is_text && i < field->size / sizeof(uint64_t); i++)
            if (next_random(seed) % 3 == 0)
                ((uint64_t *)(row + field->offset))[i] = random_figure(field, seed);
    }
}

/* Rows come, go, change and share keys. */
static void scramble(struct snapshot *snapshot, uint64_t *seed)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        struct list *rows = snapshot_part(snapshot, part);
        if (!part->is_list) {
            scramble_row(part, snapshot_part(snapshot, part), seed);
            continue;
        }
        for (uint64_t added = next_random(seed) % 5; added; added--)
            list_add(rows, part->row_size);
        for (size_t i = 0; i < rows->count; i++) {
            char *first = rows->at, *row = first + i * part->row_size;
            if (next_random(seed) % 2)
                scramble_row(part, row, seed);
            else if (next_random(seed) % 3 == 0)
                memmove(row, first + --rows->count * part->row_size, part->row_size);
        }
    }
    snapshot_sort(snapshot);
}

static void make_series(struct snapshot *series, size_t count, uint64_t seed)
{
    memset(series, 0, count * sizeof *series);
    for (size_t i = 0; i < count; i++) {
        if (i)
            snapshot_copy(&series[i], &series[i - 1]);
        scramble(&series[i], &seed);
    }
}

static void free_series(struct snapshot *series, size_t count)
{
    for (size_t i = 0; i < count; i++)
        snapshot_free(&series[i]);
}

static void any_series_comes_back_from_pieces_of_any_size(void **state)
{
    (void)state;
    for (uint64_t round = 0; round < 30; round++) {
        struct snapshot series[12], got = { 0 };
        make_series(series, COUNT_OF(series), round);
        struct bytes file = record(series, COUNT_OF(series), NULL);
        struct decoder *decoder = decoder_open();
        size_t fed = 0, count = 0;
        uint64_t seed = round;
        for (enum decoded result; (result = decoder_next(decoder, &got, &error)) != DECODED_END;) {
            if (result == DECODED_SNAPSHOT) {
                assert_same_snapshot(&got, &series[count++]);
                continue;
            }
            assert_int_equal(result, DECODED_NOTHING);
            assert_true(fed < file.count);
            size_t piece = 1 + next_random(&seed) % (1 + round * round * 10);
            piece = MIN(piece, file.count - fed);
            decoder_feed(decoder, file.at + fed, piece);
            fed += piece;
        }
        assert_int_equal(count, COUNT_OF(series));
        decoder_close(decoder);
        bytes_free(&file);
        snapshot_free(&got);
        free_series(series, COUNT_OF(series));
    }
}

/* Any bytes at all in a field: small numbers, powers of two and their neighbours, or noise. */
static void spoil(struct snapshot *snapshot, uint64_t *seed)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        const struct list rows = snapshot_rows(snapshot, part);
        for (size_t at = 0; at < rows.count * part->row_size; at += part->row_size) {
            for (const struct field *field = part->fields; field->name; field++) {
                char *value = (char *)rows.at + at + field->offset;
                for (size_t i = 0; i < field->size && next_random(seed) % 4 == 0; i += 8) {
                    uint64_t bits = next_random(seed), power = UINT64_C(1) << bits % 64;
                    uint64_t word = bits & 64 ? next_random(seed) : power + (bits >> 8) % 3 - 1;
                    memcpy(value + i, &word, MIN(sizeof word, field->size - i));
                }
            }
        }
    }
    snapshot_sort(snapshot);
}

static void clean_texts(struct snapshot *snapshot)
{
    for (const struct part *part = snapshot_parts; part->name; part++) {
        const struct list rows = snapshot_rows(snapshot, part);
        for (size_t at = 0; at < rows.count * part->row_size; at += part->row_size)
            for (const struct field *field = part->fields; field->name; field++)
                if (field->is_text)
                    text_clean((char *)rows.at + at + field->offset, field->size,
                               (char *)rows.at + at + field->offset, field->size);
    }
}

struct loop {
    struct encoder *encoder;
    struct decoder *decoder;
    struct bytes bytes;
    struct snapshot got;
};

static void write_and_read(struct loop *loop, const struct snapshot *snapshot)
{
    if (!loop->encoder) {
        loop->encoder = encoder_open(&loop->bytes);
        loop->decoder = decoder_open();
    }
    assert_true(encoder_add(loop->encoder, snapshot, &loop->bytes, &error));
    decoder_feed(loop->decoder, loop->bytes.at, loop->bytes.count);
    loop->bytes.count = 0;
    error.text[0] = '\0';
    enum decoded result = decoder_next(loop->decoder, &loop->got, &error);
    assert_string_equal(error.text, "");
    assert_int_equal(result, DECODED_SNAPSHOT);
}

static void close_loop(struct loop *loop)
{
    encoder_close(loop->encoder, NULL);
    decoder_close(loop->decoder);
    bytes_free(&loop->bytes);
    snapshot_free(&loop->got);
}

static void whatever_a_snapshot_holds_it_is_read_back_as_it_is_shown(void **state)
{
    (void)state;
    size_t out_of_bounds = 0;
    for (uint64_t round = 0; round < 100; round++) {
        struct snapshot snapshot = { 0 }, shown = { 0 };
        struct loop loop = { 0 };
        uint64_t seed = round;
        for (int i = 0; i < 10; i++) {
            scramble(&snapshot, &seed);
            spoil(&snapshot, &seed);
            out_of_bounds += !snapshot_is_within_bounds(&snapshot, &error);
            write_and_read(&loop, &snapshot);
            snapshot_copy(&shown, &snapshot);
            snapshot_bound(&shown);
            clean_texts(&shown);
            snapshot_sort(&shown);
            assert_same_snapshot(&loop.got, &shown);
        }
        close_loop(&loop);
        snapshot_free(&snapshot);
        snapshot_free(&shown);
    }
    assert_true(out_of_bounds > 500);
}

static void only_what_is_out_of_bounds_is_left_out(void **state)
{
    (void)state;
    struct snapshot snapshot = { .tokens.decode = 5 };
    struct loop loop = { 0 };
    *LIST_ADD(snapshot.routers) = (struct router){ 0, 1 << 21, 7 };
    *LIST_ADD(snapshot.routers) = (struct router){ 1, UINT16_MAX, 8 };
    *LIST_ADD(snapshot.experts) = (struct expert){ 0, UINT16_MAX + 1, 1 };
    *LIST_ADD(snapshot.experts) = (struct expert){ 1, UINT16_MAX, 2 };
    for (int i = 0; i < 3000; i++)
        text_format(LIST_ADD(snapshot.pools)->device, DEVICE_NAME_SIZE, "CUDA%04d", i);
    write_and_read(&loop, &snapshot);
    snapshot.pools.count = 128;
    snapshot.routers.at[0].experts = UNKNOWN;
    snapshot.experts.at[0] = snapshot.experts.at[--snapshot.experts.count];
    assert_same_snapshot(&loop.got, &snapshot);
    close_loop(&loop);
    snapshot_free(&snapshot);
}

static void huge_snapshots_lose_their_largest_list_and_cost_other_engines_nothing(void **state)
{
    (void)state;
    struct snapshot huge = { .tokens.decode = 5 }, usual;
    struct loop loop = { 0 };
    LIST_ADD(huge.threads);
    /* Text that is not ASCII takes the most room in a frame. */
    struct tensor tensor;
    memset(&tensor, 0xfe, sizeof tensor);
    tensor.phase = PHASE_DECODE;
    for (size_t size = 1 << 20; size <= 2 * (size_t)MAX_SNAPSHOT_BYTES; size += size / 2) {
        while (huge.tensors.count < size / sizeof tensor)
            *LIST_ADD(huge.tensors) = tensor;
        huge.run.engine_index++;
        write_and_read(&loop, &huge);
        bool is_told = strstr(loop.got.run.source_why, "too many tensors");
        assert_int_equal(loop.got.tensors.count, is_told ? 0 : huge.tensors.count);
        assert_true(size > 4 << 20 || !is_told);
    }
    /* Each of these fits, but not all together. */
    huge.tensors.count = 0;
    while (huge.ops.count < 2 * (size_t)MAX_ENGINES_BYTES / MOST_ENGINE_INDEXES / sizeof(struct op))
        LIST_ADD(huge.ops);
    while (++huge.run.engine_index < MOST_ENGINE_INDEXES) {
        write_and_read(&loop, &huge);
        assert_int_equal(loop.got.threads.count, 1);
        assert_int_equal(loop.got.tokens.decode, 5);
    }
    assert_int_equal(loop.got.ops.count, 0);
    busy_engine_start(&usual, 8);
    busy_engine_run_a_second(&usual, &(uint64_t){ 1 });
    write_and_read(&loop, &usual);
    assert_same_snapshot(&loop.got, &usual);
    close_loop(&loop);
    snapshot_free(&huge);
    snapshot_free(&usual);
}

static void a_cut_or_a_flipped_bit_anywhere_keeps_what_came_before(void **state)
{
    (void)state;
    struct snapshot series[3] = { 0 }, got = { 0 };
    for (size_t i = 0; i < COUNT_OF(series); i++) {
        series[i].tokens.decode = 100 * i;
        *LIST_ADD(series[i].ops) = (struct op){ .name = "MUL_MAT", .calls = 7 * i };
    }
    size_t ends[COUNT_OF(series)], whole = 0, count;
    struct bytes file = record(series, COUNT_OF(series), ends);
    for (size_t at = 0; at < file.count; at++) {
        whole += whole < COUNT_OF(series) && at == ends[whole];
        assert_int_equal(decode(file.at, at, &got, &count), DECODED_NOTHING);
        assert_int_equal(count, whole);
        if (whole)
            assert_same_snapshot(&got, &series[whole - 1]);
        file.at[at] ^= 1 << at % 8;
        assert_int_equal(decode(file.at, file.count, &got, &count), DECODED_FAILED);
        assert_int_equal(count, whole);
        file.at[at] ^= 1 << at % 8;
    }
    bytes_free(&file);
    snapshot_free(&got);
    free_series(series, COUNT_OF(series));
}

/* Adds a frame of the words in `script`: numbers, and texts that start with a quote. */
static void add_frame(struct bytes *file, uint8_t kind, const char *script)
{
    struct number_writer body = { 0 };
    char *words = xstrdup(script), *rest = words;
    for (char *word; (word = strsep(&rest, " ")) && *word;) {
        if (*word == '\'')
            put_text(&body, word + 1, strlen(word));
        else
            put_number(&body, strtoull(word, NULL, 0));
    }
    put_finish(&body);
    assert_true(frame_write(file, kind, &body.bytes));
    bytes_free(&body.bytes);
    free(words);
}

static struct bytes hand_made(const char *layout, const char *snapshot)
{
    struct bytes file = { 0 };
    signature_write(&file);
    if (layout)
        add_frame(&file, FRAME_LAYOUT, layout);
    add_frame(&file, FRAME_SNAPSHOT, snapshot);
    return file;
}

static void figures_are_matched_by_name_across_releases(void **state)
{
    (void)state;
    struct bytes file = hand_made("3 'watts 1 2 'rail 0 'joules 2 "
                                  "'tokens 0 3 'drafted 1 'prefill 1 'graphs 2 "
                                  "'ops 1 5 'name 0 'colour 0 'phase 1 'calls 1 'latency 3",
                                  "1 1 'cpu 2 4 "
                                  "10 80 6 6 "
                                  "2 1 1 'ROPE 'ADD\033[2J 'red 'blue 0 0 14 18 2 2 2 2 2 2");
    add_frame(&file, 'X', "1 2 3");
    add_frame(&file, FRAME_SNAPSHOT, "0 0 2 0 0 2 0 0 0 0 0 0 0 0 2 4 0 0 0 0 0 0");
    struct snapshot got = { 0 };
    size_t count;
    assert_int_equal(decode(file.at, file.count, &got, &count), DECODED_NOTHING);
    assert_int_equal(count, 2);
    assert_int_equal(got.tokens.prefill, 41);
    assert_int_equal(got.tokens.decode, UNKNOWN);
    assert_int_equal(got.tokens.graphs, UNKNOWN);
    assert_int_equal(got.cost.lost, UNKNOWN);
    assert_int_equal(got.threads.count, 0);
    assert_int_equal(got.ops.count, 2);
    assert_string_equal(got.ops.at[0].name, "ADD?[2J");
    assert_int_equal(got.ops.at[0].calls, 11);
    assert_string_equal(got.ops.at[1].name, "ROPE");
    assert_int_equal(got.ops.at[1].calls, 8);
    assert_int_equal(got.ops.at[1].ns, UNKNOWN);
    assert_int_equal(histogram_count(&got.ops.at[1].latency), 0);
    snapshot_free(&got);
    bytes_free(&file);
}

static void sound_frames_with_absurd_contents_are_refused(void **state)
{
    (void)state;
    static const char *const ops = "1 'ops 1 1 'phase 1";
    const char *const cases[][3] = {
        { ops, "1 1 8", "ops.phase is 4" },
        { "1 'ops 1 1 'calls 1", "1 1 6", "ops.phase is" },
        { "1 'run 0 1 'state 1", "8", "run.state is 4" },
        { "1 'run 0 1 'pid 1", "0x100000000", "run.pid is 2147483648" },
        { ops, "4000000000", "more than 32 MiB" },
        { "1 'new 1 0", "0xffffffffffffffff", "more than 32 MiB" },
        { ops, "1 0 0", "does not fit" },
        { ops, "1 1", "does not fit" },
        { ops, "1 1 0 0", "does not fit" },
        { "1 'run 0 1 'name 0", "100000 65", "does not fit" },
        { NULL, "", "does not fit" },
        { "4000000000", "", "makes no sense" },
        { "1 'ops 1 4000000000", "", "makes no sense" },
        { "1 'ops 1 1 'latency 4000000000", "", "makes no sense" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(hand_made(cases[i][0], cases[i][1]), cases[i][2]);
}

static void each_place_runs_on_from_its_own_last_snapshot_within_limits(void **state)
{
    (void)state;
    struct bytes file = hand_made("2 'tokens 0 1 'decode 1 'wide 1 1 'row 4096", "200 0");
    add_frame(&file, FRAME_INDEXED, "3 10 0");
    add_frame(&file, FRAME_SNAPSHOT, "2 0");
    add_frame(&file, FRAME_INDEXED, "3 4 0");
    struct snapshot got = { 0 };
    size_t count, sound_size = file.count;
    assert_int_equal(decode(file.at, file.count, &got, &count), DECODED_NOTHING);
    assert_int_equal(got.run.engine_index, 3);
    assert_int_equal(got.tokens.decode, 7);

    add_frame(&file, FRAME_INDEXED, "256 0 0");
    assert_int_equal(decode(file.at, file.count, &got, &count), DECODED_FAILED);
    assert_non_null(strstr(error.text, "more than 256 engines"));

    file.count = sound_size;
    for (uint64_t place = 1; place <= 5; place++) {
        const uint64_t rows = 1000; /* of 32 KiB each */
        struct number_writer body = { 0 };
        put_number(&body, place);
        put_number(&body, 0);
        put_number(&body, rows);
        body.zeros = rows + rows * 4096;
        put_finish(&body);
        assert_true(frame_write(&file, FRAME_INDEXED, &body.bytes));
        bytes_free(&body.bytes);
    }
    assert_int_equal(decode(file.at, file.count, &got, &count), DECODED_FAILED);
    assert_int_equal(count, 8);
    assert_non_null(strstr(error.text, "128 MiB together"));
    snapshot_free(&got);
    bytes_free(&file);
}

static void foreign_later_and_oversized_files_are_refused_from_their_first_bytes(void **state)
{
    (void)state;
    struct bytes foreign = { 0 }, later = { 0 }, huge = { 0 };
    bytes_append(&foreign, "G", 1);
    assert_refused(foreign, "not a ggmltop recording");
    bytes_append(&later, RECORDING_MAGIC "\2\0\0\0", SIGNATURE_SIZE);
    assert_refused(later, "format version 2");

    uint8_t head[FRAME_HEAD_SIZE] = { FRAME_LAYOUT, 0, 0, 0, 0x7f };
    uLong crc = crc32(0, head, FRAME_HEAD_SIZE - 4);
    for (size_t i = 0; i < 4; i++)
        head[FRAME_HEAD_SIZE - 4 + i] = (uint8_t)(crc >> 8 * i);
    signature_write(&huge);
    bytes_append(&huge, head, sizeof head);
    assert_refused(huge, "more than 16 MiB");
}

static void an_hour_of_a_busy_server_fits_in_10_mb(void **state)
{
    (void)state;
    for (unsigned experts = 0; experts <= 8; experts += 8) {
        struct bytes file = { 0 };
        struct encoder *encoder = encoder_open(&file);
        struct snapshot snapshot;
        uint64_t seed = 1;
        busy_engine_start(&snapshot, experts);
        for (unsigned second = 0; second < 3600; second++) {
            busy_engine_run_a_second(&snapshot, &seed);
            assert_true(encoder_add(encoder, &snapshot, &file, &error));
        }
        print_message("an hour with %u experts a layer: %zu bytes\n", experts, file.count);
        assert_in_range(file.count, 1, 10000000);
        encoder_close(encoder, NULL);
        bytes_free(&file);
        snapshot_free(&snapshot);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_series_comes_back_from_pieces_of_any_size),
        cmocka_unit_test(whatever_a_snapshot_holds_it_is_read_back_as_it_is_shown),
        cmocka_unit_test(only_what_is_out_of_bounds_is_left_out),
        cmocka_unit_test(huge_snapshots_lose_their_largest_list_and_cost_other_engines_nothing),
        cmocka_unit_test(a_cut_or_a_flipped_bit_anywhere_keeps_what_came_before),
        cmocka_unit_test(figures_are_matched_by_name_across_releases),
        cmocka_unit_test(sound_frames_with_absurd_contents_are_refused),
        cmocka_unit_test(each_place_runs_on_from_its_own_last_snapshot_within_limits),
        cmocka_unit_test(foreign_later_and_oversized_files_are_refused_from_their_first_bytes),
        cmocka_unit_test(an_hour_of_a_busy_server_fits_in_10_mb),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
