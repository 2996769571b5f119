/* Made-up text. A token is kept as it stands in a request's JSON: "123," or " word". */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/list.h"

/* Zeroed, it is empty. */
struct token_list {
    LIST_OF(char) bytes;
    LIST_OF(uint32_t) ends;
};

/* Each has a space before it, and is one token to most models. */
extern const char common_words[];

void token_list_add(struct token_list *list, const char *token, size_t length);
void token_list_add_id(struct token_list *list, uint64_t id);
void token_list_add_common_words(struct token_list *list);
void token_list_free(struct token_list *list);
const char *token_list_at(const struct token_list *list, size_t index, size_t *length);

/* Appends the first `count` of `from`, or all that it has. */
void token_list_copy(struct token_list *to, const struct token_list *from, size_t count);

bool token_is_same(const struct token_list *one, size_t index, const struct token_list *other,
                   size_t other_index);

/* Appends the word of that index, and then random ones, until the list has `count`. */
void token_list_fill(struct token_list *list, size_t count, const struct token_list *words,
                     size_t first, uint64_t seed);

/* The next number of the sequence that `state` began as the seed of. */
uint64_t random_next(uint64_t *state);
