#include "load/tokens.h"

#include <stdio.h>
#include <string.h>

const char common_words[] =
    " the of and to in is that it was for on are as with they at be this have from or one had by"
    " but not what all were we when your can said there use each which she do how their if will up"
    " other about out many then them these so some her would make like him into time has look two"
    " more write go see number way could people my than first water been call who its now find long"
    " down day did get come made may part over new sound take only little work know place year live"
    " back give most very after thing our just name good think say great where help through much"
    " before line right too mean old any same tell follow came want show also around form three"
    " small set put end does another well large must big even such because turn here why ask went"
    " read need land different home move try kind hand picture again change off play air away"
    " animal house point page letter answer found study still learn should world high every near"
    " food between own below country plant school keep tree never start city earth light story";

void token_list_add(struct token_list *list, const char *token, size_t length)
{
    for (size_t i = 0; i < length; i++)
        *LIST_ADD(list->bytes) = token[i];
    *LIST_ADD(list->ends) = (uint32_t)list->bytes.count;
}

void token_list_add_id(struct token_list *list, uint64_t id)
{
    char text[24];
    token_list_add(list, text,
                   (size_t)snprintf(text, sizeof text, "%llu,", (unsigned long long)id));
}

void token_list_add_common_words(struct token_list *list)
{
    size_t length;
    for (const char *at = common_words; *at; at += length)
        token_list_add(list, at, length = 1 + strcspn(at + 1, " "));
}

void token_list_free(struct token_list *list)
{
    LIST_FREE(list->bytes);
    LIST_FREE(list->ends);
}

const char *token_list_at(const struct token_list *list, size_t index, size_t *length)
{
    size_t start = index ? list->ends.at[index - 1] : 0;
    *length = list->ends.at[index] - start;
    return list->bytes.at + start;
}

static void add_from(struct token_list *to, const struct token_list *from, size_t index)
{
    size_t length;
    const char *token = token_list_at(from, index, &length);
    token_list_add(to, token, length);
}

void token_list_copy(struct token_list *to, const struct token_list *from, size_t count)
{
    for (size_t i = 0; i < MIN(count, from->ends.count); i++)
        add_from(to, from, i);
}

bool token_is_same(const struct token_list *one, size_t index, const struct token_list *other,
                   size_t other_index)
{
    if (index >= one->ends.count || other_index >= other->ends.count)
        return false;
    size_t length, other_length;
    const char *token = token_list_at(one, index, &length);
    const char *other_token = token_list_at(other, other_index, &other_length);
    return length == other_length && memcmp(token, other_token, length) == 0;
}

void token_list_fill(struct token_list *list, size_t count, const struct token_list *words,
                     size_t first, uint64_t seed)
{
    for (size_t word = first; list->ends.count < count;
         word = random_next(&seed) % words->ends.count)
        add_from(list, words, word);
}

/* SplitMix64, which gives unrelated sequences for seeds that are close. */
uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}
