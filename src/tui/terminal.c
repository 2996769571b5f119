#include "tui/terminal.h"

#include <curses.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "util/file.h"
#include "util/list.h"

enum { ESCAPE_DELAY_MS = 25 };

/* Curses looks after Ctrl-Z, and the session after the signals that ask us to end. */
static const int fatal_signals[] = { SIGSEGV, SIGBUS,  SIGILL,  SIGFPE,  SIGABRT, SIGTRAP,
                                     SIGSYS,  SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU };

static struct {
    SCREEN *screen;
    FILE *keyboard;
    pid_t owner; /* a child that we fork must leave the terminal alone */
    struct termios modes;
    bool has_mouse;
    char farewell[128];
    struct sigaction earlier[COUNT_OF(fatal_signals)];
} terminal;

/* endwin() is not safe here, so this writes what was prepared. */
static void restore_and_die(int number)
{
    if (getpid() == terminal.owner) {
        file_write_all(STDOUT_FILENO, terminal.farewell, strlen(terminal.farewell));
        tcsetattr(STDOUT_FILENO, TCSANOW, &terminal.modes);
    }
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++)
        sigaction(fatal_signals[i], &terminal.earlier[i], NULL);
    raise(number);
}

static void guard_against_crashes(void)
{
    static const char *const undoing[] = { "sgr0", "cnorm", "rmkx", "rmcup" };
    if (terminal.has_mouse)
        strcpy(terminal.farewell, "\033[?1006;1000l");
    for (size_t i = 0; i < COUNT_OF(undoing); i++) {
        const char *sequence = tigetstr(undoing[i]);
        size_t used = strlen(terminal.farewell);
        if (sequence && !strstr(sequence, "$<"))
            snprintf(terminal.farewell + used, sizeof terminal.farewell - used, "%s", sequence);
    }
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
        sigaction(fatal_signals[i], NULL, &terminal.earlier[i]);
        if (terminal.earlier[i].sa_handler != SIG_IGN)
            sigaction(fatal_signals[i], &(struct sigaction){ .sa_handler = restore_and_die }, NULL);
    }
}

static void set_modes(void)
{
    cbreak();
    noecho();
    nonl();
    nodelay(stdscr, TRUE);
    keypad(stdscr, TRUE);
    leaveok(stdscr, TRUE);
    typeahead(-1);
    set_escdelay(ESCAPE_DELAY_MS);
    curs_set(0);
    mouseinterval(0); /* or each click would wait for a second one */
    terminal.has_mouse = mousemask(BUTTON1_PRESSED | BUTTON4_PRESSED | BUTTON5_PRESSED, NULL);

    /* Some terminals send these whatever their terminfo says. */
    define_key("\033[A", KEY_UP);
    define_key("\033[B", KEY_DOWN);
    define_key("\033[C", KEY_RIGHT);
    define_key("\033[D", KEY_LEFT);

    /* Ctrl-S would stop the measuring along with the output. */
    struct termios modes;
    if (tcgetattr(STDOUT_FILENO, &modes) == 0) {
        modes.c_iflag &= ~(tcflag_t)IXON;
        tcsetattr(STDOUT_FILENO, TCSANOW, &modes);
        def_prog_mode();
    }
}

bool terminal_open(struct error *error)
{
    setlocale(LC_CTYPE, "");
    terminal.owner = getpid();
    tcgetattr(STDOUT_FILENO, &terminal.modes);
    /* Standard input may be a recording. */
    terminal.keyboard = isatty(STDIN_FILENO) ? stdin : fopen("/dev/tty", "re");
    FILE *input = terminal.keyboard ? terminal.keyboard : stdin;

    /* A terminal that is too new for this machine's terminfo is an xterm at heart. */
    terminal.screen = newterm(NULL, stdout, input);
    if (!terminal.screen)
        terminal.screen = newterm("xterm", stdout, input);
    if (!terminal.screen || !tigetstr("cup")) {
        terminal_close();
        return fail(error, "this terminal cannot show the screen, so here is text: check TERM");
    }
    set_modes();
    endwin();
    guard_against_crashes();
    atexit(terminal_close);
    return true;
}

void terminal_close(void)
{
    if (terminal.screen && getpid() == terminal.owner && !isendwin())
        endwin();
    terminal.owner = 0;
}

int terminal_keyboard(void)
{
    return terminal.keyboard ? fileno(terminal.keyboard) : -1;
}

int terminal_read_key(void)
{
    return terminal.keyboard ? getch() : NO_KEY;
}
