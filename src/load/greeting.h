/* The questions that tell whether a server is ready, and of what kind it is. None runs the model.
 */
#pragma once

#include "load/protocol.h"

enum question {
    ASK_PROPS,
    ASK_VOCABULARY,
    ASK_TOKENS,
    ASK_TAGS,
    ASK_MODELS,
    GREETING_DONE,
    GREETING_FAILED,
};

void greeting_ask(enum question question, struct call *call, const struct endpoint *endpoint);

/* Takes the call that has ended, and returns what comes next: the same, if it is not yet ready. */
enum question greeting_take(enum question question, const struct call *call,
                            const struct endpoint *endpoint, struct service *service,
                            struct error *error);
