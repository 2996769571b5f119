#include "app/service_history.h"

#include <errno.h>
#include <unistd.h>

#include "history/history.h"
#include "util/text.h"

#define HOW_TO_JOIN "sudo usermod -aG ggmltop $USER, and log in again"

enum state { ABSENT, DENIED, STOPPED, WRITTEN };

static enum state look(void)
{
    struct history *history = history_open(history_of_service(), true, &(struct error){ "" });
    if (!history)
        return errno == EACCES ? DENIED : ABSENT;
    bool is_written = history_is_written(history);
    history_close(history);
    return is_written ? WRITTEN : STOPPED;
}

bool service_history_try(struct error *verdict)
{
    static const char *const verdicts[] = {
        [ABSENT] = "has no history: sudo systemctl enable --now ggmltop",
        [DENIED] = ("is for the group ggmltop: " HOW_TO_JOIN),
        [STOPPED] = "is not being written: see systemctl status ggmltop",
        [WRITTEN] = "has the history of all engines, and their screen without sudo",
    };
    enum state state = look();
    TEXT_FORMAT(verdict->text, "%.150s %s", history_of_service(), verdicts[state]);
    return state == WRITTEN;
}

const char *service_history_choose(struct options *options)
{
    if (!options->only_looks || geteuid() == 0)
        return NULL;
    enum state state = look();
    if (state == WRITTEN) {
        options->replay = history_of_service();
        options->follows = true;
    }
    return state == DENIED ? "for the service's figures: " HOW_TO_JOIN : NULL;
}
