#include "source/remote/handshake.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "recording/frame.h"
#include "source/remote/payload.h"
#include "util/clock.h"
#include "util/text.h"

/* A login that is quiet this long may be waiting for something that it told the user to do. */
enum { PROMPT_AFTER_MS = 3000 };

extern const char device_script[]; /* device.sh */

struct dialogue {
    struct transport *transport;
    struct error *error;
    int cancel;
    bool has_terminal;
    uint64_t timeout_ms; /* 0 until the device has answered: a password takes any time */
    char line[MESSAGE_SIZE];
};

static void tell_what_was_said(struct transport *transport)
{
    char *rest = transport->said;
    for (const char *line; (line = strsep(&rest, "\r\n"));)
        if (*line)
            complain("%s: %s", transport->program, line);
    transport->said[0] = '\0';
}

static bool await(struct dialogue *dialogue, int fd, short events)
{
    struct transport *transport = dialogue->transport;
    for (uint64_t quiet_ms = 0; !dialogue->timeout_ms || quiet_ms < dialogue->timeout_ms;) {
        struct pollfd watched[] = { { dialogue->cancel, POLLIN, 0 },
                                    { transport->errors, POLLIN, 0 },
                                    { fd, events, 0 } };
        char bytes[1024];
        if (poll(watched, COUNT_OF(watched), PROMPT_AFTER_MS) == 0) {
            quiet_ms += PROMPT_AFTER_MS;
            if (dialogue->has_terminal)
                tell_what_was_said(transport);
        } else if (watched[0].revents) {
            return fail(dialogue->error, "interrupted while connecting to %s", transport->device);
        } else if (watched[1].revents) {
            transport_read_errors(transport, bytes, sizeof bytes);
        } else if (watched[2].revents) {
            return true;
        }
    }
    return fail(dialogue->error, "%s has stopped answering: check the connection",
                transport->device);
}

/* If the other end has gone, the next hear() finds out why. */
static bool say(struct dialogue *dialogue, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        if (!await(dialogue, dialogue->transport->to, POLLOUT))
            return false;
        ssize_t written = write(dialogue->transport->to, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EAGAIN && errno != EINTR)
            break;
        done += (size_t)MAX(written, 0);
    }
    return true;
}

static bool say_text(struct dialogue *dialogue, const char *text)
{
    return say(dialogue, text, strlen(text));
}

static bool say_packets(struct dialogue *dialogue, enum packet_kind kind, const void *bytes,
                        size_t size)
{
    char packed[PROTOCOL_PACKET_MAX];
    for (size_t done = 0; done < size; done += PROTOCOL_PAYLOAD_MAX)
        if (!say(dialogue, packed,
                 packet_pack(packed, kind, (const char *)bytes + done, size - done)))
            return false;
    return true;
}

static bool hear(struct dialogue *dialogue)
{
    struct transport *transport = dialogue->transport;
    while (!inbox_take_line(&transport->inbox, dialogue->line, sizeof dialogue->line)) {
        if (!await(dialogue, transport->from, POLLIN))
            return false;
        if (inbox_fill(&transport->inbox, transport->from) == 0) {
            /* Its reason may come after it has closed its output. */
            struct pollfd errors = { transport->errors, POLLIN, 0 };
            char bytes[1024];
            for (int i = 0; i < 16 && transport->errors >= 0 && poll(&errors, 1, 500) > 0; i++)
                transport_read_errors(transport, bytes, sizeof bytes);
            return transport_explain(transport, dialogue->error);
        }
    }
    if (text_starts_with(dialogue->line, "error "))
        return fail(dialogue->error, "%s: %s", transport->device,
                    dialogue->line + strlen("error "));
    return true;
}

static bool unexpected(const struct dialogue *dialogue)
{
    return fail(dialogue->error,
                "%s answered '%.40s': use static binaries of this ggmltop's version",
                dialogue->transport->device, dialogue->line);
}

static bool deliver(struct dialogue *dialogue, const char *machine)
{
    struct payload payload;
    if (!payload_open(&payload, dialogue->transport->device, machine, dialogue->error))
        return false;
    char offer[64];
    snprintf(offer, sizeof offer, "%s %zu\n", payload.name, payload.size);
    bool heard = say_text(dialogue, offer) && hear(dialogue);
    if (heard && strcmp(dialogue->line, "send") == 0) {
        /* The buffers on the way may hold all of it, and a slow link is then silent for long. */
        dialogue->timeout_ms = 0;
        heard = say(dialogue, payload.bytes, payload.size) && hear(dialogue);
    }
    payload_close(&payload);
    return heard && (strcmp(dialogue->line, PROTOCOL_SERVING) == 0 || unexpected(dialogue));
}

static PRINTF_LIKE(2) void add_word(struct bytes *words, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    va_start(arguments, format);
    vsnprintf((char *)bytes_extend(words, (size_t)length + 1), (size_t)length + 1, format,
              arguments);
    va_end(arguments);
}

/* The settings, as the command line of the device's ggmltop. */
static void list_arguments(struct bytes *words, const struct remote_settings *settings)
{
    static const char *const instruments[] = { "auto", "bpf", "preload", "procfs", "inject" };
    add_word(words, "ggmltop");
    add_word(words, "--interval=%" PRIu64, settings->measure.interval_ms);
    add_word(words, "--overhead=%.17g", settings->measure.overhead_pct);
    add_word(words, "--source=%s", instruments[settings->measure.instrument]);
    if (settings->measure.pid)
        add_word(words, "--pid=%d", settings->measure.pid);
    if (settings->measure.all)
        add_word(words, "--all");
    if (settings->measure.functions)
        add_word(words, "--functions");
    if (settings->measure.gpu_ops)
        add_word(words, "--gpu-ops");
    if (settings->measure.bandwidth_gb_per_s > 0)
        add_word(words, "--bandwidth=%f", settings->measure.bandwidth_gb_per_s);
    if (settings->list_targets)
        add_word(words, "--list-targets");
    if (settings->check)
        add_word(words, "--check");
    for (const char *const *event = settings->measure.events; *event; event++)
        add_word(words, "--event=%s", *event);
    if (settings->measure.command && *settings->measure.command)
        add_word(words, "--");
    for (char **word = settings->measure.command; word && *word; word++)
        add_word(words, "%s", *word);
}

/* The arguments travel as data, so that no shell on the way can change them. */
static bool request(struct dialogue *dialogue, const struct remote_settings *settings, int shell)
{
    struct bytes words = { 0 };
    char start[32];
    list_arguments(&words, settings);
    snprintf(start, sizeof start, "%d", shell);
    bool sent = say_packets(dialogue, PACKET_ARGUMENTS, words.at, words.count) &&
                say_packets(dialogue, PACKET_START, start, strlen(start));
    bytes_free(&words);
    return sent;
}

bool handshake(struct transport *transport, const struct remote_settings *settings, int cancel,
               struct error *error)
{
    struct dialogue dialogue = { transport, error, cancel,
                                 .has_terminal = !settings->is_unattended };
    char *script = xasprintf("app=%s\n%s", settings->run_as ? settings->run_as : "", device_script);
    bool answered = say_text(&dialogue, script) && hear(&dialogue);
    free(script);
    if (!answered)
        return false;
    char machine[32];
    int shell;
    if (sscanf(dialogue.line, "machine %31s %9d", machine, &shell) != 2)
        return unexpected(&dialogue);
    transport->said[0] = '\0'; /* a banner */
    dialogue.timeout_ms = 3 * PROTOCOL_TIMEOUT_S * 1000;
    return deliver(&dialogue, machine) && request(&dialogue, settings, shell);
}
