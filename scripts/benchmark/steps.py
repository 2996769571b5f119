"""An engine that logs its own steps, through tests/reference.c."""

import mmap
import struct
from contextlib import contextmanager
from typing import Iterator, NamedTuple

from .rig import Command, Failure, Process, Rig, cpu_clock

# As struct step_log and struct step.
COUNT, CLOCK, STEP = struct.Struct("Q"), struct.Struct("q"), struct.Struct("4Q")
HEADER_SIZE = COUNT.size + CLOCK.size
KEPT = 1 << 20


class Step(NamedTuple):
    start_ns: int  # of its graph
    end_ns: int
    watcher_cpu_ns: int  # so far
    is_probed: int  # whether the graph's or the ops' function held a probe


class Engine:
    def __init__(self, process: Process, log: mmap.mmap) -> None:
        self.process, self.pid, self.log = process, process.pid, log

    def count(self) -> int:
        return int(COUNT.unpack_from(self.log)[0])

    def steps(self, first: int, end: int) -> list[Step]:
        if self.count() - first >= KEPT:
            raise Failure("a turn had more steps than the log keeps: give more --rounds")
        offsets = (HEADER_SIZE + number % KEPT * STEP.size for number in range(first, end))
        return [Step(*STEP.unpack_from(self.log, offset)) for offset in offsets]

    def mean_step_ns(self, first: int, end: int) -> float:
        if end == first:
            raise Failure("a turn was shorter than a step: give more --seconds")
        (before,), (last,) = self.steps(first - 1, first), self.steps(end - 1, end)
        return (last.end_ns - before.end_ns) / (end - first)

    def log_cpu_of(self, pid: int) -> None:
        CLOCK.pack_into(self.log, COUNT.size, cpu_clock(pid))


@contextmanager
def logged_engine(rig: Rig, command: Command) -> Iterator[Engine]:
    """Starts the engine, and waits until it is warm."""
    path = rig.new_path()
    with path.open("w+b") as file:
        file.truncate(HEADER_SIZE + KEPT * STEP.size)
        log = mmap.mmap(file.fileno(), 0)
    settings = [f"LD_PRELOAD={rig.tools}/reference-steps.so", f"REFERENCE_STEPS={path}"]
    with log, rig.running("llama-bench", ["env", *settings, *command]) as process:
        engine = Engine(process, log)
        process.wait_until(lambda: engine.count() > 3)
        path.unlink()
        yield engine
