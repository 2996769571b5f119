/* Which request of a plan comes next, and with what text. It has no clock and no socket. */
#pragma once

#include "load/load.h"
#include "load/tokens.h"

struct turn {
    uint64_t id;
    size_t lane;             /* the user, or the request of a recording */
    unsigned client;         /* from 1 */
    struct token_list *text; /* the prompt, to which the sender appends the answer */
    uint32_t answer_tokens;
};

struct script;

/* `words` has at least FEWEST_WORDS, and outlasts it. */
enum { FEWEST_WORDS = 4 };
NEVER_NULL struct script *script_open(struct load_plan plan, const struct token_list *words,
                                      uint64_t now);
void script_close(struct script *script);

/* False if nothing is to be sent now. `due_ns` is then when to ask again, unless a turn ends. */
bool script_next(struct script *script, uint64_t now, struct turn *turn, uint64_t *due_ns);

/* After a failure, its user waits a little. */
void script_end_turn(struct script *script, const struct turn *turn, uint64_t now, bool has_failed);

/* Whether every request has been sent and has ended. */
bool script_is_over(const struct script *script);
