/* --try, --tune and --load with several numbers: sets the trials up, and writes their result. */
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "app/in_use.h"
#include "app/modes.h"
#include "app/traffic_choice.h"
#include "output/trials.h"
#include "trial/trial.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/signals.h"
#include "util/text.h"

typedef void result_writer(FILE *out, const struct trials_result *result);

static bool write_file(const char *path, result_writer *writer, const struct trials_result *result)
{
    struct memory_stream stream;
    struct error error;
    memory_stream_open(&stream);
    writer(stream.out, result);
    if (write_guarded(path, &stream, &error))
        return true;
    complain("%s", error.text);
    return false;
}

static bool write_files(const struct options *options, const struct trials_result *result)
{
    static result_writer *const writers[] = {
        [FORMAT_TEXT] = trials_write_text,
        [FORMAT_CSV] = trials_write_csv,
        [FORMAT_JSON] = trials_write_json,
    };
    bool is_written =
        write_file(options->output ? options->output : "-", writers[options->format], result);
    if (options->format != FORMAT_TEXT || options->output)
        FOR_EACH (sentence, result->sentences)
            complain("%s", *sentence);
    return (!options->report || write_file(options->report, trials_write_page, result)) &&
           is_written;
}

/* So that minutes of trials are not lost to a mistyped folder. An old file stays as it is. */
static bool can_write(const char *path)
{
    struct destination destination;
    struct error cause, error;
    if (!path || is_dash(path) || access(path, W_OK) == 0 ||
        (open_guarded(&destination, path, 0, &cause) && destination_close(&destination, &cause)))
        return true;
    destination_fail(&error, path, &cause);
    complain("%s", error.text);
    return false;
}

static void add_notes(struct trials *trials, const struct options *options)
{
    if (trials->is_server && !trials->has_load)
        trials_say(
            trials,
            "The server had one chat user. --load gives it more, or a recording of your own.");
    if (trials->was_cut_off)
        trials_say(trials,
                   "Only the start of the %s was compared: -n gives each trial more seconds.",
                   trials->is_server ? "recording" : "program's run");
    if (trials->ran_in_sequence)
        trials_say(trials,
                   "They ran one after the other, which is noisier than taking turns, as %s.",
                   trials->has_fixed_port ? "the command insists on its port"
                                          : "memory is not sure to hold two");
    if (trials->has_drafts && trials->is_server && !options->tune)
        trials_say(
            trials,
            "The text is made up, so it says nothing about how well drafts would do on yours.");
    if (trials->is_interrupted)
        trials_say(trials, "It was interrupted, and these are the results so far.");
}

static int run_all(struct trials *trials, const struct options *options)
{
    const struct load_choice *load = &options->load;
    enum gate gate = GATE_PASSED;
    if (options->tune && !trials_tune(trials))
        return EXIT_FAILURE;
    for (size_t i = 0; options->tries[0] && i < MAX(load->counts, 1) && !trials->is_interrupted;
         i++) {
        trials->traffic.users = load->counts ? load->users[i] : trials->traffic.users;
        enum gate own = trials_try(trials, options->tries, options->max_slowdown_pct);
        gate = MAX(gate, own);
    }
    if (!options->tune && !options->tries[0])
        trials_of_users(trials, load->users, load->counts);
    for (size_t i = 0; i < trials->result.trials.rows.count; i++) {
        const struct trial_row *row = table_row(&trials->result.trials, i);
        /* That too many users bring a server down is an answer to --load. */
        if (!row->verdict || strcmp(row->note, "as given") != 0 || (i && !options->tries[0]))
            continue;
        trials_say(trials, "The command as given failed: %s.", row->reason);
        return EXIT_FAILURE;
    }
    if (isnan(options->max_slowdown_pct) || gate == GATE_PASSED)
        return EXIT_SUCCESS;
    if (gate == GATE_UNJUDGED)
        trials_say(trials, "--max-slowdown is not passed, as not every change could be judged.");
    return gate == GATE_FAILED ? EXIT_SLOWER : EXIT_FAILURE;
}

/* llama.cpp's variables, and those of a leading env, are settings that a trial may have to change.
 */
static void take_command(struct command *command, char *const *words)
{
    size_t first = strcmp(text_base_name(words[0]), "env") == 0;
    while (first && words[first] && word_is_variable(words[first]))
        first++;
    first = words[first] && words[first][0] != '-' ? first : 0;
    command_init(command, words + first);
    for (const struct flag *flag = flags; flag->names; flag++) {
        if (!flag->variable || !text_starts_with(flag->variable, "LLAMA_ARG_") ||
            !getenv(flag->variable))
            continue;
        *LIST_ADD(command->variables) = xasprintf("%s=%s", flag->variable, getenv(flag->variable));
        unsetenv(flag->variable);
    }
    for (size_t i = 1; i < first; i++)
        words_add(&command->variables, words[i]);
}

static unsigned most_users(const struct load_choice *load)
{
    unsigned most = 1;
    for (size_t i = 0; i < load->counts; i++)
        most = MAX(most, load->users[i]);
    return most;
}

int trials_run(const struct options *options)
{
    const struct load_choice *load = &options->load;
    struct trials trials = {
        .measure = options->measure,
        .traffic.users = load->recording ? 0 : MAX(load->users[0], 1),
        .most_users = most_users(load),
        .has_load = load->counts || load->recording,
        .limit_ns = (uint64_t)fmin(
            (double)options->iterations * (double)options->measure.interval_ms * NS_PER_MS, 1e18),
        .progress.is_terminal = isatty(STDERR_FILENO),
        .result = { .option = options->tune       ? "--tune"
                              : options->tries[0] ? "--try"
                                                  : "--load",
                    .trials.class = &trials_table },
    };
    int status = load->recording ? traffic_read(options, &trials.traffic) : EXIT_SUCCESS;
    if (status != EXIT_SUCCESS || !can_write(options->output) || !can_write(options->report)) {
        LIST_FREE(trials.traffic.requests);
        return status ? status : EXIT_FAILURE;
    }
    const sigset_t stops = signals_mask(SIGTSTP, SIG_BLOCK);
    trials.stops = signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
    trials.endings = signals_catch_endings();
    trials.measure.events = options->events;
    take_command(&trials.given, options->measure.command);
    command_mask(&trials.given, &trials.result.given);
    command_mask(&trials.given, &trials.result.best);
    uint64_t start_ns = clock_now();
    status = run_all(&trials, options);
    trials.result.seconds = (double)(clock_now() - start_ns) / NS_PER_S;
    progress_clear(&trials.progress);
    add_notes(&trials, options);
    if (!write_files(options, &trials.result) && status == EXIT_SUCCESS)
        status = EXIT_FAILURE;
    trials_result_free(&trials.result);
    command_free(&trials.given);
    LIST_FREE(trials.traffic.requests);
    file_close(&trials.stops);
    file_close(&trials.endings);
    return status;
}
