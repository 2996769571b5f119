/* Growable typed arrays, and the small macros that go with arrays. A zeroed list is empty. */
#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN, MAX */

#include "util/alloc.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)

struct list {
    void *at;
    size_t count, capacity;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a type and a new name */
#define LIST_OF(type)                                                                              \
    union {                                                                                        \
        struct list any;                                                                           \
        struct {                                                                                   \
            type *at;                                                                              \
            size_t count;                                                                          \
        };                                                                                         \
    }

#define FOR_EACH(item, list)                                                                       \
    for (__typeof__(*(list).at) *item = (list).at; item && item < (list).at + (list).count; item++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Appends a zeroed item and returns it. Earlier items may move. */
NEVER_NULL void *list_add(struct list *list, size_t item_size);
void list_free(struct list *list);

#define LIST_ADD(list) ((__typeof__((list).at))list_add(&(list).any, sizeof *(list).at))
#define LIST_FREE(list) list_free(&(list).any)
