"""How right and how steady the figures are, at the default settings."""

import json
import time
from itertools import pairwise
from math import ceil
from statistics import median

from .rig import ROOT, Command, Failure, Plan, Report, Rig, Rows, output_of

TOKENS = 16  # in each of llama-bench's repeats
INTERRUPT_S, PERIOD_S = 0.004, 0.064


def repeats_in_round(plan: Plan, trial: Command) -> int:
    """As many as fill a round, at the speed of a trial run."""
    rate: float = json.loads(output_of([*trial, "-o", "json"]))[0]["avg_ts"]
    return ceil(plan.seconds / plan.rounds * rate / TOKENS)


def errors_of_run(rig: Rig, plan: Plan, shape: str, repeats: int) -> Report:
    """As tests/compare-ops.jq gives them."""
    report, truth = rig.new_path(), rig.new_path()
    clock = ["env", f"LD_PRELOAD={rig.tools}/reference-ops.so", f"REFERENCE_OPS={truth}"]
    engine = rig.generation(shape, plan.threads, repeats, TOKENS)
    output_of([rig.ggmltop, "-J", "--total", "-o", report, "--", *clock, *engine])
    compare = ["jq", "--rawfile", "reference", str(truth), "-f", f"{ROOT}/tests/compare-ops.jq"]
    errors: Report = json.loads(output_of([*compare, report]))
    return errors | {"traced_pct": json.loads(report.read_text())["overhead"]["traced_pct"]}


def worst(runs: list[Report], key: str, op_key: str = "") -> str:
    known = [run for run in runs if run[key] is not None]
    if not known:
        return "-"
    run = max(known, key=lambda run: float(run[key]))
    return f"{run[key]:.2f} ({run[op_key]})" if op_key else f"{run[key]:.2f}"


def against_clock(rig: Rig, plan: Plan) -> Rows:
    """Whole runs, against tests/reference.c inside the same process."""
    for shape in plan.shapes:
        repeats = repeats_in_round(plan, rig.generation(shape, plan.threads, 1, TOKENS))
        runs = [errors_of_run(rig, plan, shape, repeats) for _ in range(plan.rounds)]
        yield {
            "shape": shape,
            "share, points": worst(runs, "share_points", "share_op"),
            "mean of ops of 20 µs and more, %": worst(runs, "mean_pct", "mean_op"),
            "call count, %": worst(runs, "calls_pct"),
            "steps traced, %": worst(runs, "traced_pct"),
        }


def rate_error(rig: Rig, source: str, repeats: int) -> float:
    """In percent. With no warm-up, llama-bench times every step that we see."""
    report = rig.new_path()
    engine: Command = [*rig.generation_on_vulkan(repeats, TOKENS), "--no-warmup", "-o", "json"]
    monitor: Command = [rig.ggmltop, "--source", source, "-J", "--total", "-o", report]
    own = json.loads(output_of([*monitor, "--", *engine]))[0]
    own_rate = 1e9 * TOKENS * repeats / sum(own["samples_ns"])
    return float(100 * (json.loads(report.read_text())["tokens"]["decode_per_s"] / own_rate - 1))


def rates_on_vulkan(rig: Rig, plan: Plan) -> Rows:
    """Whole runs, against llama-bench's own clock."""
    repeats = repeats_in_round(plan, rig.generation_on_vulkan(1, TOKENS))
    for source in ("bpf", "preload"):
        errors = (rate_error(rig, source, repeats) for _ in range(plan.rounds))
        yield {"source": source, "worst run, % off": f"{max(errors, key=abs):+.2f}"}


def interrupt(seconds: float) -> None:
    start = time.monotonic()
    for number in range(ceil(seconds / PERIOD_S)):
        time.sleep(max(0, start + number * PERIOD_S - time.monotonic()))
        end = time.thread_time() + INTERRUPT_S
        while time.thread_time() < end:
            pass


def largest_jump(before: Report, after: Report) -> tuple[float, str]:
    old, new = ({op["op"]: op["share_pct"] or 0 for op in report["ops"]} for report in (before, after))
    return max((abs(new.get(op, 0) - old.get(op, 0)), op) for op in old | new)


def steadiness(rig: Rig, plan: Plan) -> Rows:
    """The largest change in any op's share from one report to the next, on a steady load."""
    for shape in plan.shapes:
        with rig.monitoring("--", *rig.generation(shape, plan.threads)) as monitor:
            first = len(monitor.reports())
            interrupt(plan.seconds)
            reports = monitor.reports()[first:]
        with_ops = [report for report in reports if report["ops"]]
        jumps = [largest_jump(*pair) for pair in pairwise(with_ops)]
        if not jumps:
            raise Failure("fewer than two reports had ops: give more --seconds")
        yield {
            "shape": shape,
            "reports": str(len(reports)),
            "without ops": str(len(reports) - len(with_ops)),
            "median jump, points": f"{median(points for points, _ in jumps):.2f}",
            "worst jump, points": "{:.2f} ({})".format(*max(jumps)),
        }
