#include "measure/instrument_choice.h"

#include "measure/hook/hook_instrument.h"
#include "measure/probes/bpf_instrument.h"

bool instrument_choose(struct instrument_choice *choice, const struct instrument_request *request,
                       struct error *error)
{
    struct error no_bpf = { "" };
    enum instrument_kind wanted = request->kind;
    *choice = (struct instrument_choice){ 0 };
    if (wanted == INSTRUMENT_PROCFS) {
        fail(&choice->why, "--source procfs has no probes; leave it out to count tokens and ops");
        return true;
    }
    if (wanted != INSTRUMENT_PRELOAD)
        choice->instrument =
            bpf_instrument_open(request->overhead_pct, request->long_timeline, &no_bpf);
    if (choice->instrument)
        return true;
    if (wanted == INSTRUMENT_BPF)
        return fail(error, "%s", no_bpf.text);
    if (!request->can_preload) {
        fail(&choice->why, "%s, or start the engine as ggmltop -- COMMAND", no_bpf.text);
        return true;
    }
    choice->instrument = hook_instrument_open(request->overhead_pct >= 100, error);
    choice->is_preload = choice->instrument;
    choice->why = choice->is_preload ? no_bpf : *error;
    return choice->is_preload || wanted != INSTRUMENT_PRELOAD;
}
