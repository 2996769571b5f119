/* Puts a finding in the words of the engine, and adds what there is to win. */
#include <stdio.h>
#include <string.h>

#include "findings/rules.h"
#include "util/text.h"

#define LEAST_TOLD_GAIN_PCT 5
#define MOST_TOLD_SPEEDUP 10000
enum { GAIN_SIZE = 32 };

enum dialect { LLAMA, OLLAMA, PYTHON, DOCKER, DIALECTS };

/* Null: as llama.cpp has it. Empty: this engine has no such setting. */
/* clang-format off */
static const char *const settings[][DIALECTS] = {
    { "-t ",               "num_thread ",              "n_threads=" },
    { "-b ",               "num_batch ",               "n_batch=" },
    { "-b 512 -ub 512",    "num_batch 512",            "n_batch=512 and n_ubatch=512" },
    { "-c ",               "num_ctx ",                 "n_ctx=" },
    { "-c",                "num_ctx",                  "n_ctx" },
    { "-n",                "num_predict",              "max_tokens" },
    { "-np ",              "OLLAMA_NUM_PARALLEL=",     "llama-server with -np " },
    { "-np, with -c raised in proportion", "OLLAMA_NUM_PARALLEL", "llama-server's -np and -c" },
    { "-ngl",              "num_gpu",                  "n_gpu_layers" },
    { ", with no -dev none", ", and see why in ollama's log", "" },
    { "-ctk f16 -ctv f16", "OLLAMA_KV_CACHE_TYPE=f16", "no type_k or type_v" },
    { "-ctk q8_0 -ctv q8_0", "OLLAMA_KV_CACHE_TYPE=q8_0", "type_k=8 and type_v=8" },
    { "--cache-ram ",      "LLAMA_ARG_CACHE_RAM=" },
    { "-ctxcp ",           "LLAMA_ARG_CTX_CHECKPOINTS=" },
    { "a Q4_0 file",       "the model's q4_0 tag" },
    { ", or a build with -DGGML_LLAMAFILE=ON", "", NULL, "" },
    { "--models-max",      "OLLAMA_MAX_LOADED_MODELS" },
    { "--sleep-idle-seconds", "keep_alive or OLLAMA_KEEP_ALIVE" },
    { "raise --cache-ram if memory allows, and keep cache_prompt on",
      "raise OLLAMA_NUM_PARALLEL if memory allows", "give it a cache with set_cache" },
    { ", or use --swa-full", "", "" },
    { ", or keep closer checkpoints (-cms, -ctxcp)", "", "", "" },
    { "leave out -md and --spec-type", "use draft_num_predict 0", "leave out draft_model",
      "turn speculative decoding off" },
};
/* clang-format on */

bool is_ollama(const struct evidence *evidence)
{
    return strcmp(evidence->delta->run.engine, "ollama") == 0;
}

/* ollama's scheduler overrules OLLAMA_NUM_PARALLEL for these. */
bool has_one_slot_only(const struct evidence *evidence)
{
    static const char *const families[] = { "mllama",    "qwen3vl", "qwen35",
                                            "qwen3next", "lfm2",    "nemotron_h" };
    bool is_among = evidence->delta->setup.has_pooling == true;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        is_among |= text_starts_with(evidence->delta->setup.architecture, families[i]);
    return is_among && is_ollama(evidence) && !(figure(evidence->delta->setup.slots) > 1);
}

const char *format_bytes(char text[16], double bytes)
{
    if (bytes < 1e9)
        snprintf(text, 16, "%.0f MB", bytes / 1e6);
    else
        snprintf(text, 16, "%.1f GB", bytes / 1e9);
    return text;
}

struct duration duration_of(double ns)
{
    struct duration duration;
    if (ns < 0.9995 * NS_PER_S)
        TEXT_FORMAT(duration.text, "%.0f ms", ns / NS_PER_MS);
    else
        TEXT_FORMAT(duration.text, "%.*f s", ns < 9.95 * NS_PER_S, ns / NS_PER_S);
    return duration;
}

static enum dialect dialect_of(const struct evidence *evidence)
{
    if (is_ollama(evidence))
        return OLLAMA;
    if (text_starts_with(evidence->delta->run.name, "com.docker."))
        return DOCKER;
    return text_starts_with(evidence->delta->run.name, "python") ? PYTHON : LLAMA;
}

/* Braces with anything else in them are from a name, and stay. Returns whether it had a setting. */
static bool translate(char *to, size_t size, const char *text, enum dialect dialect)
{
    bool has_setting = false;
    for (size_t used = 0, length; *text && used < size - 1; text += length, used = strlen(to)) {
        const char *piece = text;
        size_t piece_length = length = 1 + strcspn(text + 1, "{");
        for (size_t i = 0; *text == '{' && i < COUNT_OF(settings); i++) {
            const char *flag = settings[i][LLAMA];
            if (text_starts_with(text + 1, flag) && text[1 + strlen(flag)] == '}') {
                piece = settings[i][dialect] ? settings[i][dialect] : flag;
                piece_length = SIZE_MAX;
                length = strlen(flag) + 2;
                has_setting |= *piece != '\0';
            }
        }
        text_clean(to + used, size - used, piece, piece_length);
    }
    return has_setting;
}

enum verdict found(const struct evidence *evidence, struct finding *finding, struct loss loss,
                   const char *format, ...)
{
    char text[TEXT_FORMAT_MAX];
    size_t size = sizeof finding->text - GAIN_SIZE;
    enum dialect dialect = dialect_of(evidence);
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    if (translate(finding->text, size, text, dialect) && dialect == DOCKER)
        text_format(finding->text, size, "%s See docker model configure.", finding->text);
    double most = loss.most_speedup, unit = most < 9.9 ? 0.1 : 1;
    finding->cost_pct = isnan(loss.cost_pct) ? NAN : CLAMP(loss.cost_pct, 0, 100);
    finding->gain_pct = most < MOST_TOLD_SPEEDUP ? 100 * fmax(most - 1, 0) : NAN;
    /* Rounded up, as it is a bound. */
    if (finding->gain_pct >= LEAST_TOLD_GAIN_PCT)
        TEXT_FORMAT(finding->text, "%s (at most %.*f times as fast)", finding->text, unit < 1,
                    unit * ceil(most / unit - 1e-6));
    return PRESENT;
}
