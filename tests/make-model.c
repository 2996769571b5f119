/* Writes a llama-architecture GGUF file with random Q4_0 weights. It talks nonsense, but an engine
 * does the same work on it as on a trained model of that shape. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* One with no heads is recurrent. */
struct shape {
    const char *name;
    uint32_t layers, width, feed_forward, heads, kv_heads, vocabulary, experts;
};

static const struct shape shapes[] = {
    { "tiny", 4, 256, 768, 4, 2, 1024, 0 },    { "thin", 30, 128, 256, 2, 1, 1024, 0 },
    { "135m", 30, 576, 1536, 9, 3, 49152, 0 }, { "1b", 16, 2048, 8192, 32, 8, 128256, 0 },
    { "moe", 6, 256, 512, 4, 2, 1024, 8 },     { "mamba", 4, 256, 0, 0, 0, 1024, 0 },
    { "wordy", 1, 64, 64, 1, 1, 128256, 0 },   { "wide", 4, 1024, 4096, 16, 4, 1024, 0 },
};

enum { GGUF_U32 = 4, GGUF_I32 = 5, GGUF_F32 = 6, GGUF_STRING = 8, GGUF_ARRAY = 9 };
enum { TYPE_F32 = 0, TYPE_Q4_0 = 2, Q4_BLOCK = 32, Q4_BYTES = 18, ALIGNMENT = 32 };
enum { TOKEN_NORMAL = 1, TOKEN_UNKNOWN = 2, TOKEN_CONTROL = 3, TOKEN_BYTE = 6 };
enum { SPECIAL_TOKENS = 3, FIRST_WORD = SPECIAL_TOKENS + 256, MAX_TENSORS = 512 };

struct tensor {
    char name[64];
    uint32_t type, dimensions;
    uint64_t size[3];
};

static FILE *out;
static uint64_t keys, tensor_count;
static struct tensor tensors[MAX_TENSORS];

#define PUT(type, value) fwrite(&(type){ value }, sizeof(type), 1, out)

static uint64_t random_bits(void)
{
    static uint64_t state = 0x9e3779b97f4a7c15;
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

static void put_string(const char *text)
{
    PUT(uint64_t, strlen(text));
    fputs(text, out);
}

static void put_key(const char *key, uint32_t type)
{
    keys++;
    put_string(key);
    PUT(uint32_t, type);
}

static void put_number(const char *key, uint32_t value)
{
    put_key(key, GGUF_U32);
    PUT(uint32_t, value);
}

static void put_text(const char *key, const char *value)
{
    put_key(key, GGUF_STRING);
    put_string(value);
}

static void start_array(const char *key, uint32_t type, uint64_t count)
{
    put_key(key, GGUF_ARRAY);
    PUT(uint32_t, type);
    PUT(uint64_t, count);
}

static void put_token(uint32_t token)
{
    static const char *const special[SPECIAL_TOKENS] = { "<unk>", "<s>", "</s>" };
    char text[16] = "";
    if (token < SPECIAL_TOKENS)
        snprintf(text, sizeof text, "%s", special[token]);
    else if (token < FIRST_WORD)
        snprintf(text, sizeof text, "<0x%02X>", token - SPECIAL_TOKENS);
    else /* a, b, ... z, aa, ba, ... */
        for (uint32_t word = token - FIRST_WORD + 1, at = 0; word; word = (word - 1) / 26)
            text[at++] = (char)('a' + (word - 1) % 26);
    put_string(text);
}

static void put_vocabulary(uint32_t count)
{
    put_text("tokenizer.ggml.model", "llama");
    start_array("tokenizer.ggml.tokens", GGUF_STRING, count);
    for (uint32_t token = 0; token < count; token++)
        put_token(token);
    start_array("tokenizer.ggml.scores", GGUF_F32, count);
    for (uint32_t token = 0; token < count; token++)
        PUT(float, -(float)token);
    start_array("tokenizer.ggml.token_type", GGUF_I32, count);
    for (uint32_t token = 0; token < count; token++)
        PUT(int32_t, token == 0               ? TOKEN_UNKNOWN
                     : token < SPECIAL_TOKENS ? TOKEN_CONTROL
                     : token < FIRST_WORD     ? TOKEN_BYTE
                                              : TOKEN_NORMAL);
    put_number("tokenizer.ggml.unknown_token_id", 0);
    put_number("tokenizer.ggml.bos_token_id", 1);
    put_number("tokenizer.ggml.eos_token_id", 2);
}

enum { CONVOLUTION = 4, STATE = 16, STEP_RANK = 32 };

static void put_recurrent_settings(const struct shape *shape)
{
    put_text("general.architecture", "mamba");
    put_number("mamba.context_length", 16384);
    put_number("mamba.block_count", shape->layers);
    put_number("mamba.embedding_length", shape->width);
    put_number("mamba.feed_forward_length", 0);
    put_number("mamba.attention.head_count", 0);
    put_number("mamba.ssm.conv_kernel", CONVOLUTION);
    put_number("mamba.ssm.inner_size", 2 * shape->width);
    put_number("mamba.ssm.state_size", STATE);
    put_number("mamba.ssm.time_step_rank", STEP_RANK);
    put_key("mamba.attention.layer_norm_rms_epsilon", GGUF_F32);
    PUT(float, 1e-5f);
    put_vocabulary(shape->vocabulary);
}

static void put_settings(const struct shape *shape)
{
    if (!shape->heads) {
        put_recurrent_settings(shape);
        return;
    }
    put_text("general.architecture", "llama");
    put_text("general.name", shape->name);
    put_number("general.file_type", TYPE_Q4_0);
    put_number("llama.context_length", 16384);
    put_number("llama.block_count", shape->layers);
    put_number("llama.embedding_length", shape->width);
    put_number("llama.feed_forward_length", shape->feed_forward);
    put_number("llama.attention.head_count", shape->heads);
    put_number("llama.attention.head_count_kv", shape->kv_heads);
    put_number("llama.rope.dimension_count", shape->width / shape->heads);
    put_number("llama.vocab_size", shape->vocabulary);
    put_key("llama.attention.layer_norm_rms_epsilon", GGUF_F32);
    PUT(float, 1e-5f);
    put_key("llama.rope.freq_base", GGUF_F32);
    PUT(float, 10000);
    if (shape->experts) {
        put_number("llama.expert_count", shape->experts);
        put_number("llama.expert_used_count", 2);
    }
    put_vocabulary(shape->vocabulary);
}

/* A size of 0 is a dimension that the tensor lacks. */
static void add(int layer, const char *role, uint32_t type, uint64_t columns, uint64_t rows,
                uint64_t experts)
{
    struct tensor *tensor = &tensors[tensor_count++];
    *tensor = (struct tensor){
        "", type, 1 + !!rows + !!experts, { columns, rows ? rows : 1, experts ? experts : 1 }
    };
    if (layer < 0)
        snprintf(tensor->name, sizeof tensor->name, "%s.weight", role);
    else if (strncmp(role, "ssm_", 4) == 0) /* these come with their endings, or have none */
        snprintf(tensor->name, sizeof tensor->name, "blk.%d.%s", layer, role);
    else
        snprintf(tensor->name, sizeof tensor->name, "blk.%d.%s%s.weight", layer, role,
                 experts ? "_exps" : "");
}

static void add_recurrent_layer(int layer, uint64_t width)
{
    add(layer, "ssm_in.weight", TYPE_Q4_0, width, 4 * width, 0);
    add(layer, "ssm_conv1d.weight", TYPE_F32, CONVOLUTION, 2 * width, 0);
    add(layer, "ssm_conv1d.bias", TYPE_F32, 2 * width, 0, 0);
    add(layer, "ssm_x.weight", TYPE_Q4_0, 2 * width, STEP_RANK + 2 * STATE, 0);
    add(layer, "ssm_dt.weight", TYPE_Q4_0, STEP_RANK, 2 * width, 0);
    add(layer, "ssm_dt.bias", TYPE_F32, 2 * width, 0, 0);
    add(layer, "ssm_a", TYPE_F32, STATE, 2 * width, 0);
    add(layer, "ssm_d", TYPE_F32, 2 * width, 0, 0);
    add(layer, "ssm_out.weight", TYPE_Q4_0, 2 * width, width, 0);
}

static void list_tensors(const struct shape *shape)
{
    uint64_t width = shape->width;
    /* With no output.weight, the engine uses the embeddings for it, as small models do. */
    add(-1, "token_embd", TYPE_Q4_0, width, shape->vocabulary, 0);
    add(-1, "output_norm", TYPE_F32, width, 0, 0);
    for (int layer = 0; layer < (int)shape->layers; layer++) {
        add(layer, "attn_norm", TYPE_F32, width, 0, 0);
        if (!shape->heads) {
            add_recurrent_layer(layer, width);
            continue;
        }
        uint64_t kv_width = width / shape->heads * shape->kv_heads;
        add(layer, "attn_q", TYPE_Q4_0, width, width, 0);
        add(layer, "attn_k", TYPE_Q4_0, width, kv_width, 0);
        add(layer, "attn_v", TYPE_Q4_0, width, kv_width, 0);
        add(layer, "attn_output", TYPE_Q4_0, width, width, 0);
        add(layer, "ffn_norm", TYPE_F32, width, 0, 0);
        if (shape->experts)
            add(layer, "ffn_gate_inp", TYPE_F32, width, shape->experts, 0);
        add(layer, "ffn_gate", TYPE_Q4_0, width, shape->feed_forward, shape->experts);
        add(layer, "ffn_up", TYPE_Q4_0, width, shape->feed_forward, shape->experts);
        add(layer, "ffn_down", TYPE_Q4_0, shape->feed_forward, width, shape->experts);
    }
}

static uint64_t elements(const struct tensor *tensor)
{
    return tensor->size[0] * tensor->size[1] * tensor->size[2];
}

static void put_directory(void)
{
    uint64_t offset = 0;
    for (const struct tensor *tensor = tensors; tensor < tensors + tensor_count; tensor++) {
        put_string(tensor->name);
        PUT(uint32_t, tensor->dimensions);
        fwrite(tensor->size, sizeof(uint64_t), tensor->dimensions, out);
        PUT(uint32_t, tensor->type);
        PUT(uint64_t, offset);
        offset += tensor->type == TYPE_F32 ? elements(tensor) * sizeof(float)
                                           : elements(tensor) / Q4_BLOCK * Q4_BYTES;
        offset += -offset % ALIGNMENT;
    }
}

static void put_weights(const struct tensor *tensor)
{
    for (unsigned long padding = -(unsigned long)ftell(out) % ALIGNMENT; padding; padding--)
        fputc(0, out);
    bool is_norm = tensor->dimensions == 1;
    for (uint64_t i = 0; tensor->type == TYPE_F32 && i < elements(tensor); i++)
        PUT(float, is_norm ? 1 : (float)(random_bits() % 2001) / 10000 - 0.1f);
    for (uint64_t i = 0; tensor->type == TYPE_Q4_0 && i < elements(tensor) / Q4_BLOCK; i++) {
        /* Half-precision 0.004 keeps the activations finite. A random sign centres the weights. */
        PUT(uint16_t, 0x1c19 | (random_bits() & 0x8000));
        PUT(uint64_t, random_bits());
        PUT(uint64_t, random_bits());
    }
}

static void put_header(void)
{
    fputs("GGUF", out);
    PUT(uint32_t, 3);
    PUT(uint64_t, tensor_count);
    PUT(uint64_t, keys);
}

int main(int argc, char **argv)
{
    const struct shape *shape = NULL;
    for (size_t i = 0; argc == 3 && i < sizeof shapes / sizeof *shapes; i++)
        if (strcmp(argv[1], shapes[i].name) == 0)
            shape = &shapes[i];
    if (!shape) {
        fputs("usage: make-model tiny|thin|135m|1b|moe|mamba|wordy|wide FILE\n", stderr);
        return 2;
    }
    if (!(out = fopen(argv[2], "wb"))) {
        perror(argv[2]);
        return 1;
    }
    list_tensors(shape);
    put_header();
    put_settings(shape);
    put_directory();
    for (uint64_t i = 0; i < tensor_count; i++)
        put_weights(&tensors[i]);
    bool failed = ferror(out) || fseek(out, 0, SEEK_SET) != 0;
    put_header(); /* again, now that the keys are counted */
    if (fclose(out) != 0 || failed) {
        perror(argv[2]);
        return 1;
    }
    return 0;
}
