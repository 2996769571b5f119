/* The facts at the top of the screen and of a text report, as short phrases. */
#pragma once

#include "model/snapshot.h"

enum { MAX_PHRASES = 12 };

enum tone { TONE_PLAIN, TONE_STRONG, TONE_WARNING };

struct phrase {
    char text[160];
    enum tone tone;
    bool is_name; /* so it may be cut short */
    int rank;     /* when room is short, the highest rank gives way first */
};

struct headline {
    struct phrase at[MAX_PHRASES];
    size_t count;
};

PRINTF_LIKE(4)
void headline_add(struct headline *line, int rank, enum tone tone, const char *format, ...);

void headline_add_name(struct headline *line, int rank, enum tone tone, const char *name);

/* These add what is known, and leave out the rest. */
void headline_add_target(struct headline *line, const struct run *run);
void headline_add_engine(struct headline *line, const struct run *run);
void headline_add_setup(struct headline *line, const struct setup *setup);
void headline_add_cost(struct headline *line, const struct snapshot *delta);

struct service;
void headline_add_service(struct headline *line, const struct service *service);

struct tokens_row;
void headline_add_limit(struct headline *line, const struct tokens_row *tokens);
void headline_add_prefill_limit(struct headline *line, const struct tokens_row *tokens);
void headline_add_steps(struct headline *line, const struct tokens_row *tokens);
void headline_add_first_token(struct headline *line, const struct tokens_row *tokens);
void headline_add_cache(struct headline *line, const struct tokens_row *tokens);
void headline_add_drafts(struct headline *line, const struct tokens_row *tokens);
void headline_add_gaps(struct headline *line, const struct tokens_row *tokens);
void headline_add_waiting(struct headline *line, const struct tokens_row *tokens);
void headline_add_queue(struct headline *line, const struct tokens_row *tokens);
void headline_add_serving(struct headline *line, const struct tokens_row *tokens);
