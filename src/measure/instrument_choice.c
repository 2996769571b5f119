#include "measure/instrument_choice.h"

#include "measure/hook/hook_instrument.h"
#include "measure/probes/bpf_instrument.h"

bool choice_make(struct choice *choice, const struct options *options, struct error *error)
{
    struct error no_bpf = { "" };
    enum method method = options->method;
    *choice = (struct choice){ 0 };
    if (method == METHOD_PROCFS) {
        fail(&choice->why, "--source procfs has no probes; leave it out to count tokens and ops");
        return true;
    }
    if (method != METHOD_PRELOAD)
        choice->instrument = tracer_open(options->overhead_pct, options->trace, &no_bpf);
    if (choice->instrument)
        return true;
    if (method == METHOD_BPF)
        return fail(error, "%s", no_bpf.text);
    if (!options->command) {
        fail(&choice->why, "%s, or start the engine as ggmltop -- COMMAND", no_bpf.text);
        return true;
    }
    choice->instrument = preload_open(options->overhead_pct >= 100, error);
    choice->is_preload = choice->instrument;
    choice->why = choice->is_preload ? no_bpf : *error;
    return choice->is_preload || method != METHOD_PRELOAD;
}
