#include "load/protocol.h"

#include <ctype.h>
#include <event2/http.h>
#include <string.h>

#include "util/text.h"

enum { MOST_TOKEN_BYTES = 256, MOST_REASON_BYTES = 140, KEY_RUN = 6, TEXT_RUN = 16 };

/* The last three are JSON pointers into an event. */
static const struct protocol {
    const char *path;
    const char *before_count, *after_count; /* of the answer's tokens */
    const char *tokens, *last, *total;
} protocols[] = {
    [PROTOCOL_LLAMA] = { "/completion",
                         "\"ignore_eos\":true,\"return_tokens\":true,"
                         "\"response_fields\":[\"stop\",\"tokens_predicted\"],\"n_predict\":",
                         "", "/tokens", "/stop", "/tokens_predicted" },
    [PROTOCOL_OLLAMA] = { "/api/generate", "\"raw\":true,\"options\":{\"num_predict\":", "}",
                          "/response", "/done", "/eval_count" },
    [PROTOCOL_OPENAI] = { "/v1/completions", "\"ignore_eos\":true,\"max_tokens\":", "",
                          "/choices/0/text", "/choices/0/finish_reason",
                          "/usage/completion_tokens" },
};

const char *protocol_path(const struct service *service)
{
    return protocols[service->protocol].path;
}

/* The answer keeps to our words, so that even random weights give valid UTF-8. The server then
 * streams every token, and the next turn's history is exactly what it has cached. */
static void write_ids(const struct service *service, const struct token_list *text,
                      struct evbuffer *body)
{
    evbuffer_add_printf(body, "\"prompt\":[%.*s],\"logit_bias\":[", (int)text->bytes.count - 1,
                        text->bytes.at);
    for (size_t i = 0, length; i < service->words.ends.count; i++) {
        const char *id = token_list_at(&service->words, i, &length);
        evbuffer_add_printf(body, "%s[%.*s100]", i ? "," : "", (int)length, id);
    }
    evbuffer_add_printf(body, "]}");
}

void protocol_write(const struct service *service, const struct turn *turn, struct evbuffer *body)
{
    const struct protocol *protocol = &protocols[service->protocol];
    evbuffer_add_printf(body, "{\"stream\":true,%s%u%s,", protocol->before_count,
                        turn->answer_tokens, protocol->after_count);
    if (service->protocol == PROTOCOL_LLAMA) {
        write_ids(service, turn->text, body);
        return;
    }
    json_object *model = xcheck(json_object_new_string(service->model));
    evbuffer_add_printf(body, "\"model\":%s,\"prompt\":\"%.*s\"}",
                        json_object_to_json_string(model), (int)turn->text->bytes.count,
                        turn->text->bytes.at);
    json_object_put(model);
}

struct progress protocol_read(const struct service *service, json_object *event,
                              struct token_list *text, size_t room)
{
    const struct protocol *protocol = &protocols[service->protocol];
    json_object *tokens = NULL, *last = NULL;
    json_pointer_get(event, protocol->tokens, &tokens);
    json_pointer_get(event, protocol->last, &last);
    struct progress progress = { .is_last = json_object_get_boolean(last),
                                 .is_error = json_object_object_get(event, "error") != NULL };
    if (progress.is_last)
        progress.total = (uint32_t)json_count_at(event, protocol->total);
    if (service->protocol == PROTOCOL_LLAMA) {
        if (json_object_is_type(tokens, json_type_array) && !progress.is_last)
            progress.tokens = (uint32_t)json_object_array_length(tokens);
        for (size_t i = 0; i < MIN(progress.tokens, room); i++)
            token_list_add_id(text, json_count_at(json_object_array_get_idx(tokens, i), ""));
    } else if (json_object_get_string_len(tokens) > 0) {
        const char *quoted = xcheck((void *)json_object_to_json_string(tokens));
        progress.tokens = 1;
        if (room && strlen(quoted) < MOST_TOKEN_BYTES)
            token_list_add(text, quoted + 1, strlen(quoted) - 2);
    }
    return progress;
}

static bool begins_with_part_of(const char *at, const char *secret, size_t size, size_t run)
{
    run = MIN(run, size);
    return run && strnlen(at, run) == run && memmem(secret, size, at, run);
}

/* Leaves out what is in quotes, and stops where data may follow. */
static void keep_safe_part(char *safe, const char *reason, const char *key,
                           const struct token_list *text)
{
    size_t length = 0;
    for (const char *at = reason; length < MOST_REASON_BYTES && !strchr(":=[{\n", *at); at++) {
        bool is_apostrophe = *at == '\'' && at > reason && isalpha((unsigned char)at[-1]);
        if (strchr("\"'`", *at) && !is_apostrophe) {
            if (!(at = strchr(at + 1, *at)))
                break;
            length += (size_t)(stpcpy(safe + length, "...") - (safe + length));
        } else if (begins_with_part_of(at, key, strlen(key), KEY_RUN) ||
                   (text && begins_with_part_of(at, text->bytes.at, text->bytes.count, TEXT_RUN))) {
            break;
        } else {
            safe[length++] = *at;
        }
    }
    while (length && strchr(" .", safe[length - 1]))
        length--;
    safe[length] = '\0';
}

void protocol_explain(struct error *error, int status, json_object *answer, const char *key,
                      const struct token_list *text)
{
    static const char *const places[] = { "/error/message", "/error", "/detail" };
    char safe[MOST_REASON_BYTES + sizeof "..."] = "";
    for (size_t i = 0; i < COUNT_OF(places) && !safe[0]; i++) {
        json_object *reason = json_at(answer, places[i], json_type_string);
        if (reason)
            keep_safe_part(safe, json_object_get_string(reason), key, text);
    }
    const char *colon = safe[0] ? ": " : "";
    if (status && status != HTTP_OK)
        fail(error, "the server refused a request with status %d%s%s", status, colon, safe);
    else
        fail(error, "the server broke off an answer%s%s", colon, safe);
}
