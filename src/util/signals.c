#include "util/signals.h"

#include <sys/signalfd.h>

#include "util/list.h"

int signals_catch_endings(void)
{
    static const int endings[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct sigaction inherited;
        sigaction(endings[i], NULL, &inherited);
        if (endings[i] != SIGHUP || inherited.sa_handler != SIG_IGN) /* nohup */
            sigaddset(&set, endings[i]);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    signal(SIGPIPE, SIG_IGN);
    return signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
}

sigset_t signals_mask(int signal, int how)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    sigprocmask(how, &set, NULL);
    return set;
}
