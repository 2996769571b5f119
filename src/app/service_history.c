#include "app/service_history.h"

#include <errno.h>
#include <unistd.h>

#include "history/history.h"
#include "util/text.h"

enum state { ABSENT, DENIED, STOPPED, WRITTEN };

/* Leaves `history` open only if it is WRITTEN, and otherwise null. */
static enum state look(struct history **history)
{
    if (!(*history = history_open(history_of_service(), true, &(struct error){ "" })))
        return errno == EACCES ? DENIED : ABSENT;
    if (history_is_written(*history))
        return WRITTEN;
    history_close(*history);
    *history = NULL;
    return STOPPED;
}

struct history *service_history_open(void)
{
    struct history *history;
    look(&history);
    return history;
}

bool service_history_try(struct error *verdict)
{
    static const char *const verdicts[] = {
        [ABSENT] = "has no history: sudo systemctl enable --now ggmltop",
        [DENIED] = ("is for the group ggmltop: " HOW_TO_JOIN),
        [STOPPED] = "is not being written: see systemctl status ggmltop",
        [WRITTEN] = "has the history of all engines, and their screen without sudo",
    };
    struct history *history;
    enum state state = look(&history);
    history_close(history);
    TEXT_FORMAT(verdict->text, "%.150s %s", history_of_service(), verdicts[state]);
    return state == WRITTEN;
}

const char *service_history_choose(struct options *options)
{
    if (!options->only_looks || geteuid() == 0)
        return NULL;
    struct history *history;
    enum state state = look(&history);
    if (state == WRITTEN) {
        options->replay = history_of_service();
        options->follows = true;
        options->past = (struct past){ history, ALL_TIME, "" };
    }
    return state == DENIED ? "for the service's figures: " HOW_TO_JOIN : NULL;
}
