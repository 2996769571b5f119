/* The result of trials for scripts. */
#include "output/trials.h"

#include <stdlib.h>
#include <string.h>

#include "output/csv.h"
#include "output/json.h"
#include "output/report.h"
#include "util/text.h"

void trials_write_csv(FILE *out, const struct trials_result *result)
{
    csv_write_table(out, &result->trials);
}

/* A command's word may be empty, or be no UTF-8. */
static struct json_object *json_from_word(const char *word)
{
    char *clean = xstrdup(word);
    text_clean(clean, strlen(clean) + 1, clean, SIZE_MAX);
    struct json_object *string = json_object_new_string(clean);
    free(clean);
    return string;
}

static struct json_object *json_from_words(const word_list *words)
{
    struct json_object *array = json_object_new_array();
    FOR_EACH (word, *words)
        json_object_array_add(array, json_from_word(*word));
    return array;
}

void trials_write_json(FILE *out, const struct trials_result *result)
{
    struct json_object *root = json_object_new_object(), *trials = json_object_new_array();
    for (size_t i = 0; i < result->trials.rows.count; i++) {
        const struct trial_row *row = table_row(&result->trials, i);
        struct json_object *trial = json_add_row(json_object_new_object(), &trials_table, row);
        json_object_object_add(trial, "words", json_from_word(row->words)); /* none is no unknown */
        json_object_array_add(trials, trial);
    }
    json_add(root, "version", json_from_number(JSON_VERSION, UNIT_ID));
    json_add(root, trials_table.key, trials);
    json_add(root, "command", json_from_words(&result->best));
    json_add(root, "given", json_from_words(&result->given));
    json_add(root, "model", json_from_text(result->model));
    json_add(root, "loads", json_from_number(result->loads, UNIT_COUNT));
    json_add(root, "seconds", json_from_number(result->seconds, UNIT_NUMBER));
    json_add(root, "sentences", json_from_words(&result->sentences));
    json_write_line(out, root);
}
