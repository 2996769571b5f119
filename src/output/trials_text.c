/* The result of trials for a terminal. */
#include <stdlib.h>
#include <string.h>

#include "output/plain.h"
#include "output/stream.h"
#include "output/trials.h"
#include "util/text.h"
#include "view/format.h"

enum { WIDTH = 80, GAP = 2, REASON_INDENT = 4, BAR_WIDTH = 36 };

static void write_wrapped(FILE *out, int indent, const char *text)
{
    char *clean = xstrdup(text);
    text_clean(clean, strlen(clean) + 1, clean, SIZE_MAX);
    for (const char *at = clean; *(at += strspn(at, " "));) {
        size_t length = strcspn(at, " ");
        for (size_t end = length; end <= (size_t)(WIDTH - indent); end++) {
            if (at[end] == ' ' || !at[end])
                length = end;
            if (!at[end])
                break;
        }
        fprintf(out, "%*s%.*s\n", indent, "", (int)length, at);
        at += length;
    }
    free(clean);
}

/* The caller frees it. */
static char *lines_of(const struct table *table)
{
    struct memory_stream stream;
    memory_stream_open(&stream);
    plain_write_table(stream.out, table);
    memory_stream_close(&stream);
    return stream.bytes;
}

/* Returns the next line. */
static const char *write_line(FILE *out, const char *line)
{
    int length = (int)strcspn(line, "\n");
    fprintf(out, "%.*s\n", length, line);
    return line + length + (line[length] != '\0');
}

/* A name that would make the table too wide gets a line of its own, as each reason does. */
static void write_table(FILE *out, const struct table *trials, bool shows_users)
{
    LIST_OF(struct column) columns = { 0 };
    struct table_class class = trials_table;
    struct table table = trials_for_people(trials), names = trials_for_people(trials);
    bool has_changes = trials_have_changes(trials);
    for (const struct column *column = class.columns; column->key; column++)
        if (!has_changes || (!column->rank && (shows_users || strcmp(column->key, "users") != 0)))
            *LIST_ADD(columns) = *column;
    LIST_ADD(columns);
    table.class = &class;

    class.columns = columns.at + 1; /* without the names */
    char *lines = lines_of(&table);
    size_t used = strcspn(lines, "\n") + GAP;
    free(lines);
    for (size_t i = 0; i < table.rows.count; i++) {
        struct trial_row *row = table_row(&table, i);
        if (row->words[0] && used + strlen(row->words) > WIDTH)
            strcpy(row->words, " ");
    }

    class.columns = columns.at;
    lines = lines_of(&table);
    const char *line = write_line(out, lines);
    for (size_t i = 0; i < table.rows.count; i++) {
        const struct trial_row *row = table_row(&table, i), *named = table_row(&names, i);
        if (strcmp(row->words, named->words) != 0)
            write_wrapped(out, 0, named->words);
        line = write_line(out, line);
        write_wrapped(out, REASON_INDENT, row->reason);
    }
    free(lines);
    LIST_FREE(columns);
    table_free(&table);
    table_free(&names);
}

static void write_chart(FILE *out, const struct table *rows, const struct trials_chart *chart)
{
    const struct column *column = table_column(&trials_table, chart->key);
    double most = table_largest(rows, chart->key);
    if (most <= 0)
        return;
    fprintf(out, "\n%s\n", chart->title);
    for (size_t i = 0; i < rows->rows.count; i++) {
        const struct trial_row *row = table_row(rows, i);
        double share = column_number(column, row) / most;
        char bar[BAR_WIDTH + 1] = "";
        memset(bar, '#', share > 0 ? (size_t)ceil(BAR_WIDTH * share) : 0);
        fprintf(out, "%4.0f %-5s  %-*s %6s%s%s\n", row->users, row->users == 1 ? "user" : "users",
                BAR_WIDTH, bar, format_cell(&trials_table, column, row).text,
                row->words[0] ? "  " : "", row->words);
    }
}

void trials_write_text(FILE *out, const struct trials_result *result)
{
    struct table shown = trials_for_people(&result->trials), by_users = trials_by_users(&shown);
    if (shown.rows.count)
        write_table(out, &result->trials, by_users.rows.count > 0);
    for (size_t i = 0; i < TRIALS_CHARTS; i++)
        write_chart(out, &by_users, &trials_charts[i]);
    fputs(shown.rows.count && result->sentences.count ? "\n" : "", out);
    FOR_EACH (sentence, result->sentences)
        write_wrapped(out, 0, *sentence);
    if (trials_offer_command(result)) {
        char *line = words_quote(&result->best);
        fprintf(out, "\n%s\n", line);
        free(line);
    }
    table_free(&shown);
    table_free(&by_users);
}
