/* One line that is rewritten on a terminal, and elsewhere a line for each step. */
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "trial/trials.h"
#include "util/clock.h"
#include "util/text.h"

static void show(struct progress *progress)
{
    uint64_t now = progress->shown_ns = clock_now();
    char left[48] = "taking longer than planned", line[MESSAGE_SIZE];
    if (progress->due_ns > now)
        TEXT_FORMAT(left, "about %.0f s left", ceil((double)(progress->due_ns - now) / NS_PER_S));
    if (!progress->is_terminal) {
        complain("%s (%s)", progress->text, left);
        return;
    }
    struct winsize size = { 0 };
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    text_format(line, size.ws_col ? MIN(size.ws_col, sizeof line) : 80, "%s: %s", left,
                progress->text);
    fprintf(stderr, "\r%s\033[K", line);
}

void progress_tell(struct progress *progress, uint64_t due_ns, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    text_vformat(progress->text, sizeof progress->text, format, arguments);
    va_end(arguments);
    progress->due_ns = due_ns;
    show(progress);
}

void progress_update(struct progress *progress)
{
    if (progress->is_terminal && clock_now() - progress->shown_ns >= NS_PER_S)
        show(progress);
}

void progress_clear(struct progress *progress)
{
    if (progress->is_terminal && progress->shown_ns)
        fputs("\r\033[K", stderr);
}
