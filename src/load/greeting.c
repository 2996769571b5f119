#include "load/greeting.h"

#include <event2/http.h>
#include <stdlib.h>

#include "util/text.h"

enum { MOST_WORDS = 256, UNAUTHORIZED = 401, FORBIDDEN = 403 };

struct reply {
    json_object *json; /* null unless it is a good one */
    struct service *service;
    struct error *error;
};

static enum question take_props(const struct reply *reply)
{
    struct service *service = reply->service;
    service->context = json_count_at(reply->json, "/default_generation_settings/n_ctx");
    service->slots = json_count_at(reply->json, "/total_slots");
    if (json_at(reply->json, "/role", json_type_string) && !service->context)
        return ASK_MODELS; /* a router */
    return service->context ? ASK_VOCABULARY : ASK_TAGS;
}

/* With no tokenizer, any text aborts the server, and so does the first token of an answer. */
static enum question take_vocabulary(const struct reply *reply)
{
    json_object *type = json_at(reply->json, "/data/0/meta/vocab_type", json_type_int);
    if (!type)
        return ASK_MODELS;
    if (json_object_get_int(type))
        return ASK_TOKENS;
    fail(reply->error, "the model has no tokenizer, so the server cannot answer with it");
    return GREETING_FAILED;
}

static enum question take_tokens(const struct reply *reply)
{
    struct token_list *words = &reply->service->words;
    json_object *tokens = json_at(reply->json, "/tokens", json_type_array);
    uint64_t ids[MOST_WORDS];
    size_t count = 0;
    for (size_t i = 0; tokens && i < json_object_array_length(tokens) && count < MOST_WORDS; i++) {
        json_object *token = json_object_array_get_idx(tokens, i);
        /* A piece that is not whole characters comes as an array. */
        bool is_wanted = json_object_get_string_len(json_at(token, "/piece", json_type_string)) > 0;
        ids[count] = json_count_at(token, "/id");
        for (size_t j = 0; j < count; j++)
            is_wanted &= ids[j] != ids[count];
        if (is_wanted)
            token_list_add_id(words, ids[count++]);
    }
    if (count >= FEWEST_WORDS)
        return GREETING_DONE;
    fail(reply->error, "the server's /tokenize gave no tokens for English words");
    return GREETING_FAILED;
}

static enum question take_model(const struct reply *reply, json_object *models, const char *pointer,
                                enum protocol_kind protocol)
{
    json_object *first = json_at(models, pointer, json_type_string);
    const char *name = getenv("GGMLTOP_MODEL");
    if (!(name = name && *name ? name : json_object_get_string(first))) {
        fail(reply->error, "the server lists no model");
        return GREETING_FAILED;
    }
    TEXT_SET(reply->service->model, name);
    reply->service->protocol = protocol;
    token_list_add_common_words(&reply->service->words);
    return GREETING_DONE;
}

static enum question take_tags(const struct reply *reply)
{
    json_object *models = json_at(reply->json, "/models", json_type_array);
    return models ? take_model(reply, models, "/0/name", PROTOCOL_OLLAMA) : ASK_MODELS;
}

static enum question take_models(const struct reply *reply)
{
    json_object *models = json_at(reply->json, "/data", json_type_array);
    if (models)
        return take_model(reply, models, "/0/id", PROTOCOL_OPENAI);
    fail(reply->error, "the server has neither llama-server's API, nor ollama's, nor OpenAI's");
    return GREETING_FAILED;
}

static const struct {
    const char *path;
    enum question (*take)(const struct reply *reply);
} questions[] = {
    [ASK_PROPS] = { "/props", take_props },
    [ASK_VOCABULARY] = { "/v1/models", take_vocabulary },
    [ASK_TOKENS] = { "/tokenize", take_tokens },
    [ASK_TAGS] = { "/api/tags", take_tags },
    [ASK_MODELS] = { "/v1/models", take_models },
};

void greeting_ask(enum question question, struct call *call, const struct endpoint *endpoint)
{
    struct evbuffer *body = xcheck(evbuffer_new());
    evbuffer_add_printf(body, "{\"with_pieces\":true,\"content\":\"%s\"}", common_words);
    call_start(call, endpoint, questions[question].path, question == ASK_TOKENS ? body : NULL);
    evbuffer_free(body);
}

enum question greeting_take(enum question question, const struct call *call,
                            const struct endpoint *endpoint, struct service *service,
                            struct error *error)
{
    if (!call->status || call->status == HTTP_SERVUNAVAIL)
        return question;
    if (call->status == UNAUTHORIZED || call->status == FORBIDDEN) {
        fail(error, "%s",
             endpoint->settings.key[0]
                 ? "the server refused the key of its own command line"
                 : "the server wants a key, and has no --api-key or --api-key-file");
        return GREETING_FAILED;
    }
    json_object *json = call->status == HTTP_OK ? call_json(call) : NULL;
    enum question next = questions[question].take(&(struct reply){ json, service, error });
    json_object_put(json);
    return next;
}
