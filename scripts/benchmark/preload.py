"""A hook cannot leave its engine, so tests/bench/bypass.c takes half of the steps round it."""

import time

from .rig import CpuMeter, Failure, Plan, Rig, Rows
from .stats import interval, mean

PLAIN_SHARE = 0.25  # of the time: a run with no bypass, for the monitor's CPU and its own estimate


def slowdowns(rig: Rig, plan: Plan, shape: str) -> list[float]:
    """In percent, one for each round."""
    file = rig.new_path()
    bypass = ["env", f"LD_PRELOAD={rig.tools}/bypass.so", f"BYPASS_TIMES={file}"]
    with rig.monitoring("--source", "preload", "--", *rig.generation(shape, plan.threads), under=bypass):
        warm_up = file.read_text().count("\n")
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


def measure(rig: Rig, plan: Plan) -> Rows:
    for shape in plan.shapes:
        with rig.monitoring("--source", "preload", "--", *rig.generation(shape, plan.threads)) as monitor:
            meter = CpuMeter(monitor.process.pid)
            time.sleep(plan.seconds * PLAIN_SHARE)
            cpu, shown = meter.percent(), monitor.shown_overheads()
        slower = slowdowns(rig, plan, shape)
        yield {
            "shape": shape,
            "threads": str(plan.threads),
            "engine slower, %": interval(slower),
            "watcher's CPU, %": f"{cpu:.2f}",
            "together, %": interval(percent + cpu for percent in slower),
            "shown, %": mean(shown),
        }
