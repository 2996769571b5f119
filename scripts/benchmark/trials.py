"""--try on changes whose effect is known, and --load of a recording against its original."""

import json
import re
import subprocess
import time
from pathlib import Path

from .chats import CONTEXT, MODELS, USERS, Chats, server_words
from .clients import Clients
from .gate import EQUAL, evenly, slowed
from .rig import Command, Failure, Plan, Report, Rig, Rows, shell

LONGEST_S = 600
LONGER_PCT = 11  # of each graph, which loses 10% of the speed
VERDICTS = ("slower", "noise", "faster", "failed")
SETTLE_S = 2  # for the last request to reach the recording


def run_to_end(rig: Rig, arguments: Command, under: Command = ()) -> str:
    """What ggmltop and its engines have said."""
    with rig.running("ggmltop", [*under, rig.ggmltop, "-J", *arguments], may_end=True) as process:
        try:
            status = process.child.wait(LONGEST_S)
        except subprocess.TimeoutExpired:
            raise Failure(f"ggmltop did not end in {LONGEST_S} s:\n{process.said()[-2000:]}") from None
        if status != 0:
            raise Failure(f"ggmltop ended with {status}:\n{process.said()[-2000:]}")
        return process.said()


def result_of(rig: Rig, arguments: Command, under: Command = ()) -> tuple[Report, float]:
    """And its seconds, by our clock."""
    start = time.monotonic()
    said = run_to_end(rig, arguments, under)
    found = re.search(r'\{"version":\d+,"trials":.*', said)
    if not found:
        raise Failure(f"ggmltop gave no result:\n{said[-2000:]}")
    return json.loads(found[0]), time.monotonic() - start


def server_command(rig: Rig, plan: Plan, model: str, port: int) -> Command:
    options = f"--port {port} -t {plan.threads} -c {CONTEXT}".split()
    return [rig.llama_bench.with_name("llama-server"), *server_words(model), *options]


def of_known_changes(rig: Rig, plan: Plan) -> Rows:
    """On the first of the models. Both sides inherit slower.so, and only its setting differs."""
    model = plan.models[0]
    options = f"-ngl 0 -t {plan.threads} -p 128 -n 64 -r 10".split()
    programs: dict[str, Command] = {
        "llama-bench": ["--", rig.llama_bench, "-m", shell(MODELS[model].command), *options],
        "llama-server": ["--load", str(USERS), "--", *server_command(rig, plan, model, int(shell("free_port")))],
    }
    changes = (("none", "", "noise"), (f"graphs {LONGER_PCT}% longer", f"SLOWER='{evenly(LONGER_PCT)}'", "slower"))
    for program, arguments in programs.items():
        for change, words, right in changes:
            runs = [result_of(rig, ["--try", words, *arguments], slowed(rig, EQUAL)) for _ in range(plan.rounds)]
            trials = [result["trials"][-1] for result, _ in runs]
            verdicts = [trial["verdict"] for trial in trials]
            percents = [trial["change_pct"] for trial in trials if trial["change_pct"] is not None]
            yield {
                "program": program,
                "change": change,
                "right": f"{verdicts.count(right)} of {len(runs)}",
                ", ".join(VERDICTS): ", ".join(str(verdicts.count(verdict)) for verdict in VERDICTS),
                "change, %": f"{min(percents):+.1f} to {max(percents):+.1f}" if percents else "-",
                "longest, s": f"{max(seconds for _, seconds in runs):.0f}",
            }


def served_counts(log: Path) -> dict[str, int]:
    """By llama-server's own log. An answer's last token never enters the context."""
    text = log.read_text(errors="replace")
    read, generated, held = (
        [int(count) for count in re.findall(pattern, text)]
        for pattern in (
            r"prompt eval time = .* / +(\d+) tokens",
            r"(?<!prompt) eval time = .* / +(\d+) tokens",
            r"stop processing: n_tokens = (\d+)",
        )
    )
    if not 0 < len(read) == len(generated) == len(held):
        raise Failure(f"llama-server's log does not have each request's counts:\n{text[-2000:]}")
    prompt = sum(held) - sum(generated) + len(held)
    return {"requests": len(held), "prompt": prompt, "generated": sum(generated), "cached": prompt - sum(read)}


def of_recordings(rig: Rig, plan: Plan) -> Rows:
    for model in plan.models:
        port, log, recording = int(shell("free_port")), rig.new_path(), rig.new_path()
        server: Command = [*server_command(rig, plan, model, port), "--log-file", log]
        with rig.running("ggmltop", [rig.ggmltop, "--record", recording, "-o", "/dev/null", "--", *server]) as process:
            clients = Clients(port)
            process.wait_until(clients.get)
            for seed in range(plan.rounds):
                Chats.lasting(model, plan.seconds).seconds(clients, seed)
            time.sleep(SETTLE_S)
        original = served_counts(log)
        log.unlink()
        run_to_end(rig, ["--load", recording, "--total", "--", *server])
        row = {"model": model}
        for name, count in served_counts(log).items():
            change = f"{100 * (count / original[name] - 1):+.1f}%" if original[name] else "-"
            row[name] = f"{original[name]:,} to {count:,} ({change})"
        yield row
