/* How to ask each kind of server for an answer, and to read it. */
#pragma once

#include "load/call.h"
#include "load/script.h"

enum protocol_kind { PROTOCOL_LLAMA, PROTOCOL_OLLAMA, PROTOCOL_OPENAI };

/* What a server has told of itself. */
struct service {
    enum protocol_kind protocol;
    char model[256];         /* to ask for by name, or empty */
    uint64_t context, slots; /* or 0 */
    struct token_list words; /* to make text of */
};

/* What one event of a stream says. */
struct progress {
    uint32_t tokens, total; /* that it brings; and of the whole answer, if it says */
    bool is_last, is_error;
};

const char *protocol_path(const struct service *service);
void protocol_write(const struct service *service, const struct turn *turn, struct evbuffer *body);

/* Appends at most `room` of its tokens to `text`. */
struct progress protocol_read(const struct service *service, json_object *event,
                              struct token_list *text, size_t room);

/* Words a failure, with as much of the server's reason as is sure to quote nothing. `answer` and
 * `text` may be null. */
void protocol_explain(struct error *error, int status, json_object *answer, const char *key,
                      const struct token_list *text);
