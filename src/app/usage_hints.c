#include "app/usage_hints.h"

#include <string.h>
#include <sys/stat.h>

#include "util/list.h"
#include "util/text.h"

#define FOR_THE_ENGINE                                                                             \
    "an engine's options go after its name, as in ggmltop -- llama-server -m MODEL"

/* Habits from top, perf and llama.cpp. */
static const struct {
    const char *option, *hint;
} habits[] = {
    { "-d", "the time between reports is -s, as in -s 2s" },
    { "-i", "the time between reports is -s, as in -s 2s" },
    { "--delay", "the time between reports is -s, as in -s 2s" },
    { "-b", "for plain text, type -l" },
    { "--batch", "for plain text, type -l" },
    { "-j", "for JSON, type -J" },
    { "--format", "type -l for text, -c for CSV or -J for JSON" },
    { "-v", "for the version, type -V" },
    { "-m", FOR_THE_ENGINE },
    { "--model", FOR_THE_ENGINE },
};

bool hint_for_option(const char *option, struct error *error)
{
    const char *hint = "see ggmltop --help";
    size_t length = strcspn(option, "=");
    for (size_t i = 0; i < COUNT_OF(habits); i++)
        if (length == strlen(habits[i].option) && text_starts_with(option, habits[i].option))
            hint = habits[i].hint;
    return fail(error, "there is no option %.60s; %s", option, hint);
}

static bool may_be_recording(const char *word)
{
    struct stat file;
    return word && (text_ends_with(word, ".ggmltop") ||
                    (stat(word, &file) == 0 && S_ISREG(file.st_mode) && !(file.st_mode & S_IXUSR)));
}

bool hint_for_words(char *const *words, struct error *error)
{
    const char *word = words[0];
    if (*word && !word[strspn(word, "0123456789")])
        return fail(error, "to watch that process, type -p %.20s", word);
    if (text_ends_with(word, ".gguf"))
        return fail(error,
                    "a model needs an engine to run it, as in ggmltop -- llama-bench -m %.150s",
                    word);
    if (may_be_recording(word) && may_be_recording(words[1]))
        return fail(error, "to compare two recordings, type --diff %.100s %.100s", word, words[1]);
    if (may_be_recording(word))
        return fail(error, "to show a recording, type --replay %.200s", word);
    return fail(error,
                "unexpected '%.60s': to start it, type -- %.60s; to watch a running engine, "
                "type -p and a pid from ggmltop -L",
                word, word);
}
