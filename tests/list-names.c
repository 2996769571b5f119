/* Prints every key and column that the manual must describe, as lines of "KIND GROUP NAME". */
#include <stdio.h>

#include "tui/keys.h"

static void list_tables(const struct table_class *const *classes)
{
    for (; *classes; classes++) {
        printf("key %s %s\n", (*classes)->key, (*classes)->panel);
        for (const struct column *column = (*classes)->columns; column->key; column++) {
            if (column_is_data(column))
                printf("key %s %s\n", (*classes)->key, column->key);
            if (column->title)
                printf("title %s %s\n", (*classes)->key, column->title);
        }
    }
}

int main(void)
{
    for (const struct key *key = keys; key->names; key++)
        printf("press keys %s\n", key->names);
    list_tables(summary_tables);
    list_tables(detail_tables);
    list_tables((const struct table_class *const[]){ &targets_table, NULL });
    return 0;
}
