/* The reader of command lines and environments. A newline parts the two. The same bytes are
 * then read as a model's header. */
#include <stdlib.h>
#include <string.h>

#include "target/engine_settings.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void expect_among(const char *word, const char *words)
{
    if (!memchr(word, 0, SETTING_WORD_SIZE) || !strstr(words, word))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char types[] = "f32 f16 bf16 q4_0 q4_1 q5_0 q5_1 q6_0 q8_0 iq4_nl";
    const char *text = (const char *)data, *newline = memchr(text, '\n', size);
    size_t arguments = newline ? (size_t)(newline - text) : size, rest = arguments + !!newline;
    struct engine_settings settings;
    engine_settings_parse(text, arguments, text + rest, size - rest, &settings);
    expect_among(settings.flash_attention, "on off auto");
    expect_among(settings.cache_k, types);
    expect_among(settings.cache_v, types);
    engine_invocation_parse(text, arguments, text + rest, size - rest, "/", false,
                            &settings.invocation);
    model_header_parse(data, size, &settings.model);
    return 0;
}
