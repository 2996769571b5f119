"""The slowdown of one engine that has all its cores to itself, which leaves no room for a twin.

A machine's speed drifts by more than 1% within seconds, so watched and unwatched turns cannot be
compared as wholes. Each of the three costs is measured where the drift does not reach it:

  tracing   steps with a probe in the graph's or the ops' function, and those around them,
            against the steps just before and after
  counting  the time between two graphs, where the other probes fire, against that time just
            before the watcher came and just after it left
  CPU       the watcher's, in full: a thread that it displaces holds up the others
"""

import time
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import fmean, median

from .rig import CpuMeter, Failure, Plan, Rig, Rows
from .stats import interval, mean
from .steps import Engine, Step, logged_engine

UNWATCHED_S = 0.7
MARGIN_NS = 5e6  # putting a probe in or taking it out disturbs the steps this near
LEAST_NEIGHBOURS = 4  # on each side


@dataclass(frozen=True)
class Turn:
    """Costs are in percent."""

    step_ms: float
    tracing: float
    counting: float
    cpu: float


def near_probes(steps: list[Step]) -> list[bool]:
    margin = 1 + int(MARGIN_NS * len(steps) / (steps[-1].end_ns - steps[0].start_ns))
    return [
        any(step.is_probed for step in steps[max(0, i - margin) : i + margin + 1])
        for i in range(len(steps))
    ]


def tracing_ns(times: list[int], is_near: list[bool]) -> float:
    """What the runs of steps near a probe took beyond their neighbours' mean."""
    quiet = [ns for ns, near in zip(times, is_near) if not near]
    if len(quiet) < LEAST_NEIGHBOURS:
        raise Failure("nearly every step was probed, so none has neighbours: give more --seconds")
    excess, quiet_before = 0.0, 0
    for near, group in groupby(zip(times, is_near), key=lambda pair: pair[1]):
        run = [ns for ns, _ in group]
        if near:
            reach = max(LEAST_NEIGHBOURS, len(run))
            neighbours = quiet[max(0, quiet_before - reach) : quiet_before + reach]
            excess += sum(run) - len(run) * fmean(neighbours)
        else:
            quiet_before += len(run)
    return excess


def gaps_ns(steps: list[Step]) -> list[int]:
    return [b.start_ns - a.end_ns for a, b in pairwise(steps) if not a.is_probed and not b.is_probed]


def steps_during(engine: Engine, seconds: float) -> list[Step]:
    first = engine.count()
    time.sleep(seconds)
    engine.process.wait_until(lambda: engine.count() - first > 2 * LEAST_NEIGHBOURS)
    return engine.steps(first, engine.count())


def analyse(watched: list[Step], unwatched_gaps: list[int], cpu: float) -> Turn:
    # Less the watcher's CPU time in each step, which would otherwise count twice.
    times = [
        b.end_ns - a.end_ns - (b.watcher_cpu_ns - a.watcher_cpu_ns) for a, b in pairwise(watched)
    ]
    tracing = tracing_ns(times, near_probes(watched)[1:])
    counting = (median(gaps_ns(watched)) - median(unwatched_gaps)) * len(times)
    alone = sum(times) - tracing - counting
    return Turn(alone / len(times) / 1e6, 100 * tracing / alone, 100 * counting / alone, cpu)


def measure(rig: Rig, plan: Plan) -> Rows:
    # The watcher gets no core of its own, whatever the number of threads.
    pinned = ["taskset", "-c", ",".join(map(str, rig.cores[: plan.threads]))]
    for shape in plan.shapes:
        turns, shown, warned = [], [], False
        with logged_engine(rig, [*pinned, *rig.generation(shape, plan.threads)]) as engine:
            before = steps_during(engine, UNWATCHED_S)
            for _ in range(plan.rounds):
                with rig.monitoring("-p", str(engine.pid), under=pinned) as monitor:
                    engine.log_cpu_of(monitor.process.pid)
                    meter, first = CpuMeter(monitor.process.pid), engine.count() + 1
                    time.sleep(plan.seconds / plan.rounds)
                    engine.process.wait_until(lambda: engine.count() - first > 2 * LEAST_NEIGHBOURS)
                    cpu, end = meter.percent(), engine.count()
                    shown += monitor.shown_overheads()
                    warned |= monitor.warned_of_budget()
                after = steps_during(engine, UNWATCHED_S)
                turns.append(analyse(engine.steps(first, end), gaps_ns(before) + gaps_ns(after), cpu))
                before = after
        yield {
            "shape": shape,
            "threads": str(plan.threads),
            "step, ms": mean(turn.step_ms for turn in turns),
            "tracing, %": interval(turn.tracing for turn in turns),
            "counting, %": interval(turn.counting for turn in turns),
            "watcher's CPU, %": mean(turn.cpu for turn in turns),
            "together, %": interval(turn.tracing + turn.counting + turn.cpu for turn in turns),
            "shown, %": mean(shown),
            "budget message": "yes" if warned else "no",
        }
