"""A hook cannot leave its engine, so tests/bench/bypass.c takes half of the steps round it."""

import time
from pathlib import Path
from typing import Callable

from .rig import Command, CpuMeter, Failure, Plan, Rig, Row, Rows
from .stats import interval, mean

PLAIN_SHARE = 0.25  # of the time: a run with no bypass, for the monitor's CPU and its own estimate
WARM_UP_PAIRS = 20


def slowdowns(file: Path, plan: Plan) -> list[float]:
    """In percent, one for each round, from an engine that is at work."""
    warm_up = file.read_text().count("\n") + WARM_UP_PAIRS
    time.sleep(plan.seconds * (1 - PLAIN_SHARE))
    pairs = [line.split() for line in file.read_text().split("\n")[warm_up:-1]]
    size = len(pairs) // plan.rounds
    if size == 0:
        raise Failure("there were fewer pairs of steps than rounds: give more --seconds")
    rounds = (pairs[number * size : (number + 1) * size] for number in range(plan.rounds))
    return [
        100 * (sum(int(hooked) for hooked, _ in part) / sum(int(free) for _, free in part) - 1)
        for part in rounds
    ]


def row(slower: list[float], cpu: float, shown: str, timed: str) -> Row:
    return {
        "steps timed, %": timed,
        "engine slower, %": interval(slower),
        "watcher's CPU, %": f"{cpu:.2f}",
        "together, %": interval(percent + cpu for percent in slower),
        "shown, %": shown,
    }


def watched(rig: Rig, plan: Plan, engine: Command, *options: str) -> Row:
    with rig.monitoring("--source", "preload", *options, "--", *engine) as monitor:
        time.sleep(2)  # a command's first seconds are sampled more often
        meter = CpuMeter(monitor.process.pid)
        time.sleep(plan.seconds * PLAIN_SHARE)
        cpu, shown = meter.percent(), monitor.shown_overheads()
        timed = [report["overhead"]["traced_pct"] for report in monitor.reports()[1:]]
    file = rig.new_path()
    bypass = ["env", f"LD_PRELOAD={rig.tools}/bypass.so", f"BYPASS_TIMES={file}"]
    with rig.monitoring("--source", "preload", *options, "--", *engine, under=bypass):
        return row(slowdowns(file, plan), cpu, mean(shown), mean(t for t in timed if t is not None))


def asleep(rig: Rig, plan: Plan, engine: Command) -> Row:
    file = rig.new_path()
    libraries = f"{rig.tools}/bypass.so:{rig.ggmltop.parent}/generated/hook.so"
    command = ["env", f"LD_PRELOAD={libraries}", f"BYPASS_TIMES={file}", *engine]
    with rig.running("llama-bench", command) as process:
        process.wait_until(file.exists)
        return row(slowdowns(file, plan), 0, "-", "0")


def measure(rig: Rig, plan: Plan) -> Rows:
    ways: dict[str, Callable[[Rig, Plan, Command], Row]] = {"watched": watched, "asleep": asleep}
    for shape in plan.shapes:
        for name, way in ways.items():
            figures = way(rig, plan, rig.generation(shape, plan.threads))
            yield {"shape": shape, "threads": str(plan.threads), "hook": name, **figures}


def on_vulkan(rig: Rig, plan: Plan) -> Rows:
    """With the labels taken by the user, the hook has no timestamps and falls back on waits."""
    ways: dict[str, tuple[list[str], list[str]]] = {
        "timestamps": ([], []),
        "waits": (["GGML_VK_DEBUG_MARKERS=1"], ["--gpu-ops"]),
    }
    for way, (variables, options) in ways.items():
        engine: Command = ["env", *variables, *rig.generation_on_vulkan()]
        yield {"ops timed by": way, **watched(rig, plan, engine, *options)}
