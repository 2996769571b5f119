#include "measure/instrument_choice.h"

#include "measure/hook/hook_instrument.h"
#include "measure/inject/injector.h"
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
    if (wanted == INSTRUMENT_INJECT)
        choice->instrument = injector_open(request->overhead_pct);
    else if (wanted != INSTRUMENT_PRELOAD)
        choice->instrument =
            bpf_instrument_open(request->overhead_pct, request->long_timeline, &no_bpf);
    if (wanted == INSTRUMENT_BPF)
        return choice->instrument || fail(error, "%s", no_bpf.text);
    if (!request->can_preload) {
        choice->resident = hook_instrument_open(request->overhead_pct);
        if (!choice->instrument && request->has_command) {
            fail(&choice->why, "the engine has not started the hook: it is still loading, is "
                               "linked statically, or a wrapper cleared LD_PRELOAD");
        } else if (!choice->instrument) {
            choice->injector = injector_open(request->overhead_pct);
            fail(&choice->why, "%s, or start the engine as ggmltop -- COMMAND", no_bpf.text);
        }
        return true;
    }
    if (choice->instrument)
        return true;
    struct instrument *hook = hook_instrument_open(request->overhead_pct);
    choice->is_preload = hook_prepare_launch(hook, error);
    choice->why = choice->is_preload ? no_bpf : *error;
    if (choice->is_preload)
        choice->instrument = hook;
    else
        hook->class->close(hook);
    return choice->is_preload || wanted != INSTRUMENT_PRELOAD;
}

struct instrument *instrument_for(const struct instrument_choice *choice, pid_t pid,
                                  struct error *why)
{
    struct process process;
    struct error refusal = choice->why;
    bool is_resident = false;
    if (choice->resident && process_open(&process, pid, &(struct error){ "" })) {
        is_resident = hook_is_resident(&process, &refusal) && !injector_has_been_in(&process);
        process_close(&process);
    }
    *why = is_resident ? (struct error){ "" } : choice->instrument ? choice->why : refusal;
    return is_resident ? choice->resident : choice->instrument;
}

void instrument_choice_close(struct instrument_choice *choice)
{
    if (choice->instrument)
        choice->instrument->class->close(choice->instrument);
    if (choice->resident)
        choice->resident->class->close(choice->resident);
    if (choice->injector)
        choice->injector->class->close(choice->injector);
}
