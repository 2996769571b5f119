"""Two one-thread engines run at once and swap cores, so that the machine's noise slows both alike.

Each is watched in turn, which cancels any difference between the two. The watcher's CPU time also
slows both alike, so it is added in full.
"""

import os
import shutil
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import sqrt
from pathlib import Path
from typing import Iterator

from .rig import ROOT, Command, CpuMeter, Failure, Monitor, Plan, Process, Rig, Row, Rows, shell
from .stats import interval, mean
from .steps import Engine, logged_engine

GGMLTOP_WAYS: dict[str, list[str]] = {"default": [], "all-ops": ["--overhead", "100"]}
WAYS = [*GGMLTOP_WAYS, "perf", "bpftrace"]

SWAP_S = 0.1
SWAPS_IN_BLOCK = 20  # a multiple of four, after which the moves have been the same for both
BLOCK_S = SWAP_S * SWAPS_IN_BLOCK


@dataclass
class Side:
    """The blocks in which one of the twins was watched."""

    ratios: list[float] = field(default_factory=list)  # of its step time to the other's
    cpu_pcts: list[float] = field(default_factory=list)


def with_own_library(rig: Rig, command: Command) -> Command:
    """bpftrace probes a file in every process that maps it, so each twin needs its own copy."""
    programs, copy = rig.llama_bench.parent, rig.tools / "twins" / rig.new_path().name
    libraries = list(programs.glob("libggml-cpu-*.so"))
    if not libraries:
        raise Failure("the bpftrace way needs a build with its CPU variants beside llama-bench")
    (copy / "bin").mkdir(parents=True)
    (copy / "lib").symlink_to(programs.parent / "lib")
    for file in [rig.llama_bench, *libraries]:
        shutil.copy(file, copy / "bin")
    return [copy / "bin/llama-bench" if word == rig.llama_bench else word for word in command]


@contextmanager
def watching(rig: Rig, way: str, pid: int) -> Iterator[tuple[Process, Monitor | None]]:
    """Starts a watcher, and waits until it is at work."""
    if way in GGMLTOP_WAYS:
        with rig.monitoring("-p", str(pid), *GGMLTOP_WAYS[way]) as monitor:
            yield monitor.process, monitor
    elif way == "perf":
        data = rig.new_path()
        with rig.running(way, ["perf", "record", "-q", "-N", "-o", data, "-p", str(pid)]) as perf:
            perf.wait_until(lambda: data.exists() and data.stat().st_size)
            yield perf, None
    else:
        maps = Path(f"/proc/{pid}/maps").read_text().splitlines()
        library = next(line[line.index("/") :] for line in maps if "libggml-cpu" in line)
        script = (ROOT / "tests/bench/ops.bt").read_text().replace("CPU_LIBRARY", library)
        with rig.running(way, ["bpftrace", "-B", "none", "-p", str(pid), "-e", script]) as bpftrace:
            bpftrace.wait_until(lambda: "tracing\n" in bpftrace.said())
            yield bpftrace, None


def duel(rig: Rig, watched: Engine, free: Engine) -> float:
    """One block. Gives the watched twin's step time over the other's."""
    twins = (watched, free)
    firsts = [twin.count() for twin in twins]
    for swap in range(SWAPS_IN_BLOCK):
        # The one that moves first shares a core for a moment, so they take turns at that too.
        for index in (0, 1) if swap // 2 % 2 else (1, 0):
            os.sched_setaffinity(twins[index].pid, [rig.cores[(swap + index) % 2]])
        time.sleep(SWAP_S)
    slow, fast = (twin.mean_step_ns(first, twin.count()) for twin, first in zip(twins, firsts))
    return slow / fast


def compare(rig: Rig, plan: Plan, way: str, twins: tuple[Engine, Engine]) -> Row:
    sides, shown, warned = (Side(), Side()), [], False
    blocks = max(1, round(plan.seconds / BLOCK_S / 2 / plan.rounds))
    for number in range(plan.rounds):
        for index in (1, 0) if number % 2 else (0, 1):
            with watching(rig, way, twins[index].pid) as (watcher, monitor):
                for _ in range(blocks):
                    meter = CpuMeter(watcher.pid)
                    sides[index].ratios.append(duel(rig, twins[index], twins[1 - index]))
                    sides[index].cpu_pcts.append(meter.percent())
                if monitor:
                    shown += monitor.shown_overheads()
                    warned |= monitor.warned_of_budget()
    slower = [100 * (sqrt(a * b) - 1) for a, b in zip(sides[0].ratios, sides[1].ratios)]
    cpu = [(a + b) / 2 for a, b in zip(sides[0].cpu_pcts, sides[1].cpu_pcts)]
    return {
        "pairs": str(len(slower)),
        "engine slower, %": interval(slower),
        "watcher's CPU, %": mean(cpu),
        "together, %": interval(a + b for a, b in zip(slower, cpu)),
        "shown, %": mean(shown),
        "budget message": "yes" if warned else "no",
    }


def measure(rig: Rig, plan: Plan) -> Rows:
    if "perf" in plan.ways:
        shell("{ perf version || need_packages linux-perf; }")
    if "bpftrace" in plan.ways:
        shell("need_packages bpftrace")
    for shape in plan.shapes:
        commands = [rig.generation(shape, 1)] * 2
        try:
            if "bpftrace" in plan.ways:
                commands = [with_own_library(rig, command) for command in commands]
            with logged_engine(rig, commands[0]) as a, logged_engine(rig, commands[1]) as b:
                for way in plan.ways:
                    yield {"shape": shape, "watcher": way, **compare(rig, plan, way, (a, b))}
        finally:
            shutil.rmtree(rig.tools / "twins", ignore_errors=True)
