#include "util/list.h"

#include <stdlib.h>
#include <string.h>

void *list_add(struct list *list, size_t item_size)
{
    if (list->count == list->capacity) {
        list->capacity += list->capacity / 2 + 4;
        list->at = xreallocarray(list->at, list->capacity, item_size);
    }
    return memset((char *)list->at + list->count++ * item_size, 0, item_size);
}

void list_free(struct list *list)
{
    free(list->at);
    *list = (struct list){ 0 };
}
