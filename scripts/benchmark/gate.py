"""Whether --max-slowdown passes equal runs, and fails those that are a quarter slower."""

import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Callable

from .rig import Command, Failure, Plan, Report, Rig, Row, Rows, ask, output_of, shell

GATE_PCT, SLOWER_PCT = 10, 25
GATE_FAILED = 3
CLIENTS = 3
SHAPE = "135m"
# As slower.so takes them: so many graphs in so many are longer by a percentage and by milliseconds.
EQUAL = "1 1 0 0"
UNEVEN = {
    "a stall of 100 ms in every 20 steps": "1 20 0 100",
    "a stall of 500 ms in every 100 steps": "1 100 0 500",
    "5 steps in 10 twice as long": "5 10 100 0",
    "9 steps in 10 twice as long": "9 10 100 0",
}

Recorder = Callable[[Rig, Plan, str, Path], None]


def evenly(percent: int) -> str:
    return f"1 1 {percent} 0"


def slowed(rig: Rig, slowing: str) -> Command:
    """Both runs of a pair have the library, so that only its setting differs."""
    return ["env", f"LD_PRELOAD={rig.tools}/slower.so", f"SLOWER={slowing}"]


def record_benchmark(rig: Rig, plan: Plan, slowing: str, file: Path) -> None:
    """With as many repeats as take about the plan's seconds on a fast core."""
    options = f"-ngl 0 -t {plan.threads} -p 128 -n 64 -r {max(1, round(plan.seconds * (1 + plan.threads) * 0.7))}".split()
    engine: Command = [*slowed(rig, slowing), rig.llama_bench, "-m", shell(f"model {SHAPE}"), *options]
    output_of([rig.ggmltop, "--record", file, "-o", "/dev/null", "--", *engine])


def converse(port: int, end: float) -> None:
    """No two runs get the same requests."""
    while time.monotonic() < end:
        request = {
            "prompt": [random.randrange(300, 1000) for _ in range(random.randrange(16, 128))],
            "n_predict": random.randrange(16, 96),
            "ignore_eos": True,
            "temperature": 0,
            "logit_bias": [[token, False] for token in range(259)],  # bytes, which are not text
        }
        if not ask(port, "/completion", json.dumps(request)):
            raise Failure("llama-server refused a request")
        time.sleep(random.uniform(0, 0.3))


def record_server(rig: Rig, plan: Plan, slowing: str, file: Path) -> None:
    port = int(shell("free_port"))
    options = f"--host 127.0.0.1 --port {port} -ngl 0 -t {plan.threads} -c 2048 -np 4".split()
    program = rig.llama_bench.with_name("llama-server")
    engine: Command = [*slowed(rig, slowing), program, "-m", shell(f"model {SHAPE}"), *options]
    monitor: Command = [rig.ggmltop, "--record", file, "-o", "/dev/null", "--", *engine]
    with rig.running("llama-server", monitor) as server, ThreadPoolExecutor(CLIENTS) as pool:
        server.wait_until(lambda: ask(port, "/health"))
        # The last requests take about a second to finish.
        list(pool.map(converse, [port] * CLIENTS, [time.monotonic() + plan.seconds - 1] * CLIENTS))


def judge(rig: Rig, old: Path, new: Path) -> tuple[bool, bool, list[Report]]:
    """Whether the gate fails, whether it says that it cannot tell, and each phase's row."""
    command: Command = [rig.ggmltop, "--diff", old, new, "-J", "--max-slowdown", str(GATE_PCT)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in (0, GATE_FAILED):
        raise Failure(done.stderr)
    return done.returncode == GATE_FAILED, "too large to tell" in done.stderr, json.loads(done.stdout)["tokens"]


def tally(rig: Rig, pairs: list[tuple[Path, Path]]) -> Row:
    results = [judge(rig, *pair) for pair in pairs]
    row = {"pairs": str(len(pairs)), "gate failed": str(sum(failed for failed, _, _ in results))}
    row["passed, but could not tell"] = str(sum(unsure and not failed for failed, unsure, _ in results))
    for name in ("decode", "prefill"):
        phases = [phase for _, _, rows in results for phase in rows if phase["phase"] == name]
        verdicts = [phase["verdict"] for phase in phases]
        changes = [phase["step_change_pct"] for phase in phases]
        row[f"{name}: slower, noise, faster"] = ", ".join(
            str(verdicts.count(verdict)) for verdict in ("slower", "noise", "faster")
        )
        row[f"{name}: change, %"] = f"{min(changes):+.0f} to {max(changes):+.0f}"
    return row


def at_once(rig: Rig, plan: Plan, record: Recorder) -> Rows:
    """On a core each, so that what slows the whole machine slows both."""
    alone = replace(plan, threads=1)
    for percent in (0, SLOWER_PCT):
        pairs = [(rig.new_path(), rig.new_path()) for _ in range(plan.rounds)]
        with ThreadPoolExecutor(2) as pool:
            for pair in pairs:
                list(pool.map(record, [rig] * 2, [alone] * 2, [EQUAL, evenly(percent)], pair))
        yield {"runs": "at once, 1 thread", "steps longer by, %": str(percent), **tally(rig, pairs)}


def in_turn(rig: Rig, plan: Plan, record: Recorder) -> Rows:
    """Plain and slowed runs take turns. Each plain one is OLD for the two that follow it."""
    files = [rig.new_path() for _ in range(2 * plan.rounds + 1)]
    for number, file in enumerate(files):
        record(rig, plan, evenly(SLOWER_PCT * (number % 2)), file)
    plain, slower = files[::2], files[1::2]
    for percent, news in ((0, plain[1:]), (SLOWER_PCT, slower)):
        runs = f"in turn, {plan.threads} thread{'s' * (plan.threads > 1)}"
        yield {"runs": runs, "steps longer by, %": str(percent), **tally(rig, list(zip(plain, news)))}


def of_twins(rig: Rig, plan: Plan) -> Rows:
    return at_once(rig, plan, record_benchmark)


def of_uneven_losses(rig: Rig, plan: Plan) -> Rows:
    """One run after the other, on one thread."""
    for name, slowing in UNEVEN.items():
        pairs = [(rig.new_path(), rig.new_path()) for _ in range(plan.rounds)]
        for old, new in pairs:
            record_benchmark(rig, replace(plan, threads=1), EQUAL, old)
            record_benchmark(rig, replace(plan, threads=1), slowing, new)
        yield {"loss": name, **tally(rig, pairs)}


def of_benchmark(rig: Rig, plan: Plan) -> Rows:
    return in_turn(rig, plan, record_benchmark)


def of_server(rig: Rig, plan: Plan) -> Rows:
    return in_turn(rig, plan, record_server)
