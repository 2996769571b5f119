/* Puts a finding in the words of the engine, and adds what there is to win. */
#include <string.h>

#include "findings/rules.h"
#include "util/text.h"

#define LEAST_TOLD_GAIN_PCT 5
#define MOST_COST_PCT 99.99

enum dialect { LLAMA, OLLAMA, PYTHON, DIALECTS };

/* clang-format off */
static const char *const settings[][DIALECTS] = {
    { "-t ",               "num_thread ",              "n_threads=" },
    { "-b ",               "num_batch ",               "n_batch=" },
    { "-b 512 -ub 512",    "num_batch 512",            "n_batch=512 and n_ubatch=512" },
    { "-c ",               "num_ctx ",                 "n_ctx=" },
    { "-c",                "num_ctx",                  "n_ctx" },
    { "-n",                "num_predict",              "max_tokens" },
    { "-np ",              "OLLAMA_NUM_PARALLEL=",     "llama-server with -np " },
    { "-ngl 99",           "num_gpu 99",               "n_gpu_layers=-1" },
    { "-ngl 99 and no -dev none", "no num_gpu, and see why in ollama's log", "n_gpu_layers=-1" },
    { "-ctk f16 -ctv f16", "OLLAMA_KV_CACHE_TYPE=f16", "no type_k or type_v" },
    { "-ctk q8_0 -ctv q8_0", "OLLAMA_KV_CACHE_TYPE=q8_0", "type_k=8 and type_v=8" },
    { "--models-max",      "OLLAMA_MAX_LOADED_MODELS", "--models-max" },
    { "--sleep-idle-seconds", "keep_alive or OLLAMA_KEEP_ALIVE", "--sleep-idle-seconds" },
    { "raise --cache-ram or -np, and keep cache_prompt on", "raise OLLAMA_NUM_PARALLEL",
      "give it a cache with set_cache" },
    { "-md",               "the draft model",          "draft_model" },
    { "--spec-type",       "the drafting",             "draft_model" },
};
/* clang-format on */

static enum dialect dialect_of(const struct run *run)
{
    if (strcmp(run->engine, "ollama") == 0)
        return OLLAMA;
    return text_starts_with(run->name, "python") ? PYTHON : LLAMA;
}

/* Braces with anything else in them are from a name, and stay. */
static void translate(char *to, size_t size, const char *text, enum dialect dialect)
{
    for (size_t used = 0, length; *text && used < size - 1; text += length, used = strlen(to)) {
        const char *piece = text;
        size_t piece_length = length = 1 + strcspn(text + 1, "{");
        for (size_t i = 0; *text == '{' && i < COUNT_OF(settings); i++) {
            const char *flag = settings[i][LLAMA];
            if (text_starts_with(text + 1, flag) && text[1 + strlen(flag)] == '}') {
                piece = settings[i][dialect];
                piece_length = SIZE_MAX;
                length = strlen(flag) + 2;
            }
        }
        text_clean(to + used, size - used, piece, piece_length);
        if (!to[used])
            break;
    }
}

enum verdict found(const struct evidence *evidence, struct finding *finding, double cost_pct,
                   const char *format, ...)
{
    char text[MESSAGE_SIZE], gain[32] = "";
    va_list arguments;
    va_start(arguments, format);
    text_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    translate(finding->text, sizeof finding->text - sizeof gain, text, dialect_of(&evidence->run));

    finding->cost_pct = isnan(cost_pct) ? NAN : fmin(fmax(cost_pct, 0), 100);
    double speedup = finding->cost_pct <= MOST_COST_PCT ? 100 / (100 - finding->cost_pct) : NAN;
    finding->gain_pct = 100 * (speedup - 1);
    if (speedup >= 2)
        TEXT_FORMAT(gain, " (~%.*fx as fast)", speedup < 9.95, speedup);
    else if (finding->gain_pct >= LEAST_TOLD_GAIN_PCT)
        TEXT_FORMAT(gain, " (~%.0f%% faster)", 5 * round(finding->gain_pct / 5));
    TEXT_FORMAT(finding->text, "%s%s", finding->text, gain);
    return PRESENT;
}
