#include "tui/passthrough.h"

#include <curses.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "tui/terminal.h"
#include "util/file.h"

enum { WAY_BACK = ']' - '@' };

void passthrough_open(struct passthrough *passthrough, int command, struct log *log)
{
    *passthrough = (struct passthrough){ .is_open = true, .command = command };
    endwin();
    log_print_lines(log, stdout);
    puts("ggmltop: you are typing to the command; Ctrl-] goes back");
    log_print_rest(log, stdout);
    fflush(stdout);
    tcgetattr(STDOUT_FILENO, &passthrough->modes);
    struct termios raw = passthrough->modes;
    cfmakeraw(&raw);
    tcsetattr(STDOUT_FILENO, TCSADRAIN, &raw);
}

bool passthrough_relay(const struct passthrough *passthrough)
{
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0)
        ioctl(passthrough->command, TIOCSWINSZ, &size);
    char keys[1024];
    struct pollfd keyboard = { terminal_keyboard(), POLLIN, 0 };
    if (poll(&keyboard, 1, 0) <= 0)
        return true;
    ssize_t count = read(keyboard.fd, keys, sizeof keys);
    if (count <= 0)
        return false;
    const char *back = memchr(keys, WAY_BACK, (size_t)count);
    /* As on any terminal, keys are lost once a command that does not read has too many waiting. */
    file_write_all(passthrough->command, keys, (size_t)(back ? back - keys : count));
    return !back;
}

void passthrough_close(struct passthrough *passthrough, struct log *log)
{
    if (!passthrough->is_open)
        return;
    passthrough->is_open = false;
    tcsetattr(STDOUT_FILENO, TCSADRAIN, &passthrough->modes);
    const char *plain = tigetstr("sgr0");
    if (plain)
        putp(plain);
    if (log->length)
        putchar('\n');
    fflush(stdout);
    log->printed = log->ended;
}
